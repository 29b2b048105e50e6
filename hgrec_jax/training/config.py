"""A run's config: checked, and filled in from the model's recipe."""

import dataclasses
import inspect
import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import numpy as np
import optax
from pydantic import Field, InstanceOf

from hgrec_jax.data.baskets import are_carts
from hgrec_jax.devices import Devices
from hgrec_jax.errors import HgrecError, check_names, unknown_name
from hgrec_jax.evaluation.metrics import check_metrics
from hgrec_jax.fields import Positive, Rate, Size, Weight, accepts, check_value
from hgrec_jax.models.contract import Model
from hgrec_jax.splits.methods import Split
from hgrec_jax.splits.protocol import Protocol

logger = logging.getLogger("hgrec_jax")

_LONGEST_HISTORY, _MOST_REPEATS = 100_000, 200

# JAX keeps only the low 32 bits of a seed.
Seed = Annotated[int, Field(ge=0, lt=2**32), "a whole number from 0 to 4294967295"]
_Model = Annotated[InstanceOf[Model], "a model object such as hg.models.Popularity()"]


@dataclass(frozen=True, kw_only=True, eq=False)
class RunSettings(Protocol):
    """The config keys that a model and a blend both have."""

    baselines: Mapping[str, _Model] = field(default_factory=dict)
    seed: Seed = 0
    mesh: Any = None

    @property
    def devices(self) -> Devices:
        return Devices.of(self.mesh)

    @property
    def trainings(self) -> Mapping[str, "Settings"]:
        """Of each model that the run trains, by name."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True, eq=False)
class Settings(RunSettings):
    """Every config key, with the default that holds where the model's recipe is silent too."""

    model: _Model
    optimizer: Any = optax.adam
    learning_rate: Positive = 1e-3
    losses: Mapping[str, Any] = field(default_factory=dict)
    loss_weights: Mapping[str, Weight | Annotated[Callable, "a schedule"]] = field(default_factory=dict)
    negatives: Any = 1
    negatives_avoid_seen: bool | None = None
    hide_targets: bool = False
    id_dropout: Rate = 0.2
    batch_size: Size = 1024
    epochs: Size = 10
    steps_per_epoch: Size | None = None
    patience: Size | None = 10
    init_from: Annotated[str | InstanceOf[os.PathLike], "the path of a saved model"] | None = None
    on_epoch: Annotated[Callable, "a function of one epoch's figures"] | None = None
    gradient_shares: bool = False
    precision: Literal["float32", "tensorfloat32", "bfloat16"] = "float32"

    @property
    def trainings(self) -> Mapping[str, "Settings"]:
        return {"": self}

    def make_optimizer(self, steps_per_epoch: int) -> optax.GradientTransformationExtraArgs:
        optimizer = self.optimizer
        if callable(optimizer):
            length = (steps_per_epoch, self.epochs) if _takes_run_length(optimizer) else ()
            optimizer = optimizer(self.learning_rate, *length)
        if not isinstance(optimizer, optax.GradientTransformation):
            raise HgrecError(f"the optimizer function must return an optax optimizer, not {optimizer!r}")
        return optax.with_extra_args_support(optimizer)


def _takes_run_length(function: Callable[..., Any]) -> bool:
    """Whether it is called with more than the rate. optax.adam would take the step count as b1."""
    signature = inspect.signature(function)
    if accepts(function, 1) and "steps_per_epoch" not in signature.parameters:
        return False
    if accepts(function, 3):
        return True
    raise HgrecError(
        "an optimizer function takes (learning_rate) or (learning_rate, steps_per_epoch, epochs), "
        f"not ({', '.join(signature.parameters)})"
    )


KEYS = {field.name: field.type for field in dataclasses.fields(Settings)}


def resolve(config: Mapping[str, Any]) -> Settings:
    """Check a config, load its data, and fill in what it leaves out."""
    if not isinstance(config, Mapping):
        raise HgrecError(f"a config is a dict with data and model, not a {type(config).__name__}")
    # NumPy scalars, as a grid of settings often holds, become Python's.
    config = {key: value.item() if isinstance(value, np.generic) else value for key, value in config.items()}
    if "members" in config:
        raise HgrecError("this takes the config of one model, not of a blend; give one of its members")
    check_values(config)
    for key in ("data", "model"):
        if key not in config:
            raise HgrecError(f"the config has no {key!r}; a run needs both data and model")
    config["model"].check_fields()  # Flax's clone does not run the check
    _check_not_absurd(config["model"])
    model, data = config["model"], config["data"]
    data = data() if callable(data) else data
    if not isinstance(data, Split):
        raise HgrecError(f"data must be a split, not a {type(data).__name__}; pass the log through hg.split")
    check_requirements(model, data)

    exclude_seen = not data.log.anonymous or are_carts(data.log)
    recipe = {"exclude_seen": exclude_seen, **model.recipe(data.train), **data.protocol}
    terms = recipe.get("losses", {})
    if terms:
        terms = terms | {name: pair for name, pair in config.get("losses", {}).items() if not callable(pair)}
    for name in (*config.get("losses", {}), *config.get("loss_weights", {})):
        if not terms:
            raise HgrecError(f"{type(model).__name__} has no loss terms; remove losses and loss_weights")
        if name not in terms:
            error = unknown_name(f"loss term of {type(model).__name__}:", name, terms)
            raise HgrecError(f"{error} (a new term in losses is a pair of functions: arrays and loss)")
    weights = {
        **dict.fromkeys(terms, 1.0),
        **recipe.get("loss_weights", {}),
        **config.get("loss_weights", {}),
    }
    # A term that the model's fields switch off has no loss, so that a config may still name it.
    losses = {name: config.get("losses", {}).get(name, loss) for name, loss in terms.items() if loss}
    weights = {name: weights[name] for name in losses}
    if terms and not any(weights.values()):
        raise HgrecError("every loss weight is 0, so there is nothing to train; raise one in loss_weights")
    if "learning_rate" in config and not callable(config.get("optimizer", optax.adam)):
        logger.warning("learning_rate is not used: the optimizer is an optax object, which holds its own")
    merged = {"data": data, "losses": losses, "loss_weights": weights}
    return Settings(**{**recipe, **config, **merged})


def check_values(config: Mapping[str, Any]) -> None:
    check_names("config key", config, KEYS)
    for key, value in config.items():
        check_value(key, value, KEYS[key])
    if callable(optimizer := config.get("optimizer", optax.adam)):
        _takes_run_length(optimizer)
    elif not isinstance(optimizer, optax.GradientTransformation):
        raise HgrecError(f"optimizer must be an optax optimizer or a function that makes one: {optimizer!r}")
    if config.get("on_epoch") is not None and not accepts(config["on_epoch"], 1):
        raise HgrecError("on_epoch must be a function of one argument, which is an epoch's figures")
    for name, loss in config.get("losses", {}).items():
        _check_loss(name, loss)
    check_metrics(config.get("metrics", ()), config.get("select"))
    _check_negatives(config.get("negatives", 1))
    Devices.of(config.get("mesh"))


def _check_loss(name: str, loss: Any) -> None:
    is_pair = isinstance(loss, tuple) and len(loss) == 2 and all(map(callable, loss))
    if not is_pair and not callable(loss):
        raise HgrecError(
            f"losses.{name} must be a function such as hg.losses.bpr, or a pair (arrays, loss), not {loss!r}"
        )
    if is_pair and not accepts(loss[0], 3) and not accepts(loss[0], 3, graphs=None):
        raise HgrecError(f"the arrays of {name!r} must take (model, encoded, batch), and may take graphs too")


def _check_not_absurd(model: Model) -> None:
    """Such a size would pass for a hang. It is refused for training alone, so that any saved model opens."""
    sizes = {name: (getattr(model, name), _MOST_REPEATS) for name in model.repeated}
    for name, (size, most) in (sizes | {"history": (model.history_length(), _LONGEST_HISTORY)}).items():
        if (size or 0) > most:
            raise HgrecError(
                f"model.{name} is {size:,}, which is too large to run; set it to {most:,} or less"
            )


def _check_negatives(negatives: Any) -> None:
    if not isinstance(negatives, Mapping):
        check_value("negatives, unless it is {'shared': n},", negatives, Size | Literal["all"])
        return
    check_names("key of negatives:", negatives, ("shared", "popularity", "groups"))
    check_value("negatives.groups", negatives.get("groups", 1), Size)
    check_value("negatives.shared", negatives.get("shared"), Size)
    check_value("negatives.popularity", negatives.get("popularity", 0), Weight)


def check_requirements(model: Model, data: Split) -> None:
    name = type(model).__name__
    if "time" in model.requires:
        data.log.require_times(name)
    if "users" in model.requires and data.log.anonymous:
        raise HgrecError(
            f"{name} needs users and this log has only sessions; name its user column (user= or --user)"
        )
