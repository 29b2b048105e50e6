"""`evaluate`: a saved model, scored on events that came after its own."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from os import PathLike
from typing import Literal

import numpy as np

from hgrec_jax.data.baskets import basket_starts, history_rule, shuffled_in_baskets
from hgrec_jax.data.ids import NONE, find_in_either_spelling
from hgrec_jax.data.interactions import NO_EVENTS, Interactions, concatenate
from hgrec_jax.data.sessions import sessions
from hgrec_jax.data.timestamps import duration, iso
from hgrec_jax.errors import HgrecError
from hgrec_jax.evaluation.evaluator import OVERLAP, Evaluator, Scores
from hgrec_jax.evaluation.metrics import check_metrics
from hgrec_jax.evaluation.page_tasks import page_split, recall_by_item
from hgrec_jax.evaluation.replay import LIVE, replayed
from hgrec_jax.evaluation.report import Report, baseline_scores, report_fields
from hgrec_jax.fields import check_value
from hgrec_jax.jobs.defaults import baselines_for
from hgrec_jax.jobs.preparation import Preparation
from hgrec_jax.ranking.known_events import KnownEvents
from hgrec_jax.reading.logs import read_later
from hgrec_jax.reading.opening import Table
from hgrec_jax.serving.recommender import Recommender, load
from hgrec_jax.splits.methods import TEST, TRAIN, PartialSplit, Split
from hgrec_jax.splits.protocol import Metric, Metrics, Protocol

logger = logging.getLogger("hgrec_jax")

Task = Literal["lists", "alternatives", "complements"]
_PAGE_METRICS = ("hit@10", "recall@10", recall_by_item, "coverage@10")


def evaluate(
    model: Recommender | str | PathLike[str],
    events: Interactions | Table,
    *,
    metrics: Sequence[Metric] | None = None,
    each_event: bool = False,
    exclude_seen: bool | None = None,
    every: str | timedelta | None = None,
    task: Task = "lists",
) -> Report:
    """Score the lists that a model gives today on later events, beside baselines built from its own events.

    Args:
        model: a saved model's folder, or a recommender.
        events: a log, or a file or frame, which is read as the model's own log was.
        each_event: every later event is a query, with the events before its basket as history. That
            always holds for sessions. Otherwise each user is asked once, as `recommend` would be.
        exclude_seen: whether lists leave out the items of a history. The default is the training run's.
        every: a length of time, such as "1h". Each such period is scored, and then its events are taken in.
        task: "alternatives" scores `similar_items`, and "complements" scores `bought_with`.
    """
    check_value("task", task, Task)
    if task != "lists" and (every is not None or each_event or exclude_seen is not None):
        raise HgrecError(
            f"every, each_event and exclude_seen are for users' lists; leave them out for {task}"
        )
    if metrics is None:
        metrics = Protocol.metrics if task == "lists" else _PAGE_METRICS
    period = None if every is None else duration(every)
    check_value("metrics", metrics, Metrics)
    check_value("each_event", each_event, bool)
    check_value("exclude_seen", exclude_seen, bool | None)
    check_metrics(metrics)
    recommender = model if isinstance(model, Recommender) else load(model)
    known, end = recommender._events, recommender._live.end
    past, later = recommender._live.as_log(), read_later(events, known.read_as)
    if period is not None and (end is None or later.times is None):
        raise HgrecError("every needs times, in the model's log and in these events; name their time columns")
    if len(later) == 0 and later.disliked is None:
        raise HgrecError(NO_EVENTS)
    if len(later) == 0:
        raise HgrecError("every one of these events is a dislike, so there is no target; give more of them")
    if past.anonymous and not later.anonymous:
        later = sessions(later, Preparation.of(known.read_as).session_gap)
    if (is_old := _overlapping(past, end, later)).all():
        raise HgrecError(
            "these events are no later than the model's own, so they cannot say how it predicts the future; "
            "give the events that came after its log"
        )
    if overlapping := int(is_old.sum()):
        logger.warning("%s of the %s events %s", f"{overlapping:,}", f"{len(later):,}", OVERLAP)
        later = later.select(~is_old)

    name = recommender._scorer.name if task == "lists" else task
    if task != "lists":
        test, own, baselines = _of_a_page(recommender, later, task, metrics)
    else:
        protocol = Protocol(
            data=_joined(past, end, later, each_event or later.anonymous),
            exclude_seen=recommender._exclude_seen if exclude_seen is None else exclude_seen,
        )
        if period is None and recommender._live.is_empty:
            test, own, baselines = _as_trained(recommender, protocol, metrics)
        else:
            test, own, baselines = _live(recommender, protocol, period, metrics)
    fields = report_fields(name, own, baselines)
    if task != "lists":
        fields["overview"] = None
    return Report(**fields, protocol=test.facts | {"overlapping_events": overlapping})


_Scored = tuple[Evaluator, Scores, dict[str, Scores]]  # the last are the baselines


def _as_trained(recommender: Recommender, protocol: Protocol, metrics: Sequence[Metric]) -> _Scored:
    scorer, past = recommender._scorer, recommender._events.as_log()
    test = _evaluator(protocol, recommender._events)
    baselines = baseline_scores(baselines_for(scorer.name, past), past, test, metrics, scorer.devices)
    return test, test.scores(scorer, metrics), baselines


def _live(
    recommender: Recommender, protocol: Protocol, period: int | None, metrics: Sequence[Metric]
) -> _Scored:
    """Periods start at multiples of their length, as hours do. With none, all later events are one."""
    split = protocol.data
    if period is None:
        split = replace(split, periods=np.zeros(len(split.log), int))
    else:
        rule = f"{split.rule}; taken in every {timedelta(microseconds=period)}, once they are scored"
        split = replace(split, periods=split.log.require_times("every") // period, rule=rule)
    # Any later item can be listed, and its popularity is that which the model was trained with.
    known = recommender._events.as_known_to_model().with_catalogue(split.log.catalogue)
    test = Evaluator(replace(protocol, data=split), TEST, known)
    scores = replayed(recommender._scorer, recommender._live, split, test, metrics)
    return test, scores.pop(LIVE), scores


def _of_a_page(
    recommender: Recommender, later: Interactions, task: Task, metrics: Sequence[Metric]
) -> _Scored:
    past, pages = recommender._events.as_log(), recommender._pages
    test = Evaluator(Protocol(data=page_split(past, later, task == "complements")), TEST, past)
    rules = {"popularity": pages.complements.popular, "raw counts": replace(pages.complements, lift_power=0)}
    baselines = {name: test.scores(scorer, metrics) for name, scorer in rules.items()}
    return test, test.scores(getattr(pages, task), metrics), baselines


def _joined(past: Interactions, end: int | None, later: Interactions, each_event: bool) -> Split:
    """The later events, with the columns that the model's own have, as the test part of one log."""
    later = shuffled_in_baskets(later)
    times = later.times if later.times is not None or end is None else np.full(len(later), end + 1)
    weights = np.ones(len(later), np.float32) if later.weights is None else later.weights
    later = replace(
        later,
        baskets=np.cumsum(basket_starts(later)),
        times=None if end is None else times,
        weights=None if past.weights is None else weights,
    )
    # A later session is a new one, even under an id that the model holds.
    past = past.take(slice(0)) if later.anonymous else past
    if not later.anonymous and (find_in_either_spelling(past.user_ids, later.user_ids) == NONE).all():
        raise _nothing_known("user", later.user_ids, past.user_ids)
    if (find_in_either_spelling(past.item_ids, later.item_ids) == NONE).all():
        raise _nothing_known("item", later.item_ids, past.item_ids)
    log, rows = concatenate([replace(past, baskets=np.arange(len(past)), anonymous=later.anonymous), later])
    rule = "later events" + ("" if end is None else f"; the model's own end at {iso(end)}")
    rule += f"; every event is a query; {history_rule(later)}" if each_event else ""
    parts = np.where(rows < len(past), TRAIN, TEST)
    return PartialSplit(log=log, parts=parts, rule=rule, each_event=each_event, whole_baskets=each_event)


def _nothing_known(kind: str, ids: np.ndarray, known: np.ndarray) -> HgrecError:
    return HgrecError(
        f"the model knows no {kind} of these events: their first is {ids[0]!r}, and its own look like "
        f"{known[0]!r}; check the {kind} column ({kind}= or --{kind})"
    )


def _evaluator(protocol: Protocol, known: KnownEvents) -> Evaluator:
    """A list for each user is asked for when the model's own log ends, as `recommend` would ask."""
    test = Evaluator(protocol, TEST, known.as_known_to_model())
    if known.end is not None and not protocol.data.each_event:
        at = np.full(len(test.held.histories), known.end + 1)
        test.held = replace(test.held, histories=replace(test.held.histories, at=at))
    return test


def _overlapping(past: Interactions, end: int | None, later: Interactions) -> np.ndarray:
    """A flag for each event from before the model's last, and for each that it may hold."""
    users = find_in_either_spelling(past.user_ids, later.user_ids)[later.users]
    items = find_in_either_spelling(past.item_ids, later.item_ids)[later.items]
    pairs = np.where((users != NONE) & (items != NONE), users.astype(np.int64) * past.n_items + items, NONE)
    if end is None or later.times is None:
        # Sessions are often numbered anew in each file.
        return np.isin(pairs, past.pair_numbers()) & (not past.anonymous)
    # Where times are whole days, the model's last day may go on in these events.
    return (later.times < end) | (
        (later.times == end) & np.isin(pairs, past.pair_numbers()[past.times == end])
    )
