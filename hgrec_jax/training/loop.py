"""The one training loop."""

import math
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import pandas as pd
from tqdm.auto import tqdm

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.errors import HgrecError
from hgrec_jax.evaluation.evaluator import Evaluator
from hgrec_jax.graphs.features import FEATURES
from hgrec_jax.scoring.blend import TrainedScorer
from hgrec_jax.scoring.new_items import widening
from hgrec_jax.scoring.scorers import ModelScorer
from hgrec_jax.training.checkpoint import Checkpoint, Progress
from hgrec_jax.training.config import Settings, resolve
from hgrec_jax.training.earlier_model import EarlierModel
from hgrec_jax.training.trainer import Trainer


@dataclass(frozen=True, kw_only=True)
class Fit:
    """The last two are a blend's."""

    scorer: TrainedScorer
    history: list[dict[str, Any]]
    best_epoch: int
    validation: dict[str, float]
    leaderboard: pd.DataFrame | None = None
    weights: dict[str, float] | None = None


def fit(
    settings: Settings,
    train: Interactions,
    validation: Evaluator | None,
    stop_after: int | None = None,
    *,
    checkpoint: Checkpoint | None = None,
    on_start: Callable[[], None] = lambda: None,
    on_best: Callable[[ModelScorer], None] = lambda _: None,
    on_progress: Callable[[float], None] = lambda _: None,
    until: float = math.inf,
) -> Fit:
    """Train, and keep the epoch with the best validation score. Without validation, keep the last.

    Args:
        on_start: called once nothing is left that could refuse the job.
        on_progress: called every few steps with the number of epochs done, such as 1.25.
        until: a time by `perf_counter`. No epoch but the first is begun that would end after it.
    """
    scorer = ModelScorer.untrained(settings.model, train, settings.devices)
    trained, ids = scorer, train.item_ids
    if FEATURES in scorer.graphs and settings.model.reads_features and not train.item_counts().all():
        # An item with no events could only be a negative, and would teach that its features are bad.
        train = train.without_unused_items()
        trained = ModelScorer.untrained(settings.model, train, settings.devices)
    scorer_with, sampler = widening(scorer, ids, train.item_ids), settings.model.examples(train)
    select = settings.select or ""

    def validate(scorer: ModelScorer) -> dict[str, float]:
        return {} if validation is None else validation.evaluate(scorer, settings.validation_metrics)

    if sampler is None:
        on_start()
        return Fit(scorer=scorer, history=[], best_epoch=0, validation=validate(scorer))
    if not settings.losses:
        raise HgrecError(f"{type(settings.model).__name__} has examples but its recipe names no losses")

    started, epochs = time.perf_counter(), stop_after or settings.epochs
    trainer = Trainer(settings, trained, train, sampler, partial(_warm_started, settings, train))
    if validation is not None and trainer.is_compiling():
        validation.warm_up(scorer_with(trainer.params()), settings.validation_metrics)
    trainer.check_memory()
    progress = Progress(program="") if checkpoint is None else trainer.resume(checkpoint)
    on_start()
    history = progress.history
    if history:
        started -= history[-1]["seconds"]
        on_best(scorer_with(progress.best_params))

    has_ended = bool(history) and not progress.state
    done, total = (count * trainer.steps_per_epoch for count in (len(history), epochs))

    def on_steps(count: int) -> None:
        nonlocal done
        done += count
        bar.update(count)
        on_progress(done / trainer.steps_per_epoch)

    with tqdm(
        initial=done, total=total, desc=type(settings.model).__name__, unit="step", disable=None
    ) as bar:
        while not has_ended:
            epoch, epoch_start = len(history) + 1, time.perf_counter()
            losses = trainer.train_epoch(epoch, on_steps)
            losses |= trainer.gradient_shares() if settings.gradient_shares else {}
            params = trainer.params()
            scores = validate(scorer_with(params))
            history.append({"epoch": epoch, **losses, **scores, "seconds": time.perf_counter() - started})
            if validation is None or epoch == 1 or scores[select] > progress.validation[select]:
                # A copy, because the next step overwrites the parameters in place.
                progress.best_params = settings.devices.copied(params)
                progress.best_epoch, progress.validation = epoch, scores
                on_best(scorer_with(progress.best_params))
            is_late = 2 * time.perf_counter() - epoch_start > until
            has_ended = epoch == epochs or epoch - progress.best_epoch == settings.patience or is_late
            if checkpoint is not None:
                checkpoint.keep(None if has_ended else settings.devices.to_host(trainer.state))
            _report(bar, history[-1], select, validation)
            if settings.on_epoch is not None:
                settings.on_epoch(dict(history[-1]))
    with settings.devices.on_host():
        best = scorer_with(jax.device_put(progress.best_params))
    return Fit(scorer=best, history=history, best_epoch=progress.best_epoch, validation=progress.validation)


def _warm_started(settings: Settings, train: Interactions, params: Any) -> Any:
    if settings.init_from is not None:
        return EarlierModel(settings.init_from, settings.model).carry_over(params, train)

    def item_vectors_of(config: dict[str, Any]) -> Any:
        return fit(
            resolve(config | {"data": settings.data, "seed": settings.seed}), train, None
        ).scorer.item_vectors

    return settings.model.warm_start(params, item_vectors_of)


def _report(bar: tqdm, row: dict[str, float], select: str, validation: Evaluator | None) -> None:
    parts = [f"{name} {value:.4g}" for name, value in row.items() if name.startswith(("loss/", "share/"))]
    if validation is not None:
        sampled = "" if validation.candidates is None else " (sampled)"
        parts.append(f"validation {select} {row[select]:.4f}{sampled}")
    if bar.disable:  # no terminal: a line an epoch suits a log file
        tqdm.write(f"epoch {row['epoch']}: {', '.join(parts)}, {row['seconds']:.0f} s", file=sys.stderr)
    else:
        bar.set_postfix_str(", ".join([f"epoch {row['epoch']}", *parts]))
