"""`train_and_eval` and `blend`: from a config to a result."""

import logging
import sys
import time
import typing
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from hgrec_jax.compile_cache import keep_compiled_programs
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.devices import Devices, warn_about_a_slow_jax
from hgrec_jax.errors import GateRefused
from hgrec_jax.evaluation.evaluator import Evaluator, Scores, describe
from hgrec_jax.evaluation.report import baseline_scores, report_fields
from hgrec_jax.files import as_path
from hgrec_jax.models.contract import Model
from hgrec_jax.protocols.protocol import PROTOCOL_KEYS, Metric, Protocol
from hgrec_jax.protocols.splits import TEST, VALIDATION
from hgrec_jax.scoring.blend import TrainedScorer
from hgrec_jax.serving.recommender import Recommender
from hgrec_jax.storage.known_events import KnownEvents
from hgrec_jax.storage.saved_model import write_model
from hgrec_jax.training import run_folder
from hgrec_jax.training.blend_config import BlendSettings, RunSettings, resolve_run
from hgrec_jax.training.blending import Blending
from hgrec_jax.training.checkpoint import Checkpoint
from hgrec_jax.training.config import Settings
from hgrec_jax.training.earlier_model import EarlierModel
from hgrec_jax.training.finished import finished_fit, has_other_metrics, stamp_of
from hgrec_jax.training.loop import Fit, fit
from hgrec_jax.training.result import Result
from hgrec_jax.training.trainer import Diverged

logger = logging.getLogger("hgrec_jax")

Workdir = str | PathLike[str] | None


class Tested(NamedTuple):
    """A model that was trained on `known`, with its test scores and those of the baselines."""

    protocol: Protocol
    known: Interactions
    scorer: TrainedScorer
    metrics: dict[str, float]
    baselines: dict[str, dict[str, float]]


class Judge(typing.Protocol):
    is_on: bool

    def take_folder(self) -> None:
        """Hold the run folder from now on, until after the run."""

    def __call__(self, tested: Tested) -> None:
        """Raise GateRefused for a model that must not be saved."""


def train_and_eval(config: Mapping[str, Any], workdir: Workdir = None, *, restart: bool = False) -> Result:
    """Train a model, choose its epoch on validation, and score the test part once.

    After Ctrl-C, the `KeyboardInterrupt` has the best model so far as its `recommender`.

    Args:
        config: `data` and `model`, or a blend's `members`, and any other key of docs/config.md.
        workdir: where to leave the run's record and its saved model. An unfinished run there is resumed.
            A finished one whose config differs only in `metrics` is scored again, and nothing is trained.
        restart: start again if that run had other data or another config, where that would be an error.
    """
    return run_config(config, workdir, restart)


def run_config(
    config: Mapping[str, Any], workdir: Workdir, restart: bool, gate: Judge | None = None
) -> Result:
    started, settings = time.perf_counter(), resolve_run(config)
    folder = None if workdir is None else as_path(workdir)
    # A nightly job's run is judged and published, and never only scored again.
    if folder is not None and gate is None and has_other_metrics(folder, settings):
        result = rescored(settings, folder)
        if result is not None:
            return result
    training = Blending if isinstance(settings, BlendSettings) else OneModel
    return run(
        training,
        settings,
        config,
        workdir,
        restart,
        started,
        gate,
        None if folder is None or gate is not None else stamp_of(settings),
    )


def rescored(settings: RunSettings, folder: Path) -> Result | None:
    """The folder's finished run with the metrics of `settings`, or None if they would train another model."""
    with run_folder.held(folder) if settings.devices.writes_files else nullcontext():
        if (found := finished_fit(folder, settings)) is None:
            return None
        (chosen, summary), tested_on = found, settings.known_at_test()
        print(f"Scoring the finished run in {folder} again", file=sys.stderr)
        scoring = _scoring(settings, Evaluator(settings, TEST, tested_on), chosen.scorer)
        result = _result(settings, chosen, tested_on, scoring, scoring(settings.metrics), summary["protocol"])
        result = replace(result, seconds=summary["seconds"])
        if settings.devices.writes_files:
            run_folder.write_metrics(folder, result)
    return result


def blend(
    members: Mapping[str, Mapping[str, Any]], workdir: Workdir = None, *, restart: bool = False, **config: Any
) -> Result:
    """Train the configs, fit a ranker on their validation lists, refit them, and score the test part once.

    It is `train_and_eval` of `{"members": members, **config}`. See docs/blending.md.
    """
    return train_and_eval({"members": members, **config}, workdir, restart=restart)


class OneModel:
    """The two stages of a run: a training that makes the choices, and one on more events that keeps them."""

    def __init__(
        self,
        settings: Settings,
        checkpoint: Checkpoint | None,
        on_best: Callable[[Interactions, TrainedScorer], None],
    ) -> None:
        self._settings, self._fit, self._on_best = (
            settings,
            partial(fit, settings, checkpoint=checkpoint),
            on_best,
        )

    def first(self, test: Evaluator, on_start: Callable[[], None]) -> Fit:
        """With nothing to choose, it trains on all that the test allows at once."""
        settings = self._settings
        train = test.known if settings.select is None else settings.data.train
        validation = None if settings.select is None else Evaluator(settings, VALIDATION, train)
        return self._fit(train, validation, on_start=on_start, on_best=partial(self._on_best, train))

    def again(self, chosen: Fit, log: Interactions) -> TrainedScorer:
        return self._fit(log, None, chosen.best_epoch).scorer


def run(
    make_training: Callable[..., OneModel | Blending],
    settings: RunSettings,
    config: Mapping[str, Any],
    workdir: Workdir,
    restart: bool,
    started: float,
    gate: Judge | None = None,
    stamp: str | None = None,
) -> Result:
    """`settings` are those of `config`, and `started` is by `perf_counter`. The folder keeps the `stamp`."""
    folder = None if workdir is None else as_path(workdir)
    file = None if folder is None else folder / run_folder.CHECKPOINT
    folder = folder if settings.devices.writes_files else None
    best: dict[str, Any] = {}
    keep_compiled_programs()
    warn_about_a_slow_jax()
    if gate is not None:
        gate.take_folder()
    with nullcontext() if folder is None or gate is not None else run_folder.held(folder):
        checkpoint = None if file is None else Checkpoint(file, settings, config, restart)
        settings = settings if checkpoint is None else checkpoint.settings
        training = make_training(
            settings, checkpoint, lambda train, scorer: best.update(scorer=scorer, train=train)
        )
        try:
            result = _tested(settings, training, gate)
        except (Diverged, GateRefused):
            if checkpoint is not None:
                run_folder.remove_checkpoints(checkpoint.file.parent)
            raise
        except KeyboardInterrupt as interrupt:
            is_gated = gate is not None and gate.is_on
            kept = None if folder is None else run_folder.file_for_interrupted(folder, is_gated)
            vars(interrupt)["recommender"] = _keep_best(settings, kept, **best) if best else None
            raise
        result = replace(result, seconds=time.perf_counter() - started)
        if folder is not None:
            run_folder.write(folder, settings, result, stamp)
    return result


def _tested(settings: RunSettings, training: OneModel | Blending, gate: Judge | None) -> Result:
    # All that can fail on the test part does so before training.
    data, tested_on = settings.data, settings.known_at_test()
    test = Evaluator(settings, TEST, tested_on)
    protocol = test.facts | {"refit": settings.refit}
    models = settings.members.values() if isinstance(settings, BlendSettings) else [settings]
    if earlier := [EarlierModel(own.init_from, own.model) for own in models if own.init_from is not None]:
        protocol["targets_known_to_init_from"] = max(model.known_targets(data) for model in earlier)
    baselines = baseline_scores(settings.baselines, tested_on, test, settings.metrics, settings.devices)

    chosen = training.first(test, lambda: print(*describe(protocol), sep="\n", file=sys.stderr))
    if settings.refit is True and settings.select is not None:
        chosen = replace(chosen, scorer=training.again(chosen, tested_on))
    scoring = _scoring(settings, test, chosen.scorer)
    fields = scoring(settings.metrics, baselines)
    if gate is not None:
        gate(Tested(_protocol_of(settings), tested_on, chosen.scorer, fields["metrics"], fields["baselines"]))

    served_on = data.log if settings.refit == "all" else tested_on
    if settings.refit == "all":
        chosen = replace(chosen, scorer=training.again(chosen, served_on))
    return _result(settings, chosen, served_on, scoring, fields, protocol)


def _scoring(settings: RunSettings, test: Evaluator, scorer: TrainedScorer) -> Callable[..., dict[str, Any]]:
    """A result keeps it, so it must not hold the config's functions."""
    return partial(_test_fields, settings.baselines, settings.devices, test, scorer)


def _test_fields(
    others: Mapping[str, Model],
    devices: Devices,
    test: Evaluator,
    scorer: TrainedScorer,
    metrics: Sequence[Metric],
    baselines: Mapping[str, Scores] | None = None,
) -> dict[str, Any]:
    baselines = baselines or baseline_scores(others, test.known, test, metrics, devices)
    return report_fields(scorer.name, test.scores(scorer, metrics, with_lists=True), baselines)


def _result(
    settings: RunSettings,
    chosen: Fit,
    served_on: Interactions,
    scoring: Callable[[Sequence[Metric]], dict[str, Any]],
    fields: dict[str, Any],
    protocol: dict[str, Any],
) -> Result:
    return Result(
        **fields,
        _scoring=scoring,
        validation=chosen.validation,
        protocol=protocol,
        history=pd.DataFrame(chosen.history or {"epoch": []}),
        best_epoch=chosen.best_epoch,
        params=chosen.scorer.params,
        recommender=Recommender(*_served(settings, chosen.scorer, served_on)),
        seconds=0.0,
        leaderboard=chosen.leaderboard,
        weights=chosen.weights,
        _protocol=_protocol_of(settings),
        _seed=settings.seed,
    )


def _protocol_of(settings: RunSettings) -> Protocol:
    return Protocol(**{key: getattr(settings, key) for key in PROTOCOL_KEYS})


def _served(
    settings: RunSettings, scorer: TrainedScorer, train: Interactions
) -> tuple[TrainedScorer, KnownEvents, bool]:
    reads_features = any(own.model.reads_features for own in scorer.models)
    return scorer, KnownEvents.of(settings.data.log, train, reads_features), settings.exclude_seen


def _keep_best(
    settings: RunSettings, file: Path | None, scorer: TrainedScorer, train: Interactions
) -> Recommender:
    parts = _served(settings, scorer, train)
    if file is not None:
        write_model(file, *parts)
        logger.warning("the best model so far is in %s; run the same command again to go on", file)
    return Recommender(*parts)
