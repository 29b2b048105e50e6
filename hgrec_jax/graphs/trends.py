"""Counts that know the time: for a blend's ranker, for the models, and for the lists of unknown visitors.

Every half-life is a multiple of the log's pace, which says how fast its items come and go.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from typing import TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.periods import period_of

# In paces, for an item's events and for one user's events with one item.
ITEM_HALF_LIVES = (1 / 256, 1 / 64, 1 / 16, 1 / 4, 1.0, 4.0)
PAIR_HALF_LIVES = (1 / 4, 1.0, 3.0)
_MOST_HALVINGS = 40  # smaller numbers are slow to work with
_EVENTS_AT_ONCE, _SAMPLE = 2**20, 2**17
_LIFT_HALF_LIFE = 1 / 4  # where the log shows none
_SMOOTHING = 0.3  # events
# The trial of each half-life: so many periods of so many events, and lists of this length.
_TRIALS, _TRIAL_SHARE, _TRIAL_EVENTS, _TRIAL_ITEMS = 6, 0.05, 30_000, 20
_LEAST_EVENTS, _LEAST_EVENTS_LEFT, _AS_GOOD = 300, 40, 0.99

_Value = TypeVar("_Value")


def _once_for_a_log(function: Callable[[Interactions], _Value]) -> Callable[[Interactions], _Value]:
    known: WeakKeyDictionary[Interactions, _Value] = WeakKeyDictionary()

    @wraps(function)
    def remembered(log: Interactions) -> _Value:
        if log not in known:
            known[log] = function(log)
        return known[log]

    return remembered


def in_parts(log: Interactions) -> Iterator[Interactions]:
    for first in range(0, len(log), _EVENTS_AT_ONCE):
        yield log.take(slice(first, first + _EVENTS_AT_ONCE))


def sampled_times(log: Interactions) -> np.ndarray:
    return log.require_times("a trend")[:: max(1, len(log) // _SAMPLE)]


@_once_for_a_log
def pace_of(log: Interactions) -> float:
    """The median microseconds between an event and the mean time of its item's events.

    That is a few hours for news, and a quarter of the log's span where items last.
    """
    if log.times is None or len(log) == 0:
        return 1.0
    end, some = log.times.max(), slice(None, None, max(1, len(log) // _SAMPLE))
    mean_ages = sum(np.bincount(part.items, end - part.times, log.n_items) for part in in_parts(log))
    mean_ages /= log.item_counts().clip(1)
    ages = end - log.times[some]
    # Where most items have one event, the first would be 0.
    return float(max(np.median(abs(ages - mean_ages[log.items[some]])), np.median(ages) / 1000, 1))


def faded(ages: np.ndarray, half_life: float) -> np.ndarray:
    """What is left of an event at each age. Both are in one unit."""
    halvings = ages.astype(np.float32, copy=False) / np.float32(half_life)
    return np.exp2(-np.minimum(halvings, _MOST_HALVINGS))


def faded_events(log: Interactions, paces: float) -> np.ndarray:
    """What is left of each event at the log's end, with a half-life of so many `paces`."""
    if log.times is None:
        return np.ones(len(log), np.float32)
    return faded(log.times.max(initial=0) - log.times, paces * pace_of(log))


def faded_counts(log: Interactions, half_lives: Sequence[float], moments: np.ndarray) -> np.ndarray:
    """`[half-lives, moments, items]`: what is left at each moment of the weight of the events before it.

    The moments rise, and the last is after every event. All times are in microseconds.
    """
    counts = np.zeros((len(half_lives), len(moments), log.n_items), np.float32)
    for part in in_parts(log):
        times = part.require_times("a trend")
        periods = period_of(times, moments).astype(np.int64)
        cells, ages = periods * log.n_items + part.items, (moments[periods] - times).astype(np.float32)
        weights = np.float32(1) if part.weights is None else part.weights
        for own, half_life in zip(counts, half_lives, strict=True):
            np.add.at(own.reshape(-1), cells, weights * faded(ages, half_life))
    for own, half_life in zip(counts, half_lives, strict=True):
        for period, left in enumerate(faded(np.diff(moments), half_life)):
            own[period + 1] += left * own[period]
    return counts


def recent_counts(log: Interactions, paces: float) -> np.ndarray:
    """Each item's faded weight at the log's end."""
    if log.times is None or len(log) == 0:
        return log.popularity()
    return faded_counts(log, [paces * pace_of(log)], log.times.max(keepdims=True) + 1)[0, 0]


def repeat_rates(events: np.ndarray, users: np.ndarray) -> np.ndarray:
    """The log of each item's events a user, shrunk towards 0 where they are few."""
    return np.log((2 + events) / (2 + users))


def lift_of(log: Interactions) -> np.ndarray:
    """The log of how many recent events each item has, over how many its overall share would give it."""
    recent, overall = recent_counts(log, half_life_of(log) or _LIFT_HALF_LIFE), log.popularity()
    expected = overall * (recent.sum() / max(overall.sum(), 1e-9))
    return np.log((recent + _SMOOTHING) / (expected + _SMOOTHING))


@_once_for_a_log
def trending(log: Interactions) -> np.ndarray:
    """`recent_counts` at the half-life that suits the log. Items that have faded away go by all events."""
    overall, paces = log.popularity(), half_life_of(log)
    return (
        overall if paces is None else recent_counts(log, paces) + np.float32(1e-4) * overall / overall.max()
    )


@_once_for_a_log
def half_life_of(log: Interactions) -> float | None:
    """The shortest that foretold the log's last periods as well as any, or None if no fading did best."""
    if log.times is None or len(log) < _LEAST_EVENTS:
        return None
    share = min(_TRIAL_SHARE, _TRIAL_EVENTS / len(log))
    cuts = np.quantile(sampled_times(log), 1 - share * np.arange(_TRIALS, 0, -1), method="lower")
    half_lives = [*(pace_of(log) * np.array(ITEM_HALF_LIVES)), np.inf]
    counts = faded_counts(log, half_lives, np.append(cuts, log.times.max() + 1))
    overall, next_events = counts[-1, -1], np.diff(counts[-1], axis=0)

    scores = np.array([sum(map(_list_score, own[:-1], next_events)) for own in counts])
    is_possible = counts[:, -1].sum(axis=1) / overall.sum() * len(log) >= _LEAST_EVENTS_LEFT
    is_possible[-1] = True
    shortest = np.argmax(is_possible & (scores >= _AS_GOOD * scores[is_possible].max()))
    return (*ITEM_HALF_LIVES, None)[shortest]


def _list_score(counts: np.ndarray, next_events: np.ndarray) -> float:
    """The next events of the items with the highest counts, discounted by their ranks."""
    best = np.argpartition(-counts, min(_TRIAL_ITEMS, len(counts) - 1))[:_TRIAL_ITEMS]
    best = best[np.argsort(-counts[best])]
    return float(next_events[best] @ (1 / np.log2(np.arange(len(best)) + 2)))
