"""The one training loop."""

import itertools
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from tqdm.auto import tqdm

from hgrec_jax.data.batches import Batch, placeholder_batch
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.negatives import NegativeSampler
from hgrec_jax.data.samplers import Sampler
from hgrec_jax.errors import HgrecError
from hgrec_jax.evaluation.evaluator import Evaluator
from hgrec_jax.evaluation.ranker import Ranker
from hgrec_jax.training.config import Settings, resolve
from hgrec_jax.training.step import State, make_steps

_STEPS_PER_CALL = 8


@dataclass(frozen=True, kw_only=True)
class Fit:
    ranker: Ranker
    history: list[dict[str, float]]
    best_epoch: int
    validation: dict[str, float]


def fit(
    settings: Settings, train: Interactions, validation: Evaluator | None, stop_after: int | None = None
) -> Fit:
    """Train, and keep the epoch with the best validation score. Without validation, keep the last."""
    ranker = Ranker.untrained(settings.model, train)
    sampler = settings.model.examples(train)
    select = settings.select or ""

    def validate(ranker: Ranker) -> dict[str, float]:
        return {} if validation is None else validation.evaluate(ranker, [*settings.metrics, select])

    if sampler is None:
        return Fit(ranker=ranker, history=[], best_epoch=0, validation=validate(ranker))
    if not settings.losses:
        raise HgrecError(f"{type(settings.model).__name__} has examples but its recipe names no losses")

    history: list[dict[str, float]] = []
    best = Fit(ranker=ranker, history=history, best_epoch=0, validation={select: -np.inf})
    started, epochs = time.perf_counter(), stop_after or settings.epochs
    steps_per_epoch = settings.steps_per_epoch or _steps_per_pass(settings, sampler)
    params = _first_params(settings, ranker, train)
    with tqdm(
        total=epochs * steps_per_epoch, desc=type(settings.model).__name__, unit="step", disable=None
    ) as bar:
        trained = _train_epochs(
            settings, replace(ranker, params=params), batches(settings, train, sampler), steps_per_epoch, bar
        )
        for epoch, (params, losses) in enumerate(itertools.islice(trained, epochs), start=1):
            scores = validate(replace(ranker, params=params))
            history.append({"epoch": epoch, **losses, **scores, "seconds": time.perf_counter() - started})
            _report(bar, history[-1], settings)
            if validation is None or scores[select] > best.validation[select]:
                # A copy, because the next step overwrites the parameters in place.
                kept = replace(ranker, params=jax.tree.map(jnp.copy, params))
                best = replace(best, ranker=kept, best_epoch=epoch, validation=scores)
            elif settings.patience is not None and epoch - best.best_epoch >= settings.patience:
                break
    return best


def batches(settings: Settings, train: Interactions, sampler: Sampler) -> Iterator[Batch]:
    """The run's training batches, pass after pass."""
    negatives = NegativeSampler(train, settings.negatives, avoid_seen=settings.exclude_seen)
    for number in itertools.count():
        rng = np.random.default_rng([settings.seed, number])
        for batch in sampler.batches(rng, _steps_per_pass(settings, sampler)):
            yield replace(batch, negatives=negatives.draw(rng, batch))


def _steps_per_pass(settings: Settings, sampler: Sampler) -> int:
    return -(-len(sampler) // settings.batch_size)


def _first_params(settings: Settings, ranker: Ranker, train: Interactions) -> Any:
    key, _ = jax.random.split(jax.random.key(settings.seed))
    params = jax.jit(settings.model.init)(key, ranker.graphs, placeholder_batch().queries)
    if (config := settings.model.warm_start()) is not None:
        earlier = resolve(config | {"data": settings.data, "seed": settings.seed})
        params["params"]["items"] = fit(earlier, train, None).ranker.item_vectors
    return params


def _train_epochs(
    settings: Settings, ranker: Ranker, stream: Iterator[Batch], steps_per_epoch: int, bar: tqdm
) -> Iterator[tuple[Any, dict[str, float]]]:
    """The parameters and the mean of each loss term, after each epoch."""
    _, key = jax.random.split(jax.random.key(settings.seed))
    optimizer = settings.make_optimizer(steps_per_epoch)
    state = State(ranker.params, jax.jit(optimizer.init)(ranker.params), key)
    steps = make_steps(settings.model, settings.losses, settings.loss_weights, optimizer)

    for epoch in itertools.count(1):
        values: list[dict[str, jax.Array]] = []
        for done in range(0, steps_per_epoch, _STEPS_PER_CALL):
            # The device is still busy with the last call while these are drawn.
            group = list(itertools.islice(stream, min(_STEPS_PER_CALL, steps_per_epoch - done)))
            padding = group[-1:] * (_STEPS_PER_CALL - len(group))
            stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *group, *padding)
            if values:
                _check_finite(values[-1], epoch)
            state, latest = steps(state, ranker.graphs, stacked, len(group))
            values.append(latest)
            bar.update(len(group))
        _check_finite(values[-1], epoch)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state.params)):
            raise HgrecError(
                f"the gradient of {' or '.join(values[-1])} is not finite in epoch {epoch}; {_ADVICE}"
            )
        totals = {name: np.sum([group[name] for group in values]) for name in values[0]}
        yield state.params, {f"loss/{name}": float(total) / steps_per_epoch for name, total in totals.items()}


_ADVICE = "lower learning_rate, or check the loss function"


def _check_finite(values: dict[str, jax.Array], epoch: int) -> None:
    # Only the first bad step says which term is at fault: after it they all are.
    bad = ~np.isfinite(np.array(list(values.values())))
    if bad.any():
        names = [
            repr(name)
            for name, is_bad in zip(values, bad[:, bad.any(axis=0).argmax()], strict=True)
            if is_bad
        ]
        raise HgrecError(f"loss term {' and '.join(names)} is not finite in epoch {epoch}; {_ADVICE}")


def _report(bar: tqdm, row: dict[str, float], settings: Settings) -> None:
    parts = [f"{name} {value:.4g}" for name, value in row.items() if name.startswith("loss/")]
    if settings.select and settings.select in row:
        sampled = f" ({settings.eval_negatives} sampled negatives)" if settings.eval_negatives else ""
        parts.append(f"validation {settings.select} {row[settings.select]:.4f}{sampled}")
    if bar.disable:  # no terminal: a line an epoch suits a log file
        tqdm.write(f"epoch {row['epoch']}: {', '.join(parts)}, {row['seconds']:.0f} s", file=sys.stderr)
    else:
        bar.set_postfix_str(", ".join([f"epoch {row['epoch']}", *parts]))
