"""The one training loop."""

import itertools
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from tqdm.auto import tqdm

from hgrec_jax.batching.batches import Batch, placeholder_batch
from hgrec_jax.batching.samplers import Sampler
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.devices import unpadded
from hgrec_jax.errors import HgrecError
from hgrec_jax.evaluation.evaluator import Evaluator
from hgrec_jax.models.contract import Graphs
from hgrec_jax.scoring.scorers import ModelScorer
from hgrec_jax.training import limits
from hgrec_jax.training.batch_stream import batches, steps_per_pass
from hgrec_jax.training.checkpoint import Checkpoint, Progress
from hgrec_jax.training.config import Settings, resolve
from hgrec_jax.training.earlier_model import EarlierModel
from hgrec_jax.training.step import State, make_steps

_STEPS_PER_CALL = 8


@dataclass(frozen=True, kw_only=True)
class Fit:
    scorer: ModelScorer
    history: list[dict[str, float]]
    best_epoch: int
    validation: dict[str, float]


def fit(
    settings: Settings,
    train: Interactions,
    validation: Evaluator | None,
    stop_after: int | None = None,
    *,
    checkpoint: Checkpoint | None = None,
    on_start: Callable[[], None] = lambda: None,
    on_best: Callable[[ModelScorer], None] = lambda _: None,
) -> Fit:
    """Train, and keep the epoch with the best validation score. Without validation, keep the last.

    `on_start` is called once nothing is left that could refuse the job.
    """
    scorer = ModelScorer.untrained(settings.model, train, settings.devices)
    sampler = settings.model.examples(train)
    select = settings.select or ""

    def validate(scorer: ModelScorer) -> dict[str, float]:
        return {} if validation is None else validation.evaluate(scorer, [*settings.metrics, select])

    if sampler is None:
        on_start()
        return Fit(scorer=scorer, history=[], best_epoch=0, validation=validate(scorer))
    if not settings.losses:
        raise HgrecError(f"{type(settings.model).__name__} has examples but its recipe names no losses")

    started, epochs = time.perf_counter(), stop_after or settings.epochs
    trainer = _Trainer(settings, scorer, train, sampler)
    progress = Progress(program="") if checkpoint is None else trainer.resume(checkpoint)
    on_start()
    history = progress.history
    if history:
        started -= history[-1]["seconds"]
        on_best(replace(scorer, params=progress.best_params))

    def has_ended() -> bool:
        return len(history) == epochs or len(history) - progress.best_epoch == settings.patience

    done, total = (count * trainer.steps_per_epoch for count in (len(history), epochs))
    with tqdm(
        initial=done, total=total, desc=type(settings.model).__name__, unit="step", disable=None
    ) as bar:
        while not has_ended():
            epoch = len(history) + 1
            losses = trainer.train_epoch(epoch, bar)
            params = trainer.params()
            scores = validate(replace(scorer, params=params))
            history.append({"epoch": epoch, **losses, **scores, "seconds": time.perf_counter() - started})
            if validation is None or epoch == 1 or scores[select] > progress.validation[select]:
                # A copy, because the next step overwrites the parameters in place.
                progress.best_params = jax.tree.map(lambda leaf: leaf.copy(), params)
                progress.best_epoch, progress.validation = epoch, scores
                on_best(replace(scorer, params=progress.best_params))
            if checkpoint is not None:
                checkpoint.keep(None if has_ended() else settings.devices.to_host(trainer.state))
            _report(bar, history[-1], select, validation)
            if settings.on_epoch is not None:
                settings.on_epoch(dict(history[-1]))
    with settings.devices.on_host():
        best = replace(scorer, params=jax.device_put(progress.best_params))
    return Fit(scorer=best, history=history, best_epoch=progress.best_epoch, validation=progress.validation)


class _Trainer:
    """The state of one training, and the compiled step that moves it on."""

    def __init__(
        self, settings: Settings, scorer: ModelScorer, train: Interactions, sampler: Sampler
    ) -> None:
        self.steps_per_epoch = settings.steps_per_epoch or steps_per_pass(settings, sampler)
        self._graphs, self._batches = scorer.device_graphs, partial(batches, settings, train, sampler)
        self._devices = devices = settings.devices
        with devices.on_host():
            params = _first_params(settings, scorer.graphs, train, len(sampler))
        self._shapes = jax.eval_shape(lambda tree: tree, params)
        optimizer = settings.make_optimizer(self.steps_per_epoch)

        @jax.jit
        def first_state(params: Any) -> State:
            key = jax.random.key_data(jax.random.split(jax.random.key(settings.seed))[1])
            return devices.as_tables(State(params, optimizer.init(params), key))

        self.state = first_state(devices.spread_tables(params))
        self._steps = make_steps(settings, optimizer, self._shapes)

        first = next(stream := self._batches())
        self._stream: Iterator[Batch] = itertools.chain([first], stream)
        self._lowered = self._steps.lower(self.state, self._graphs, _stacked([first]), 1)
        limits.check_step(self._lowered.compile())

    def resume(self, checkpoint: Checkpoint) -> Progress:
        with self._devices.on_host():
            progress, state = checkpoint.resume(self._lowered.as_text(), self.state)
        if state is not self.state:
            self.state = self._devices.spread_tables(state)
        if progress.history:
            self._stream = self._batches(len(progress.history) * self.steps_per_epoch)
        return progress

    def params(self) -> Any:
        return unpadded(self._devices.to_host(self.state.params), self._shapes)

    def train_epoch(self, epoch: int, bar: tqdm) -> dict[str, float]:
        """The mean of each loss term."""
        values: list[dict[str, jax.Array]] = []
        for done in range(0, self.steps_per_epoch, _STEPS_PER_CALL):
            # The device is still busy with the last call while these are drawn.
            group = list(itertools.islice(self._stream, min(_STEPS_PER_CALL, self.steps_per_epoch - done)))
            stacked = _stacked(group)
            if values:
                _check_finite(values[-1], epoch)
            self.state, latest = self._steps(self.state, self._graphs, stacked, len(group))
            values.append(latest)
            bar.update(len(group))
        _check_finite(values[-1], epoch)
        if not _all_finite(self.state.params):
            raise Diverged(
                f"the gradient of {' or '.join(values[-1])} is not finite in epoch {epoch}; {_ADVICE}"
            )
        totals = {name: np.sum([group[name] for group in values]) for name in values[0]}
        return {f"loss/{name}": float(total) / self.steps_per_epoch for name, total in totals.items()}


def _first_params(settings: Settings, graphs: Graphs, train: Interactions, examples: int) -> Any:
    init = jax.jit(settings.model.init)
    arguments = jax.random.split(jax.random.key(settings.seed))[0], graphs, placeholder_batch().queries
    limits.check_sizes(settings, train, examples, init.eval_shape(*arguments))
    params = init(*arguments)
    if settings.init_from is not None:
        return EarlierModel(settings.init_from, settings.model).carry_over(params, train)

    def item_vectors_of(config: dict[str, Any]) -> Any:
        return fit(
            resolve(config | {"data": settings.data, "seed": settings.seed}), train, None
        ).scorer.item_vectors

    return settings.model.warm_start(params, item_vectors_of)


def _stacked(group: list[Batch]) -> Batch:
    padding = group[-1:] * (_STEPS_PER_CALL - len(group))
    return jax.tree.map(lambda *leaves: np.stack(leaves), *group, *padding)


class Diverged(HgrecError):
    """A loss or a gradient is not finite, so there is nothing to resume."""


_ADVICE = "lower learning_rate, or check the loss function"


@jax.jit
def _all_finite(params: Any) -> jax.Array:
    return jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(params)]).all()


def _check_finite(values: dict[str, jax.Array], epoch: int) -> None:
    # Only the first bad step says which term is at fault: after it they all are.
    bad = ~np.isfinite(np.array(list(values.values())))
    if bad.any():
        names = [
            repr(name)
            for name, is_bad in zip(values, bad[:, bad.any(axis=0).argmax()], strict=True)
            if is_bad
        ]
        raise Diverged(f"loss term {' and '.join(names)} is not finite in epoch {epoch}; {_ADVICE}")


def _report(bar: tqdm, row: dict[str, float], select: str, validation: Evaluator | None) -> None:
    parts = [f"{name} {value:.4g}" for name, value in row.items() if name.startswith("loss/")]
    if validation is not None:
        sampled = "" if validation.candidates is None else " (sampled)"
        parts.append(f"validation {select} {row[select]:.4f}{sampled}")
    if bar.disable:  # no terminal: a line an epoch suits a log file
        tqdm.write(f"epoch {row['epoch']}: {', '.join(parts)}, {row['seconds']:.0f} s", file=sys.stderr)
    else:
        bar.set_postfix_str(", ".join([f"epoch {row['epoch']}", *parts]))
