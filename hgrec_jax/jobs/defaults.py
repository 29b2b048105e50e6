"""What `hgrec train` chooses for a log: the tuned model, its config, and the baselines beside it."""

import logging
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from hgrec_jax import models
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.sessions import sessions
from hgrec_jax.errors import HgrecError, unknown_name
from hgrec_jax.evaluation.overview import OWN_MOST_BOUGHT, RECENT_POPULARITY
from hgrec_jax.models.contract import Model
from hgrec_jax.models.stock import StockModel
from hgrec_jax.splits.default import default_split, is_by_time
from hgrec_jax.splits.digests import data_digest
from hgrec_jax.splits.methods import Split
from hgrec_jax.storage import migrations
from hgrec_jax.storage.archive import read_archive
from hgrec_jax.storage.saved_model import MODEL_FILE
from hgrec_jax.training.earlier_model import EarlierModel
from hgrec_jax.training.result import Result
from hgrec_jax.training.run_folder import CHECKPOINT

logger = logging.getLogger("hgrec_jax")

MODELS = {name.lower(): getattr(models, name) for name in models.__all__}
_PAPERS = {
    name: kind for name, kind in MODELS.items() if hasattr(kind, "paper") and kind not in models.FOR_AUTO
}
_BY_NAME = {name: kind.tuned for name, kind in MODELS.items()}
_BY_NAME |= {f"{name}-paper": kind.paper for name, kind in _PAPERS.items()}
MODEL_NAMES = ["auto", *sorted(_BY_NAME)]
MANY_REPEATS = 0.2  # of the targets
_FLAGS_OF_RULES = {OWN_MOST_BOUGHT: "repeat", RECENT_POPULARITY: "auto"}


def named_model(name: str) -> StockModel | None:
    """`tuned()` of the model, or `paper()` if the name ends so. None for "auto"."""
    plain = re.sub(r"[\W_]", "", name.lower())
    if plain == "auto":
        return None
    for known, make in _BY_NAME.items():
        if known.replace("-", "") == plain:
            return make()
    raise unknown_name("model", name, MODEL_NAMES)


def as_sessions(log: Interactions, gap: str | None, method: str | None = None) -> Interactions:
    """The log as anonymous sessions, if an idle `gap` or the split's `method` asks for them."""
    return sessions(log, gap) if gap is not None or method == "sessions" else log


def config_for(
    log: Interactions,
    model: StockModel | None,
    folder: Path,
    *,
    method: str | None,
    init_from: Path | None,
    refit: bool | None,
    **split_options: Any,
) -> dict[str, Any]:
    """No model means auto."""
    if model is None:
        if init_from is not None:
            raise HgrecError("--init-from needs a --model; to repeat what auto chose before, use --reuse")
        return {
            "data": default_split(log, method, **split_options),
            "refit": False if refit is False else "all",
        }
    if (
        init_from is not None
        and init_from.resolve() == folder.resolve()
        and not (folder / MODEL_FILE).exists()
    ):
        logger.warning("%s has no model to start from yet, so this run starts from scratch", folder)
        init_from = None
    after = None if init_from is None else EarlierModel(init_from, model).events.end
    data = default_split(log, method, after=after, **split_options)
    # A model that has not seen the latest period would be out of date on its first day.
    refit_by_default = is_by_time(data)
    unfinished = None if split_options else _unfinished_split(log, method, after, folder)
    if unfinished is not None:
        data, refit_by_default = unfinished
    refit = refit_by_default if refit is None else refit
    return {
        "data": data,
        "model": _for_log(model, log),
        "baselines": baselines_for(type(model).__name__, log),
        "init_from": init_from,
        "refit": "all" if refit else False,
    }


def _unfinished_split(
    log: Interactions, method: str | None, after: int | None, folder: Path
) -> tuple[Split, bool] | None:
    """The split that an earlier release chose for the folder's unfinished run, and whether it refits."""
    with suppress(HgrecError, KeyError):
        key = read_archive(folder / CHECKPOINT)["key"]
        for data in () if key["release"] else migrations.earlier_splits(log, method, after):
            if data_digest(data) == key["settings"]["data"]:
                return data, key["settings"]["refit"] == "all"
    return None


def baselines_for(model_name: str, log: Interactions) -> dict[str, Model]:
    return {} if model_name == "ItemKNN" else {"item-kNN": _for_log(models.ItemKNN.tuned(), log)}


def _for_log(model: StockModel, log: Interactions) -> Model:
    return model if log.has_order else model.clone(**model.untimed_fields)


def warn_if_beaten(result: Result) -> None:
    if not result.protocol["exclude_seen"] and result.protocol["split"].startswith("random pairs"):
        logger.warning(
            "a random split keeps all events of a user and an item in one part, so it cannot score repeats; "
            "name the log's --time, --basket or --order column"
        )
        return
    metric = "ndcg@10" if "ndcg@10" in result.metrics else next(iter(result.metrics))
    for name, scores in result.baselines.items():
        if scores[metric] > result.metrics[metric]:
            logger.warning(
                "%s loses to %s on this log (%s %.4f against %.4f); try --model %s",
                *(result.model_name, name, metric, result.metrics[metric], scores[metric]),
                _FLAGS_OF_RULES.get(name, name.lower().replace("-", "")),
            )
    repeats, targets = result.protocol["seen_targets"], result.protocol["targets"]
    if result.protocol["exclude_seen"] and repeats > MANY_REPEATS * targets:
        logger.warning(
            "%.0f%% of the test events are repeats, which lists leave out; try --model repeat, "
            "or allow them with --keep-seen",
            100 * repeats / targets,
        )
