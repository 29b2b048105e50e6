"""Variants of a config: a paper's ablations, the values of one setting, and random edges."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from hgrec_jax.blends.config import resolve_run
from hgrec_jax.errors import HgrecError
from hgrec_jax.fields import Positive, check_value
from hgrec_jax.splits.methods import TRAIN, Split
from hgrec_jax.splits.protocol import metric_name
from hgrec_jax.training.config import resolve
from hgrec_jax.training.experiment import with_values
from hgrec_jax.training.run_key import program_digest

logger = logging.getLogger("hgrec_jax")

Configs = dict[str, dict[str, Any]]


def ablations(config: Mapping[str, Any]) -> Configs:
    """The config as "full", then each of its paper's ablations that is a run of its own on this data."""
    settings = resolve(config)
    name, config = type(settings.model).__name__, {**config, "data": settings.data}
    if not settings.model.ablations:
        raise HgrecError(f"{name} has no listed ablations; compare configs of your own, or sweep a setting")
    configs = {"full": config}
    labels = {program_digest(settings): "full"}
    for label, values in settings.model.ablations.items():
        try:
            changed = with_values(config, values)
            same = labels.setdefault(program_digest(resolve(changed)), label)
        except HgrecError as error:
            logger.warning("the ablation %r is left out: %s", label, error)
            continue
        if same == label:
            configs[label] = changed
        else:
            logger.warning("the ablation %r is left out: here it is the same run as %r", label, same)
    return configs


def sweep(config: Mapping[str, Any], key: str, values: Iterable[Any]) -> Configs:
    """A config for each value of one key, such as "learning_rate" or "model.layers"."""
    if config.get("select", "") is None:
        logger.warning(
            "select is None, so this sweep has no validation scores; set it before you choose a value"
        )
    values = list(values)
    labels = (f"{key}={name}" for name in _distinct_names(values))
    return {label: with_values(config, {key: value}) for label, value in zip(labels, values, strict=True)}


def _distinct_names(values: list[Any]) -> list[str]:
    """Closures, lambdas and schedules share a name, so each also gets its place in the list."""
    names = [metric_name(value) if callable(value) else str(value) for value in values]
    return [f"{name} #{place}" if names.count(name) > 1 else name for place, name in enumerate(names, 1)]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class NoisySplit(Split):
    """It has the held-out events of `clean`, so the two may stand in one table."""

    clean: Split


def with_noise(config: Mapping[str, Any], shares: Iterable[float] = (0.05, 0.1, 0.25)) -> Configs:
    """The config as "clean", then with each share of random events added to the training part.

    Each copies the user and time of a real event, with a uniform item that this user has nowhere in the log.
    """
    data = resolve_run(config).data
    noisy = {f"{100 * share:g}% noise": {**config, "data": _noisy(data, share)} for share in shares}
    return {"clean": {**config, "data": data}} | noisy


def _noisy(data: Split, share: float) -> NoisySplit:
    """A random event is a copy of a training event, with a uniform item that its user has nowhere."""
    check_value("a share of noise", share, Positive)
    log, rng, training = data.log, np.random.default_rng(0), np.flatnonzero(data.parts == TRAIN)
    copied = rng.choice(training, round(share * len(training)))
    items = rng.choice(np.unique(log.items[training]), len(copied))
    new = ~np.isin(replace(log.take(copied), items=items).pair_numbers(), log.pair_numbers())
    copied, items = copied[new], items[new]
    rows = np.insert(np.arange(len(log)), copied, copied)
    noisy = replace(log.take(rows), items=np.insert(log.items, copied, items))
    same = {field.name: getattr(data, field.name) for field in fields(Split)}
    return replace(NoisySplit(**same, clean=data), log=noisy, parts=data.parts[rows])
