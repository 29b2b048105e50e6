"""`train_and_eval` and `blend`: from a config to a result."""

import time
from collections.abc import Mapping
from typing import Any

from hgrec_jax.blends.config import BlendSettings, resolve_run
from hgrec_jax.blends.fitting import fit_blend
from hgrec_jax.files import as_path
from hgrec_jax.training.finished import has_other_metrics
from hgrec_jax.training.result import Result
from hgrec_jax.training.run import Job, Workdir, fit_model, rescored, run


def train_and_eval(config: Mapping[str, Any], workdir: Workdir = None, *, restart: bool = False) -> Result:
    """Train a model, choose its epoch on validation, and score the test part once.

    After Ctrl-C, the `KeyboardInterrupt` has the best model so far as its `recommender`.

    Args:
        config: `data` and `model`, or a blend's `members`, and any other key of docs/config.md.
        workdir: where to leave the run's record and its saved model. An unfinished run there is resumed.
            A finished one whose config differs only in `metrics` is scored again, and nothing is trained.
        restart: start again if that run had other data or another config, where that would be an error.
    """
    return run_config(Job(config, workdir, restart, time.perf_counter(), repeats=True))


def blend(
    members: Mapping[str, Mapping[str, Any]], workdir: Workdir = None, *, restart: bool = False, **config: Any
) -> Result:
    """Train the configs, fit a ranker on their validation lists, refit them, and score the test part once.

    It is `train_and_eval` of `{"members": members, **config}`. See docs/blending.md.
    """
    return train_and_eval({"members": members, **config}, workdir, restart=restart)


def run_config(job: Job) -> Result:
    settings = resolve_run(job.config)
    if job.repeats and job.workdir is not None and has_other_metrics(as_path(job.workdir), settings):
        result = rescored(settings, as_path(job.workdir))
        if result is not None:
            return result
    return run(fit_blend if isinstance(settings, BlendSettings) else fit_model, settings, job)
