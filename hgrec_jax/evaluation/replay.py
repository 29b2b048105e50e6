"""Later events, period by period: each period's lists are made before its events are taken in."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from hgrec_jax.data.histories import Histories
from hgrec_jax.data.ids import NONE, find_ids
from hgrec_jax.data.raw_events import RawEvents
from hgrec_jax.evaluation.evaluator import Evaluator, Scores, list_length
from hgrec_jax.evaluation.overview import RECENT_POPULARITY
from hgrec_jax.ranking.live_events import LiveEvents
from hgrec_jax.ranking.live_scorer import live_scorer
from hgrec_jax.ranking.live_trend import LiveTrend
from hgrec_jax.ranking.rank import Lists, Ranking, rank
from hgrec_jax.ranking.records import records_of
from hgrec_jax.ranking.scorers import PopularItems, Scorer
from hgrec_jax.splits.methods import TEST, Split
from hgrec_jax.splits.protocol import Metric

LIVE, FROZEN = "live", "frozen"


def replayed(
    model: Scorer, events: LiveEvents, split: Split, test: Evaluator, metrics: Sequence[Metric]
) -> dict[str, Scores]:
    """The scores of the live model, of the same one with no newer events, and of the live trend alone.

    Args:
        split: its test part has the later events, with their periods.
        test: its evaluator, in the numbering of that whole log.
    """
    live, frozen = events.copy(), LiveEvents(events.known, model.popularity)
    trend = LiveTrend.of(model.popularity, events.known.end or 0, events.known.half_life or np.inf)
    trend = _counted(trend, live, events.all()[0])
    item_ids, facts = test.known.item_ids, test.held.facts
    k = min(list_length(metrics), len(item_ids))
    lists = {name: Lists.empty(len(facts["user"]), k) for name in (LIVE, FROZEN, RECENT_POPULARITY)}
    for period, arrivals in _periods(split):
        rows = np.flatnonzero(facts["period"] == period)
        sides = {
            LIVE: (live, live_scorer(model, live, follows_trends=True)),
            FROZEN: (frozen, model),
            RECENT_POPULARITY: (live, PopularItems(popularity=trend.counts)),
        }
        for name, (own, scorer) in sides.items() if len(rows) else ():
            users = facts["user"][rows]
            queries = _in_numbers_of(own, test, rows) if split.each_event else own.at_end(own.of_users(users))
            masks = own.disliked_masks(users) if test.exclude_seen else []
            found = rank(Ranking(scorer, queries, test.exclude_seen, masks), k)
            listed, places = np.unique(found.items, return_inverse=True)
            numbers = np.where(listed == NONE, NONE, find_ids(item_ids, own.item_ids[listed]))
            lists[name].items[rows, : found.items.shape[1]] = numbers[places]
            lists[name].scores[rows, : found.items.shape[1]] = found.scores
        arrivals = arrivals.take(live.are_new(arrivals))
        live.take_in(arrivals)
        trend = _counted(trend, live, arrivals)
    return {name: test.scores_of(own, metrics) for name, own in lists.items()}


def _periods(split: Split) -> Iterator[tuple[int, RawEvents]]:
    assert split.periods is not None
    later = np.flatnonzero(split.parts == TEST)
    later = later[np.argsort(split.periods[later], kind="stable")]
    periods, starts = np.unique(split.periods[later], return_index=True)
    likes = replace(split.log, disliked=None)
    for period, rows in zip(periods, np.split(later, starts[1:]), strict=True):
        yield period, RawEvents.of(likes.take(rows))


def _counted(trend: LiveTrend, live: LiveEvents, events: RawEvents) -> LiveTrend:
    records = records_of(events.times, live.item_numbers(events.items), events.weights)
    return trend.with_records(records, len(live.item_ids))


def _in_numbers_of(events: LiveEvents, test: Evaluator, rows: np.ndarray) -> Histories:
    """Where each event is a query, its own history is given with it, as in a request."""
    queries = test.held.histories.take(rows).packed()
    users = events.known.of_users(test.held.facts["user"][rows]).users
    items = events.item_numbers(test.known.item_ids[queries.items])
    return replace(queries, users=users, items=items).without_unknown_items()
