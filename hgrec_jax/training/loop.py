"""The one training loop, and the choice of an epoch."""

import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import pandas as pd
from tqdm.auto import tqdm

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.evaluation.evaluator import Evaluator
from hgrec_jax.models.contract import Variables
from hgrec_jax.ranking.blend import TrainedScorer
from hgrec_jax.ranking.scorers import ModelScorer
from hgrec_jax.training.checkpoint import Checkpoint, Progress
from hgrec_jax.training.config import RunSettings, Settings, resolve
from hgrec_jax.training.earlier_model import EarlierModel
from hgrec_jax.training.objective import Objective
from hgrec_jax.training.trainer import Trainer

Row = dict[str, float]  # of a history


class Epoch(NamedTuple):
    """The next step overwrites `params` in place."""

    number: int
    losses: Row
    params: Variables


def epochs(trainer: Trainer, first: int, last: int, on_steps: Callable[[int], None]) -> Iterator[Epoch]:
    """The package's loop over the trainer's `Objective`."""
    for number in range(first, last + 1):
        losses = trainer.train_epoch(number, on_steps)
        if trainer.objective.settings.gradient_shares:
            losses |= trainer.gradient_shares()
        yield Epoch(number, losses, trainer.params())


class Training(NamedTuple):
    """How to train one model again, for the number of epochs that was chosen."""

    settings: Settings
    epochs: int
    checkpoint: Checkpoint | None


Refits = dict[Training, ModelScorer]  # on one log


@dataclass(frozen=True, kw_only=True)
class Fit:
    """A model or a blend that has made its choices.

    Attributes:
        settings: those that it ended with.
        trainings: one for each of the scorer's `models`.
        leaderboard, weights: a blend's.
    """

    settings: RunSettings
    scorer: TrainedScorer
    trainings: list[Training]
    history: list[Mapping[str, float | str]]
    best_epoch: int
    validation: dict[str, float]
    leaderboard: pd.DataFrame | None = None
    weights: dict[str, float] | None = None

    def refitted(self, log: Interactions, done: Refits) -> "Fit":
        """With the same choices, trained from scratch on `log`. What is `done` is taken, and added to."""
        for unused in [own for own in done if not own.epochs and own not in self.trainings]:
            del done[unused]  # a model in closed form may be large, and is soon made again
        for own in self.trainings:
            if own not in done:
                again = fit(own.settings, log, None, own.epochs, checkpoint=own.checkpoint)
                done[own] = again.scorer.models[0]
        return replace(self, scorer=self.scorer.with_models([done[own] for own in self.trainings], log))


class Watch(NamedTuple):
    """What a caller hears of a training, and when it wants it to end.

    Attributes:
        on_start: called once nothing is left that could refuse the job.
        on_progress: called every few steps with the number of epochs done, such as 1.25.
        until: a time by `perf_counter`. No epoch but the first is begun that would end after it.
    """

    on_start: Callable[[], None] = lambda: None
    on_best: Callable[[ModelScorer], None] = lambda _: None
    on_progress: Callable[[float], None] = lambda _: None
    until: float = math.inf


UNWATCHED = Watch()


def fit(
    settings: Settings,
    train: Interactions,
    validation: Evaluator | None,
    stop_after: int | None = None,
    *,
    checkpoint: Checkpoint | None = None,
    watch: Watch = UNWATCHED,
) -> Fit:
    """Train, and keep the epoch with the best validation score. Without validation, keep the last."""
    if not settings.losses and settings.model.examples(train) is None:
        scorer = ModelScorer.untrained(settings.model, train, settings.devices)
        watch.on_start()
        progress = Progress(validation=_validated(settings, validation, scorer))
    else:
        objective = Objective.of(settings, train)
        progress = _trained(objective, validation, stop_after or settings.epochs, checkpoint, watch)
        with settings.devices.on_host():
            scorer = objective.scorer(jax.device_put(progress.best_params))
    return Fit(
        settings=settings,
        scorer=scorer,
        trainings=[Training(settings, progress.best_epoch, checkpoint)],
        history=list(progress.history),
        best_epoch=progress.best_epoch,
        validation=progress.validation,
    )


def _trained(
    objective: Objective, validation: Evaluator | None, last: int, checkpoint: Checkpoint | None, watch: Watch
) -> Progress:
    settings, select = objective.settings, objective.settings.select or ""
    started = time.perf_counter()
    trainer = Trainer(objective, partial(_warm_started, objective))
    if validation is not None and trainer.is_compiling():
        validation.warm_up(objective.scorer(trainer.params()), settings.validation_metrics)
    trainer.check_memory()
    progress = Progress() if checkpoint is None else trainer.resume(checkpoint)
    watch.on_start()
    if progress.history:
        started -= progress.history[-1]["seconds"]
        watch.on_best(objective.scorer(progress.best_params))
        if not progress.state:
            return progress

    with _Bar(objective, len(progress.history), last, watch.on_progress) as bar:
        epoch_start = time.perf_counter()
        for epoch in epochs(trainer, len(progress.history) + 1, last, bar.add_steps):
            scores = _validated(settings, validation, objective.scorer(epoch.params))
            now = time.perf_counter()
            row = {"epoch": epoch.number, **epoch.losses, **scores, "seconds": now - started}
            progress.history.append(row)
            if validation is None or epoch.number == 1 or scores[select] > progress.validation[select]:
                progress.best_params = settings.devices.copied(epoch.params)
                progress.best_epoch = epoch.number
                progress.validation = scores
                watch.on_best(objective.scorer(progress.best_params))
            is_late = now + (now - epoch_start) > watch.until
            is_stalled = epoch.number - progress.best_epoch == settings.patience
            has_ended = epoch.number == last or is_stalled or is_late
            if checkpoint is not None:
                checkpoint.keep(None if has_ended else settings.devices.to_host(trainer.state))
            _report(bar, row, select, validation)
            if settings.on_epoch is not None:
                settings.on_epoch(dict(row))
            if has_ended:
                break
            epoch_start = time.perf_counter()
    return progress


def _validated(settings: Settings, validation: Evaluator | None, scorer: ModelScorer) -> dict[str, float]:
    return {} if validation is None else validation.evaluate(scorer, settings.validation_metrics)


def _warm_started(objective: Objective, params: Variables) -> Variables:
    """From `init_from`, or with the item vectors of the config that a model's `warm_start` names."""
    settings = objective.settings
    if settings.init_from is not None:
        return EarlierModel(settings.init_from, settings.model).carry_over(params, objective.train)
    config = settings.model.warm_start() if hasattr(settings.model, "warm_start") else None
    if config is None:
        return params
    other = fit(resolve(config | {"data": settings.data, "seed": settings.seed}), objective.train, None)
    return {"params": params["params"] | {"items": other.scorer.item_vectors}}


class _Bar(tqdm):
    def __init__(
        self, objective: Objective, done: int, last: int, on_progress: Callable[[float], None]
    ) -> None:
        self._steps_per_epoch = objective.steps_per_epoch
        self._steps_done = done * objective.steps_per_epoch
        self._on_progress = on_progress
        name = type(objective.settings.model).__name__
        total = last * objective.steps_per_epoch
        super().__init__(initial=self._steps_done, total=total, desc=name, unit="step", disable=None)

    def add_steps(self, count: int) -> None:
        self._steps_done += count
        self.update(count)
        self._on_progress(self._steps_done / self._steps_per_epoch)


def _report(bar: tqdm, row: Row, select: str, validation: Evaluator | None) -> None:
    parts = [f"{name} {value:.4g}" for name, value in row.items() if name.startswith(("loss/", "share/"))]
    if validation is not None:
        sampled = "" if validation.candidates is None else " (sampled)"
        parts.append(f"validation {select} {row[select]:.4f}{sampled}")
    if bar.disable:  # no terminal: a line an epoch suits a log file
        tqdm.write(f"epoch {row['epoch']}: {', '.join(parts)}, {row['seconds']:.0f} s", file=sys.stderr)
    else:
        bar.set_postfix_str(", ".join([f"epoch {row['epoch']}", *parts]))
