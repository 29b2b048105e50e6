"""The one way that a run goes, for a model and for a blend: fit, test, refit, save."""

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
from hgrec_jax.evaluation.report import baseline_scores, check_baselines, report_fields
from hgrec_jax.files import as_path
from hgrec_jax.models.contract import Model
from hgrec_jax.ranking.blend import TrainedScorer
from hgrec_jax.serving.recommender import Recommender
from hgrec_jax.splits.methods import TEST, VALIDATION
from hgrec_jax.splits.protocol import PROTOCOL_KEYS, Metric, Protocol
from hgrec_jax.training import run_folder
from hgrec_jax.training.checkpoint import Checkpoint
from hgrec_jax.training.config import RunSettings, Settings
from hgrec_jax.training.earlier_model import EarlierModel
from hgrec_jax.training.finished import finished_fit
from hgrec_jax.training.loop import Fit, Watch, fit
from hgrec_jax.training.origin import origin_of
from hgrec_jax.training.result import Result
from hgrec_jax.training.run_key import stamp_of
from hgrec_jax.training.stage import Stage
from hgrec_jax.training.trainer import Diverged

logger = logging.getLogger("hgrec_jax")

Workdir = str | PathLike[str] | None


Fitting = Callable[[Any, Stage], Fit]  # it takes its own kind of settings


def fit_model(settings: Settings, stage: Stage) -> Fit:
    """With nothing to choose, it trains on all that the test allows at once."""
    stage.baselines()
    train = stage.test.known if settings.select is None else settings.data.train
    validation = None if settings.select is None else Evaluator(settings, VALIDATION, train)
    watch = Watch(on_start=stage.on_start, on_best=partial(stage.keep_best, train))
    return fit(settings, train, validation, checkpoint=stage.checkpoint, watch=watch)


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


class Job(NamedTuple):
    """What the user asked for.

    Attributes:
        config: as they gave it, which tells their values from the defaults.
        started: by `perf_counter`.
        repeats: whether the same config would give the same model, so that its folder may be scored again.
    """

    config: Mapping[str, Any]
    workdir: Workdir
    restart: bool
    started: float
    gate: Judge | None = None
    repeats: bool = False


def run(fitting: Fitting, settings: RunSettings, job: Job) -> Result:
    folder = None if job.workdir is None else as_path(job.workdir)
    own_folder = folder if settings.devices.writes_files else None
    keep_compiled_programs()
    warn_about_a_slow_jax()
    if job.gate is not None:
        job.gate.take_folder()
    with nullcontext() if own_folder is None or job.gate is not None else run_folder.held(own_folder):
        checkpoint = None
        if folder is not None:
            checkpoint = Checkpoint(folder / run_folder.CHECKPOINT, settings, job.config, job.restart)
            settings = checkpoint.settings
        stamp = stamp_of(settings) if own_folder is not None and job.repeats else None
        # All that can fail on the test part does so before training.
        test = Evaluator(settings, TEST, settings.known_at_test())
        facts = _facts(settings, test)
        check_baselines(settings.baselines, test.known)
        stage = Stage(
            settings=settings,
            test=test,
            checkpoint=checkpoint,
            on_start=partial(_announce, facts),
            folder=own_folder,
            is_gated=job.gate is not None and job.gate.is_on,
        )
        try:
            chosen, result = _fitted_and_tested(fitting, settings, stage, facts, job.gate)
        except (Diverged, GateRefused):
            if folder is not None:
                run_folder.remove_unfinished(folder)
            raise
        except KeyboardInterrupt as interrupt:
            vars(interrupt)["recommender"], file = stage.save_best()
            if file is not None:
                logger.warning("the best model so far is in %s; run the same command again to go on", file)
            raise
        result = replace(result, seconds=time.perf_counter() - job.started)
        if own_folder is not None:
            run_folder.write(own_folder, chosen.settings, result, stamp)
    return result


def _fitted_and_tested(
    fitting: Fitting, settings: RunSettings, stage: Stage, facts: dict[str, Any], gate: Judge | None
) -> tuple[Fit, Result]:
    test = stage.test
    chosen = fitting(settings, stage)
    if settings.refit is True and settings.select is not None:
        chosen = stage.as_served(chosen)

    scoring = _scoring(settings, test, chosen.scorer)
    fields = scoring(settings.metrics, stage.baselines())
    if gate is not None:
        gate(
            Tested(_protocol_of(settings), test.known, chosen.scorer, fields["metrics"], fields["baselines"])
        )

    if settings.refit == "all":
        chosen = stage.as_served(chosen)
    return chosen, _result(settings, chosen, stage.served_on, scoring, fields, facts)


def rescored(settings: RunSettings, folder: Path) -> Result | None:
    """The folder's finished run with the metrics of `settings`, or None if they would train another model."""
    with run_folder.held(folder) if settings.devices.writes_files else nullcontext():
        found = finished_fit(folder, settings)
        if found is None:
            return None
        chosen, summary = found
        print(f"Scoring the finished run in {folder} again", file=sys.stderr)
        test = Evaluator(settings, TEST, settings.known_at_test())
        scoring = _scoring(settings, test, chosen.scorer)
        result = _result(
            settings, chosen, test.known, scoring, scoring(settings.metrics), summary["protocol"]
        )
        result = replace(result, seconds=summary["seconds"], origin=summary["origin"])
        if settings.devices.writes_files:
            run_folder.write_metrics(folder, result)
    return result


def _facts(settings: RunSettings, test: Evaluator) -> dict[str, Any]:
    facts = test.facts | {"refit": settings.refit}
    warm = [own for own in settings.trainings.values() if own.init_from is not None]
    known = [EarlierModel(str(own.init_from), own.model).known_targets(settings.data) for own in warm]
    return facts | {"targets_known_to_init_from": max(known)} if known else facts


def _announce(facts: dict[str, Any]) -> None:
    print(*describe(facts), sep="\n", file=sys.stderr)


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
    return report_fields(scorer.name, test.scores(scorer, metrics), baselines)


def _result(
    settings: RunSettings,
    chosen: Fit,
    served_on: Interactions,
    scoring: Callable[[Sequence[Metric]], dict[str, Any]],
    fields: dict[str, Any],
    facts: dict[str, Any],
) -> Result:
    return Result(
        **fields,
        _scoring=scoring,
        validation=chosen.validation,
        protocol=facts,
        history=pd.DataFrame(chosen.history or {"epoch": []}),
        best_epoch=chosen.best_epoch,
        params=chosen.scorer.params,
        graphs=chosen.scorer.graphs,
        recommender=Recommender.of(chosen.scorer, settings.data.log, served_on, settings.exclude_seen),
        seconds=0.0,
        origin=origin_of(settings),
        leaderboard=chosen.leaderboard,
        weights=chosen.weights,
        _protocol=_protocol_of(settings),
        _seed=settings.seed,
    )


def _protocol_of(settings: RunSettings) -> Protocol:
    return Protocol(**{key: getattr(settings, key) for key in PROTOCOL_KEYS})
