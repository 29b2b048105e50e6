"""What a blend's ranker knows beside its members' scores: each item's trend, and the query's own past."""

from dataclasses import dataclass, replace

import numpy as np

from hgrec_jax.data.histories import Histories
from hgrec_jax.data.ids import NONE
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.item_sets import Cells
from hgrec_jax.data.periods import closed, equal_count, period_of
from hgrec_jax.graphs.trends import (
    ITEM_HALF_LIVES,
    PAIR_HALF_LIVES,
    faded,
    faded_counts,
    in_parts,
    repeat_rates,
    sampled_times,
)

# The groups of signals in their order. The first has one for each column of `Signals.of_items`.
OF_ITEMS = "recent popularity"
OF_HISTORIES = {"repeats": 3, "history length": 1, "repeats in time": 7, "activity": 5}

_MOST_NUMBERS, _LEAST_PERIODS, _MOST_PERIODS = 2**20, 4, 64
_TRENDING, _TRENDING_HALF_LIVES = 40, slice(1, 4)
_MOST_EVENING_OUT = 4
_NEVER = 16  # the age, in paces, of an item that is not in a history
_HALF_LIVES_IN_VISITS = (1, 5)


@dataclass(frozen=True, kw_only=True, eq=False)
class Signals:
    """A query reads row `p` of the two tables, where `p` of the `starts` are no later than its time.

    Attributes:
        starts: empty where all queries come after the log. Otherwise each row holds only the earlier periods.
        of_items: `[periods, items, signals]`. They are all 0 for an item with no events.
        trending: `[periods, n]` the items that are candidates for every query, padded with NONE.
        pace: the unit of time, in microseconds.
        history: how many of a query's latest events are read.
    """

    starts: np.ndarray
    of_items: np.ndarray
    trending: np.ndarray
    pace: float
    history: int

    @classmethod
    def of(cls, train: Interactions, pace: float, history: int, by_period: bool) -> "Signals":
        rates = repeat_rates(train.item_counts(), train.matrix().sum(axis=0))
        starts = np.zeros(0, np.int64)
        if train.times is None:
            counts = train.popularity()[None]
            columns, heat = [np.log1p(counts)], counts
        else:
            moments = train.times.max(keepdims=True) + 1
            if by_period:
                count = int(np.clip(_MOST_NUMBERS // train.n_items, _LEAST_PERIODS, _MOST_PERIODS))
                starts = closed(train.times, equal_count(train.times, count))
                moments = np.append(train.times.min(), starts)
            columns, heat = _trends(train, pace, moments)
        of_items = np.stack([*columns, rates * (columns[0] > 0)], axis=-1, dtype=np.float32)
        best = np.array([np.argsort(-row, kind="stable")[:_TRENDING] for row in heat], np.int32)
        trending = np.where(np.take_along_axis(heat, best, axis=1) > 0, best, np.int32(NONE))
        return cls(starts=starts, of_items=of_items, trending=trending, pace=pace, history=history)

    def of_another(self, train: Interactions) -> "Signals":
        """In the same units, so that one ranker reads both."""
        return self.of(train, self.pace, self.history, by_period=len(self.starts) > 0)

    def among(self, n_items: int, numbers: np.ndarray) -> "Signals":
        """In a larger catalogue, where its own items have these `numbers`."""
        of_items = np.zeros((len(self.of_items), n_items, self.of_items.shape[2]), np.float32)
        of_items[:, numbers] = self.of_items
        return replace(self, of_items=of_items, trending=np.append(numbers, NONE)[self.trending])

    @property
    def sizes(self) -> dict[str, int]:
        return {OF_ITEMS: self.of_items.shape[2]} | OF_HISTORIES

    def is_whole(self, n_items: int) -> bool:
        return bool(
            self.of_items.ndim == 3
            and self.of_items.shape[:2] == (len(self.starts) + 1, n_items)
            and np.isfinite(self.of_items).all()
            and len(self.trending) == len(self.of_items)
            and self.trending.max() < n_items
            and self.pace > 0
        )

    def periods(self, histories: Histories) -> np.ndarray:
        if histories.at is None:
            return np.full(len(histories), len(self.starts))
        return period_of(histories.at, self.starts)

    def at(self, cells: Cells, histories: Histories) -> np.ndarray:
        """`[signals, cells]`, for the candidates of these queries."""
        periods, (rows, items) = self.periods(histories), cells.rows_and_columns
        events = _Events.of(histories, self.history, self.pace)
        of_pairs = _of_pairs(events, cells)
        of_users = _of_users(events, len(histories), self.of_items[periods[events.rows], events.items, 0])
        of_items = self.of_items.reshape(-1, self.of_items.shape[2])
        of_items = of_items.take(periods[rows].astype(np.int64) * cells.shape[1] + items, axis=0)
        of_users = of_users.take(rows, axis=1)
        return np.vstack([of_items.T, of_pairs[:3], of_users[:1], of_pairs[3:], of_users[1:]])


def _trends(train: Interactions, pace: float, moments: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """The signals of each item at each moment, and the largest share that it has of the recent events."""
    half_lives = pace * np.array(ITEM_HALF_LIVES)
    *recent, overall = faded_counts(train, [*half_lives, np.inf], moments)
    totals = np.sum(recent, axis=2, keepdims=True).clip(1e-9)
    heat = np.max(np.divide(recent[_TRENDING_HALF_LIVES], totals[_TRENDING_HALF_LIVES]), axis=0)

    # Counts are scaled as if the log were as busy as usual, since a ranker must hold by day and night.
    first_quarter, last_quarter = np.quantile(sampled_times(train), [0.25, 0.75])
    a_microsecond = overall[-1].sum() / 2 / max(1, last_quarter - first_quarter)
    usual = np.minimum(a_microsecond * half_lives / np.log(2), overall[-1].sum())
    factors = (usual[:, None, None] / totals).clip(1 / _MOST_EVENING_OUT, _MOST_EVENING_OUT)
    evened = [own * factor for own, factor in zip(recent, factors.astype(np.float32), strict=True)]
    ages = [100 * own for own in _ages(train, pace, moments)]
    return [np.log1p(column) for column in (overall, *evened, *ages)], heat


def _ages(train: Interactions, pace: float, moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`[moments, items]`: the age of each item's first event and the mean age of its events, in paces."""
    shape = len(moments), train.n_items
    first, sums, counts = np.full(train.n_items, np.inf), np.zeros(shape), np.zeros(shape)
    for part in in_parts(train):
        times = part.require_times("a trend")
        cells = period_of(times, moments).astype(np.int64) * train.n_items + part.items
        in_paces = (times - moments[-1]) / pace
        np.minimum.at(first, part.items, in_paces)
        np.add.at(sums.reshape(-1), cells, in_paces)
        np.add.at(counts.reshape(-1), cells, 1.0)
    now, counts = ((moments - moments[-1]) / pace)[:, None], counts.cumsum(axis=0)
    mean_ages = (now * counts - sums.cumsum(axis=0)) / counts.clip(1)
    return (now - first).clip(0), mean_ages.clip(0)


@dataclass(frozen=True)
class _Events:
    """Those of some histories. A visit is a history's events of one time.

    Attributes:
        steps, visits: how many events, and how many visits, came after each.
        ages: in paces.
    """

    rows: np.ndarray
    items: np.ndarray
    steps: np.ndarray
    visits: np.ndarray
    ages: np.ndarray

    @classmethod
    def of(cls, histories: Histories, length: int, pace: float) -> "_Events":
        rows, events, steps = histories.latest(length)
        if histories.times is None or histories.at is None:
            return cls(rows, histories.items[events], steps, steps, np.zeros(len(rows)))
        times = histories.times[events]
        numbers = np.cumsum(np.diff(times, prepend=times[:1]) != 0)
        visits = numbers[np.arange(len(rows)) + steps] - numbers
        return cls(rows, histories.items[events], steps, visits, (histories.at[rows] - times).clip(0) / pace)


def _of_pairs(events: _Events, cells: Cells) -> np.ndarray:
    """Whether, how often and how lately each candidate is in its query's history. All are 0 if it is not."""
    signals = np.zeros((OF_HISTORIES["repeats"] + OF_HISTORIES["repeats in time"], len(cells)), np.float32)
    places, is_found = cells.find(events.rows, events.items)
    if not is_found.any():
        return signals
    order = np.flatnonzero(is_found)[np.argsort(places[is_found], kind="stable")]
    places, steps, visits, ages = places[order], events.steps[order], events.visits[order], events.ages[order]
    firsts = np.flatnonzero(np.diff(places, prepend=NONE))
    counts = np.diff(firsts, append=len(places))
    lasts = firsts + counts - 1
    left = [faded(ages, half_life) for half_life in PAIR_HALF_LIVES]
    left += [faded(visits, half_life) for half_life in _HALF_LIVES_IN_VISITS]
    signals[:, places[firsts]] = [
        np.ones(len(firsts)),
        np.log1p(counts),
        1 / (1 + steps[lasts]),
        np.log(_NEVER / (ages[lasts] + 0.02)),
        np.log1p(50 * ages[firsts]),
        *np.log1p(10 * np.add.reduceat(left, firsts, axis=1)),
    ]
    return signals


def _of_users(events: _Events, n_queries: int, popularity: np.ndarray) -> np.ndarray:
    """A history's length, and then its visits, its recent events, its ages and its items' popularity."""
    lengths = np.bincount(events.rows, minlength=n_queries)
    lasts = np.cumsum(lengths)[lengths > 0] - 1
    firsts = lasts - lengths[lengths > 0] + 1
    of_ends = np.zeros((3, n_queries))
    of_ends[:, lengths > 0] = events.visits[firsts], 100 * events.ages[firsts], 100 * events.ages[lasts]
    recent = np.bincount(events.rows, faded(events.ages, 1), n_queries)
    mean_popularity = np.bincount(events.rows, popularity, n_queries) / lengths.clip(1)
    return np.vstack([np.log1p([lengths, recent, *of_ends]), mean_popularity], dtype=np.float32)
