"""What `hgrec train` chooses for a log: the split, the tuned model, and the baselines beside it."""

import logging
import re
from pathlib import Path
from typing import Any

import numpy as np

from hgrec_jax import models
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.sessions import sessions
from hgrec_jax.data.timestamps import iso
from hgrec_jax.errors import unknown_name
from hgrec_jax.models.contract import Model
from hgrec_jax.protocols.splits import Split, split
from hgrec_jax.storage.saved_model import MODEL_FILE
from hgrec_jax.training.earlier_model import EarlierModel
from hgrec_jax.training.result import Result

logger = logging.getLogger("hgrec_jax")

MODELS = {name.lower(): getattr(models, name) for name in models.__all__}
SPLITS = ("leave_last_out", "time", "random", "sessions")
# Enough to choose an epoch and to compare models. More would only slow each validation.
_HELD_OUT_USERS, _HELD_OUT_EVENTS = 10_000, 30_000
_LEAST_NEW_USERS = 100


def tuned_model(name: str) -> Model:
    plain = re.sub(r"[\W_]", "", name.lower())
    plain = "matrixfactorization" if plain in ("mf", "bpr", "bprmf") else plain
    if plain not in MODELS:
        raise unknown_name("model", name, MODELS)
    return MODELS[plain].tuned()


def default_split(
    log: Interactions, method: str | None = None, gap: str | None = None, after: int | None = None
) -> Split:
    """No event is dropped.

    Args:
        gap: cut users' events into anonymous sessions at idle times longer than this.
        after: hold out only later events where enough users have them, as a warm start has seen the rest.
    """
    if gap is not None or method == "sessions":
        log = sessions(log, gap)
    lasts = log.offsets[1:][np.diff(log.offsets) >= 3] - 1
    if method is None and log.times is not None and log.anonymous:
        method = "sessions"
    elif method is None:
        method = "leave_last_out" if log.times is not None and len(lasts) else "random"
    if method != "leave_last_out":
        share = float(f"{min(0.1, _HELD_OUT_EVENTS / len(log)):.2g}")
        return split(log, method, validation=share, test=share)
    if (
        after is not None
        and log.times is not None
        and (log.times[lasts - 1] > after).sum() >= _LEAST_NEW_USERS
    ):
        return split(log, method, max_users=_HELD_OUT_USERS, after=iso(after))
    return split(log, method, max_users=_HELD_OUT_USERS)


def config_for(
    log: Interactions,
    model: Model,
    folder: Path,
    *,
    method: str | None,
    gap: str | None,
    init_from: Path | None,
) -> dict[str, Any]:
    if (
        init_from is not None
        and init_from.resolve() == folder.resolve()
        and not (folder / MODEL_FILE).exists()
    ):
        logger.warning("%s has no model to start from yet, so this run starts from scratch", folder)
        init_from = None
    after = None if init_from is None else EarlierModel(init_from, model).events.end
    is_knn = isinstance(model, models.ItemKNN)
    baselines = {} if is_knn else {"item-kNN": _for_log(models.ItemKNN.tuned(), log)}
    data = default_split(log, method, gap, after)
    return {"data": data, "model": _for_log(model, log), "baselines": baselines, "init_from": init_from}


def _for_log(model: Model, log: Interactions) -> Model:
    return model.clone(**model.untimed_fields) if log.times is None else model


def warn_if_beaten(result: Result) -> None:
    metric = "ndcg@10" if "ndcg@10" in result.metrics else next(iter(result.metrics))
    for name, scores in result.baselines.items():
        if scores[metric] > result.metrics[metric]:
            logger.warning(
                "%s loses to %s on this log (%s %.4f against %.4f); try --model %s",
                *(result.model_name, name, metric, result.metrics[metric], scores[metric]),
                name.lower().replace("-", ""),
            )
    repeats, targets = result.protocol["seen_targets"], result.protocol["targets"]
    if result.protocol["exclude_seen"] and repeats > 0.2 * targets:
        logger.warning(
            "%.0f%% of the test events are repeats, which lists leave out; allow them with --keep-seen",
            100 * repeats / targets,
        )
