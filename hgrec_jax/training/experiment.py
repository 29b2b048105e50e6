"""Experiment files, and changes to their config from the command line."""

import ast
import re
import runpy
import sys
import traceback
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hgrec_jax import losses, models
from hgrec_jax.errors import HgrecError, unknown_name
from hgrec_jax.fields import fields_of
from hgrec_jax.models.contract import Model
from hgrec_jax.training.config import KEYS

_WORDS = {"true": True, "false": False, "none": None, "null": None}


def read_config(path: Path) -> dict[str, Any]:
    """Run an experiment file, which is Python, and return its `config`."""
    if path.suffix != ".py" or not path.is_file():
        cause = "no such file" if not path.exists() else "not an experiment"
        raise HgrecError(f"{path}: {cause}; give a .py file that defines a config dict")
    # As under `python FILE`, it may import the files beside it.
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.insert(0, folder)
    try:
        config = runpy.run_path(str(path)).get("config")
    except Exception as error:
        raise HgrecError(_describe_failure(path, error)) from error
    if not isinstance(config, Mapping):
        raise HgrecError(f"{path} defines no config dict")
    return dict(config)


def _describe_failure(path: Path, error: Exception) -> str:
    if isinstance(error, SyntaxError) and error.lineno:
        return f"{error.filename}, line {error.lineno}: {type(error).__name__}: {error.msg}"
    lines = [
        frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
    ]
    place = f"{path}, line {lines[-1]}" if lines else str(path)
    cause = str(error) if isinstance(error, HgrecError) else f"{type(error).__name__}: {error}"
    return f"{place}: {cause.splitlines()[0]}"


def with_changes(config: Mapping[str, Any], changes: Iterable[str]) -> dict[str, Any]:
    """Apply `KEY=VALUE` changes from the command line."""
    return with_values(config, dict(map(parse_change, changes)))


def parse_change(change: str) -> tuple[str, Any]:
    path, equals, text = change.partition("=")
    if not equals:
        raise HgrecError(f"--set takes KEY=VALUE, such as epochs=5, not {change!r}")
    if path in ("data", "model", "optimizer"):
        instead = {"data": "use --data", "model": "set its fields, as in model.dim=32"}
        raise HgrecError(f"--set cannot replace {path}; {instead.get(path, 'edit the experiment file')}")
    value = re.findall(r"[^\s,'\"\[\]()]+", text) if path == "metrics" else _parse(text)
    if path == "init_from" and value is not None:  # a folder may be called 2026
        value = text
    if path.startswith("losses."):
        if value not in losses.__all__:
            raise unknown_name("loss", value, losses.__all__)
        value = getattr(losses, value)
    return path, value


def with_values(config: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """A dot in a key reaches into the model or a dict, as in `model.dim`, or into a blend's member."""
    config = dict(config)
    fields = {}
    for path, value in values.items():
        key, _, inner = path.partition(".")
        if not inner:
            config[key] = value
        elif key == "members" and key in config:
            name, _, inner = inner.partition(".")
            if name not in config[key]:
                raise unknown_name("member", name, config[key])
            if not inner:
                raise HgrecError(f"--set cannot replace a member; set one of its keys, as in {path}.epochs=5")
            config[key] = {**config[key], name: with_values(config[key][name], {inner: value})}
        elif key == "model":
            if not isinstance(model := config.get(key), Model):
                raise HgrecError(f"--set {path} needs one model: a --model, or a model object in the config")
            if inner not in (*fields_of(model), "preset"):
                raise _unknown_field(model, inner)
            fields[inner] = value.item() if isinstance(value, np.generic) else value
        else:
            config[key] = {**(config[key] if isinstance(config.get(key), Mapping) else {}), inner: value}
    if fields:
        # All at once, since fields such as dim and heads are checked together.
        config["model"] = config["model"].clone(**fields)
        config["model"].check_fields()
    return config


def _unknown_field(model: Model, name: str) -> HgrecError:
    if name in KEYS:
        return HgrecError(f"{name} is a config key, and no field of the model; set it without 'model.'")
    for other in (getattr(models, kind) for kind in models.__all__):
        if issubclass(other, type(model)) and name in fields_of(other()):
            return HgrecError(
                f"{name} is a field of {other.__name__}, not of {type(model).__name__}; use that model"
            )
    return unknown_name(f"field of {type(model).__name__}:", name, fields_of(model))


def _parse(text: str) -> Any:
    try:
        return _WORDS[text.lower()] if text.lower() in _WORDS else ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError):
        return text
