"""Checks of a model's hyperparameters against their annotations."""

import dataclasses
import numbers
import types
from functools import cache
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from hgrec_jax.errors import HgrecError

Size = Annotated[int, "a whole number from 1", lambda value: value >= 1]
Count = Annotated[int, "a whole number from 0", lambda value: value >= 0]
Rate = Annotated[float, "a share from 0 to below 1", lambda value: 0 <= value < 1]
Decay = Annotated[float, "a number above 0, up to 1", lambda value: 0 < value <= 1]
Positive = Annotated[float, "a number above 0", lambda value: 0 < value < float("inf")]
Weight = Annotated[float, "a number from 0", lambda value: 0 <= value < float("inf")]

_PLAIN = {bool: "true or false", int: "a whole number", float: "a number", type(None): "None"}


def fields_of(model: Any) -> dict[str, Any]:
    """A model's hyperparameters by name."""
    return {name: getattr(model, name) for name in _annotations(type(model))}  # type: ignore[arg-type]


def defaults_of(model: Any) -> dict[str, Any]:
    """The value that each hyperparameter has unless it is given."""
    return {
        field.name: field.default for field in dataclasses.fields(model) if field.name in fields_of(model)
    }


def check_fields(model: Any) -> None:
    for name, annotation in _annotations(type(model)).items():  # type: ignore[arg-type]
        check_value(f"{type(model).__name__}.{name}", getattr(model, name), annotation)
    if hasattr(model, "heads") and hasattr(model, "dim") and model.dim % model.heads:
        raise HgrecError(
            f"{type(model).__name__}.dim ({model.dim}) must be a multiple of heads ({model.heads})"
        )


def check_value(name: str, value: Any, annotation: Any) -> None:
    options = get_args(annotation) if get_origin(annotation) in (Union, types.UnionType) else (annotation,)
    if not any(_fits(value, option) for option in options):
        raise HgrecError(f"{name} must be {' or '.join(map(_describe, options))}, not {value!r}")


@cache
def _annotations(cls: type) -> dict[str, Any]:
    return {
        field.name: field.type for field in dataclasses.fields(cls) if field.name not in ("parent", "name")
    }


def _fits(value: Any, option: Any) -> bool:
    if get_origin(option) is Annotated:
        base, *rule = get_args(option)
        return _fits(value, base) and all(test(value) for test in rule if callable(test))
    if get_origin(option) is Literal:
        return value in get_args(option)
    if option in (int, float):
        return isinstance(value, numbers.Integral if option is int else numbers.Real) and not isinstance(
            value, bool
        )
    return option not in _PLAIN or isinstance(value, option)


def _describe(option: Any) -> str:
    if get_origin(option) is Literal:
        return " or ".join(map(repr, get_args(option)))
    return str(get_args(option)[1]) if get_origin(option) is Annotated else _PLAIN[option]
