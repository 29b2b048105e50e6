"""A run folder: the config, versions, history, metrics and saved model of one run."""

import json
import platform
import tempfile
from collections.abc import Mapping
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax

from hgrec_jax.errors import HgrecError
from hgrec_jax.files import replacing
from hgrec_jax.models.contract import Model
from hgrec_jax.models.fields import fields_of
from hgrec_jax.serving.recommender import MODEL_FILE
from hgrec_jax.training.config import Settings
from hgrec_jax.training.result import Result, summary

_PACKAGES = ("hgrec_jax", "jax", "jaxlib", "flax", "optax", "numpy", "scipy", "pandas", "duckdb")


def check_usable(folder: Path) -> None:
    """Fail before training, not after it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise HgrecError(f"cannot write to {folder}: {error.strerror}; choose another folder") from error
    versions = folder / "versions.json"
    if versions.is_file() and b'"hgrec_jax"' in versions.read_bytes():
        return
    for name in ("versions.json", "config.json", "history.csv", "metrics.json", MODEL_FILE):
        if (folder / name).exists():
            raise HgrecError(
                f"{folder / name} is not from a run and would be overwritten; choose another folder"
            )


def write(folder: Path, settings: Settings, result: Result) -> None:
    versions = {name: installed_version(name) for name in _PACKAGES}
    versions |= {"python": platform.python_version(), "device": jax.devices()[0].device_kind}
    texts = {
        "versions.json": json.dumps(versions, indent=2) + "\n",
        "config.json": json.dumps(_plain(vars(settings)), indent=2) + "\n",
        "history.csv": result.history.to_csv(index=False),
        "metrics.json": json.dumps(summary(result), indent=2) + "\n",
    }
    # The model goes first: it is the write most likely to fail, and the old files should then still match.
    result.recommender.save(folder)
    for name, text in texts.items():
        with replacing(folder / name) as file:
            file.write(text.encode())


def installed_version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:  # imported from a checkout
        return "unknown"


def _plain(value: Any) -> Any:
    """A config value as JSON. Functions go by name: the file is for people, and is never run."""
    if isinstance(value, Model):
        return {"name": type(value).__name__} | _plain(fields_of(value))
    if isinstance(value, optax.GradientTransformation):
        return "an optax optimizer"
    if isinstance(value, Mapping):
        return {key: _plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(part) for part in value]
    if isinstance(value, partial):
        return {"function": _plain(value.func)} | _plain(value.keywords)
    if callable(value):
        return f"{getattr(value, '__module__', '')}.{getattr(value, '__name__', type(value).__name__)}"
    if isinstance(value, np.generic):
        return value.item()
    return value if isinstance(value, bool | int | float | str | None) else repr(value)
