"""`train_and_eval`: from a config to a result."""

import logging
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from hgrec_jax.compiling import keep_compiled_programs
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.devices import warn_about_a_slow_jax
from hgrec_jax.evaluation.evaluator import Evaluator, describe
from hgrec_jax.evaluation.report import baseline_scores, report_fields
from hgrec_jax.files import as_path
from hgrec_jax.protocols.splits import TEST, VALIDATION
from hgrec_jax.scoring.scorers import ModelScorer
from hgrec_jax.serving.recommender import Recommender
from hgrec_jax.storage.known_events import KnownEvents
from hgrec_jax.storage.saved_model import write_model
from hgrec_jax.training import run_folder
from hgrec_jax.training.checkpoint import Checkpoint
from hgrec_jax.training.config import Settings, resolve
from hgrec_jax.training.earlier_model import EarlierModel
from hgrec_jax.training.loop import fit
from hgrec_jax.training.result import Result
from hgrec_jax.training.trainer import Diverged

logger = logging.getLogger("hgrec_jax")


def train_and_eval(
    config: Mapping[str, Any], workdir: str | PathLike[str] | None = None, *, restart: bool = False
) -> Result:
    """Train a model, choose its epoch on validation, and score the test part once.

    After Ctrl-C, the `KeyboardInterrupt` has the best model so far as its `recommender`.

    Args:
        config: `data` and `model`, and any other key of docs/config.md.
        workdir: where to leave the run's record and its saved model. An unfinished run there is resumed.
        restart: start again if that run had other data or another config, where that would be an error.
    """
    started = time.perf_counter()
    settings = resolve(config)
    folder = None if workdir is None else as_path(workdir)
    file = None if folder is None else folder / run_folder.CHECKPOINT
    folder = folder if settings.devices.writes_files else None
    best: dict[str, Any] = {}
    keep_compiled_programs()
    warn_about_a_slow_jax()
    with nullcontext() if folder is None else run_folder.held(folder):
        checkpoint = None if file is None else Checkpoint(file, settings, config.keys(), restart)
        settings = settings if checkpoint is None else checkpoint.settings
        try:
            result = _run(settings, checkpoint, lambda train, scorer: best.update(scorer=scorer, train=train))
        except Diverged:
            if checkpoint is not None:
                checkpoint.file.unlink(missing_ok=True)
            raise
        except KeyboardInterrupt as interrupt:
            vars(interrupt)["recommender"] = _keep_best(settings, folder, **best) if best else None
            raise
        result = replace(result, seconds=time.perf_counter() - started)
        if folder is not None:
            run_folder.write(folder, settings, result)
    return result


def _run(
    settings: Settings, checkpoint: Checkpoint | None, on_best: Callable[[Interactions, ModelScorer], None]
) -> Result:
    data, train = settings.data, settings.data.train
    training = partial(fit, settings, checkpoint=checkpoint)

    # All that can fail on the test part does so before training.
    tested_on = settings.known_at_test()
    test = Evaluator(settings, TEST, tested_on)
    protocol = test.facts | {"refit": settings.refit}
    if settings.init_from is not None:
        protocol["targets_known_to_init_from"] = EarlierModel(
            settings.init_from, settings.model
        ).known_targets(data)
    baselines = baseline_scores(settings.baselines, tested_on, test, settings.metrics, settings.devices)
    first_training = partial(training, on_start=lambda: print(*describe(protocol), sep="\n", file=sys.stderr))

    if settings.select is None:
        chosen = first_training(tested_on, None, on_best=partial(on_best, tested_on))
    else:
        chosen = first_training(
            train, Evaluator(settings, VALIDATION, train), on_best=partial(on_best, train)
        )
        if settings.refit is True:
            chosen = replace(chosen, scorer=training(tested_on, None, chosen.best_epoch).scorer)
    scores = test.scores(chosen.scorer, settings.metrics)

    served_on = data.log if settings.refit == "all" else tested_on
    if settings.refit == "all":
        chosen = replace(chosen, scorer=training(served_on, None, chosen.best_epoch).scorer)
    return Result(
        **report_fields(settings.model, scores, baselines),
        validation=chosen.validation,
        protocol=protocol,
        history=pd.DataFrame(chosen.history or {"epoch": []}),
        best_epoch=chosen.best_epoch,
        params=chosen.scorer.params,
        recommender=Recommender(
            chosen.scorer,
            KnownEvents.of(data.log, served_on, settings.model.reads_features),
            settings.exclude_seen,
        ),
        seconds=0.0,
    )


def _keep_best(
    settings: Settings, folder: Path | None, scorer: ModelScorer, train: Interactions
) -> Recommender:
    parts = (
        scorer,
        KnownEvents.of(settings.data.log, train, settings.model.reads_features),
        settings.exclude_seen,
    )
    if folder is not None:
        write_model(file := run_folder.file_for_interrupted(folder), *parts)
        logger.warning("the best model so far is in %s; run the same command again to go on", file)
    return Recommender(*parts)
