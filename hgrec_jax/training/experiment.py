"""Experiment files, and changes to their config from the command line."""

import ast
import runpy
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from hgrec_jax import losses
from hgrec_jax.errors import HgrecError, unknown_name
from hgrec_jax.models.fields import fields_of

_WORDS = {"true": True, "false": False, "none": None, "null": None}


def read_config(path: Path) -> dict[str, Any]:
    """Run an experiment file, which is Python, and return its `config`."""
    if not path.is_file() or path.suffix != ".py":
        raise HgrecError(f"{path} is not an experiment; give a .py file that defines a config dict")
    config = runpy.run_path(str(path)).get("config")
    if not isinstance(config, Mapping):
        raise HgrecError(f"{path} defines no config dict")
    return dict(config)


def with_changes(config: Mapping[str, Any], changes: Iterable[str]) -> dict[str, Any]:
    """Apply `KEY=VALUE` changes. A dot reaches into the model or a dict, as in `model.dim=32`."""
    config, fields = dict(config), {}
    for change in changes:
        path, equals, text = change.partition("=")
        if not equals:
            raise HgrecError(f"--set takes KEY=VALUE, such as epochs=5, not {change!r}")
        key, _, inner = path.partition(".")
        value = text.split(",") if path == "metrics" and "[" not in text else _parse(text)
        if key == "losses" and inner:
            if value not in losses.__all__:
                raise unknown_name("loss", value, losses.__all__)
            value = getattr(losses, value)
        if not inner:
            config[key] = value
        elif key == "model" and key in config:
            if inner not in fields_of(config["model"]):
                raise unknown_name(
                    f"field of {type(config['model']).__name__}:", inner, fields_of(config["model"])
                )
            fields[inner] = value
        else:
            config[key] = {**(config[key] if isinstance(config.get(key), Mapping) else {}), inner: value}
    # All at once, since fields such as dim and heads are checked together.
    return config | {"model": config["model"].clone(**fields)} if fields else config


def _parse(text: str) -> Any:
    try:
        return _WORDS[text.lower()] if text.lower() in _WORDS else ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
