"""`train_and_eval`: from a config to a result."""

import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from hgrec_jax.data.splits import TEST, VALIDATION
from hgrec_jax.evaluation.evaluator import Evaluator
from hgrec_jax.evaluation.ranker import Ranker
from hgrec_jax.models import Popularity
from hgrec_jax.serving.recommender import Memory, Recommender
from hgrec_jax.training import run_folder
from hgrec_jax.training.config import resolve
from hgrec_jax.training.loop import fit
from hgrec_jax.training.result import Result


def train_and_eval(config: Mapping[str, Any], workdir: str | PathLike[str] | None = None) -> Result:
    """Train a model, choose its epoch on validation, and score the test part once.

    Args:
        config: `data` and `model`, and any other key of docs/config.md.
        workdir: where to leave the run's record and its saved model.
    """
    started = time.perf_counter()
    settings = resolve(config)
    folder = None if workdir is None else Path(workdir).expanduser()
    if folder is not None:
        run_folder.check_usable(folder)
    data, train = settings.data, settings.data.train
    evaluator = partial(
        Evaluator, data, negatives=settings.eval_negatives, exclude_seen=settings.exclude_seen
    )

    tested_on = data.log.select(data.parts != TEST) if settings.refit else train
    # Made first, so that a test part that cannot be scored fails before training.
    test = evaluator(TEST, tested_on)
    if settings.select is None:
        chosen = fit(settings, tested_on, None)
    else:
        chosen = fit(settings, train, evaluator(VALIDATION, train))
        if settings.refit:
            chosen = replace(chosen, ranker=fit(settings, tested_on, None, chosen.best_epoch).ranker)
    ranker = chosen.ranker

    result = Result(
        model_name=type(settings.model).__name__,
        metrics=test.evaluate(ranker, settings.metrics),
        baselines={"popularity": test.evaluate(Ranker.untrained(Popularity(), tested_on), settings.metrics)},
        validation=chosen.validation,
        protocol=test.protocol | {"refit": settings.refit},
        history=pd.DataFrame(chosen.history or {"epoch": []}),
        best_epoch=chosen.best_epoch,
        params=ranker.params,
        recommender=Recommender(ranker, Memory.of(data.log, tested_on), settings.exclude_seen),
        seconds=time.perf_counter() - started,
    )
    if folder is not None:
        run_folder.write(folder, settings, result)
    return result
