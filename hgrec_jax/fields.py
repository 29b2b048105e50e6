"""Checking config values and a model's fields against their annotations."""

import dataclasses
import inspect
import types
from collections.abc import Callable, Mapping
from functools import cache
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import numpy as np
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from hgrec_jax.errors import HgrecError

# The text in an annotation is what an error calls such a value.
Size = Annotated[int, Field(ge=1), "a whole number from 1"]
Count = Annotated[int, Field(ge=0), "a whole number from 0"]
Rate = Annotated[float, Field(ge=0, lt=1), "a share from 0 to below 1"]
Decay = Annotated[float, Field(gt=0, le=1), "a number above 0, up to 1"]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), "a number above 0"]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False), "a number from 0"]

_PLAIN = {bool: "true or false", int: "a whole number", float: "a number", type(None): "None"}


def declared_fields(model: Any) -> list[dataclasses.Field]:
    """A model's hyperparameters, without the two fields that Flax adds."""
    return [field for field in dataclasses.fields(model) if field.name not in ("parent", "name")]


def fields_of(model: Any) -> dict[str, Any]:
    """Without its preset, which chooses a training and is no part of the model."""
    return {
        field.name: getattr(model, field.name) for field in declared_fields(model) if field.name != "preset"
    }


def accepts(function: Callable[..., Any], count: int, **keywords: Any) -> bool:
    """Whether a user's function can be called with `count` positional arguments and these keywords."""
    try:
        inspect.signature(function).bind(*range(count), **keywords)
    except TypeError:
        return False
    except ValueError:  # some built-in functions, such as print, have no signature
        pass
    return True


def check_value(name: str, value: Any, annotation: Any) -> None:
    """An annotation that has no description, such as a type of the user's own, allows any value."""
    if get_origin(annotation) is Mapping:
        if not isinstance(value, Mapping):
            raise HgrecError(f"{name} must be a dict by name, not {value!r}")
        for key, part in value.items():
            check_value(f"{name}.{key}", part, get_args(annotation)[1])
        return
    options = get_args(annotation) if get_origin(annotation) in (Union, types.UnionType) else (annotation,)
    if all(descriptions := list(map(_describe, options))):
        try:
            _validator(annotation).validate_python([value.item() if isinstance(value, np.generic) else value])
        except ValidationError:
            raise HgrecError(f"{name} must be {' or '.join(descriptions)}, not {value!r}") from None


@cache
def _validator(annotation: Any) -> TypeAdapter:
    """For a list of one value, since pydantic takes no config for a dataclass that stands alone."""
    return TypeAdapter(list[annotation], config=ConfigDict(strict=True, arbitrary_types_allowed=True))


def _describe(option: Any) -> str:
    if get_origin(option) is Literal:
        return " or ".join(map(repr, get_args(option)))
    if get_origin(option) is Annotated and isinstance(text := get_args(option)[-1], str):
        return text
    return _PLAIN.get(option, "") if isinstance(option, type) else ""
