"""`auto`: the best lists that can be made of a log in a given time."""

import logging
import time
from functools import partial
from os import PathLike
from typing import Any, NamedTuple, cast

import jax

from hgrec_jax.blends.config import BLEND_KEYS, resolve_blend
from hgrec_jax.blends.timed import Plan, candidates_for, fit_in_time
from hgrec_jax.data.baskets import are_carts
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.errors import HgrecError
from hgrec_jax.fields import Positive, check_value
from hgrec_jax.files import as_path
from hgrec_jax.jobs.defaults import MANY_REPEATS, as_sessions, baselines_for
from hgrec_jax.jobs.inspection import check_for_lists
from hgrec_jax.jobs.preparation import Preparation, prepared
from hgrec_jax.models import Popularity
from hgrec_jax.models.stock import Candidate, StockModel, Turn
from hgrec_jax.ranking.blend import BlendScorer
from hgrec_jax.ranking.known_events import KnownEvents
from hgrec_jax.reading.opening import Table
from hgrec_jax.splits.default import default_split
from hgrec_jax.splits.holdout import holdout
from hgrec_jax.splits.methods import VALIDATION, Split
from hgrec_jax.storage.saved_model import MODEL_FILE, model_file, read_model
from hgrec_jax.training.config import KEYS
from hgrec_jax.training.result import Result
from hgrec_jax.training.run import Job, Workdir, run

logger = logging.getLogger("hgrec_jax")

MINUTES = 10


class ReusedModel(NamedTuple):
    members: dict[str, StockModel]
    exclude_seen: bool
    events: KnownEvents


def auto(
    log: Interactions | Table | Split,
    minutes: float = MINUTES,
    workdir: Workdir = None,
    *,
    reuse: str | PathLike[str] | None = None,
    restart: bool = False,
    **config: Any,
) -> Result:
    """Try the models that suit a log, blend those that help, and score the test part once.

    Args:
        log: a log, a file or frame with the usual column names, or a split. A log is split as by
            `hgrec train`, and the recommender is trained on all of it after the test.
            Ratings in the lower part of their scale are dislikes, except in a split.
        reuse: a saved model, whose members and their fields are taken with no search. The log is read as
            that model's was.
        workdir, restart: as for `train_and_eval`.
        config: any key of a blend's config, such as `metrics`, `select` or `exclude_seen`.
    """
    started = time.perf_counter()
    check_value("minutes", minutes, Positive)
    if "data" in config:
        raise HgrecError("auto takes its log or split as the first argument; leave data out")
    reused = reused_model(reuse, workdir)
    if not isinstance(log, Split):
        log = prepared(log, {}, Preparation(), None if reused is None else reused.events).log
        check_for_lists(log)
        log = as_sessions(log, Preparation.of(log.read_as).session_gap)
        log, config = default_split(log), {"refit": "all"} | config
    return run_auto(Job({"data": log} | config, workdir, restart, started), minutes, reused)


def run_auto(job: Job, minutes: float, reused: ReusedModel | None) -> Result:
    """`auto` on a blend's config with no members."""
    if jax.process_count() > 1:
        raise HgrecError("auto decides by the clock, so it runs in one process; name a --model to use --join")
    config = dict(job.config)
    if of_a_model := sorted(config.keys() & {"members", *KEYS} - set(BLEND_KEYS)):
        raise HgrecError(
            f"{of_a_model[0]} belongs to one model, and auto chooses its own; leave it out, or name a --model"
        )
    data: Split = config["data"]
    choice = reused
    if reused is not None and all(isinstance(own, Popularity) for own in reused.members.values()):
        logger.warning(
            "the reused model is Popularity alone, which is no choice to keep, so this run makes one"
        )
        choice = None
    exclude_seen = not _wants_repeats(data) if choice is None else choice.exclude_seen
    defaults = {"exclude_seen": exclude_seen, "baselines": baselines_for("Blend", data.log)}
    # The other members are resolved as they are tried.
    settings = resolve_blend(
        {**defaults, **data.protocol} | config | {"members": {"popularity": {"model": Popularity()}}}
    )
    candidates = candidates_for(data.train, settings.exclude_seen)
    if choice is not None:
        turns = {name: own.turn for name, own in candidates.items()}
        candidates = {
            name: Candidate(own, turns.get(name, Turn.TRAINED)) for name, own in choice.members.items()
        }
    plan = Plan(candidates, may_drop=choice is None, started=job.started, seconds=60 * minutes)
    return run(partial(fit_in_time, plan), settings, job)


def _wants_repeats(data: Split) -> bool:
    if data.log.anonymous:
        return not are_carts(data.log)
    held = holdout(data, VALIDATION, data.train)
    return bool(held.n_repeats.sum() > MANY_REPEATS * held.n_targets.sum())


def reused_model(reuse: str | PathLike[str] | None, workdir: Workdir) -> ReusedModel | None:
    if reuse is None:
        return None
    is_own = workdir is not None and as_path(reuse).resolve() == as_path(workdir).resolve()
    if is_own and not (as_path(reuse) / MODEL_FILE).exists():
        logger.warning("%s has no choice to reuse yet, so this run makes one", reuse)
        return None
    scorer, events, _, exclude_seen = read_model(model_file(reuse), None)
    members = scorer.members if isinstance(scorer, BlendScorer) else {scorer.name.lower(): scorer}
    return ReusedModel(
        {name: cast(StockModel, own.model) for name, own in members.items()}, exclude_seen, events
    )
