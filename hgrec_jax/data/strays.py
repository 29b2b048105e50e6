"""Stray times: the few that lie far from all others, and would set "now" or a time scale."""

import time

import numpy as np
import pandas as pd

from hgrec_jax.data.timestamps import DAY, HOUR, SECOND

_FEW_ROWS, _FEW_SHARE, _LEAST_ROWS = 5, 0.003, 20
_LEAST_GAP, _ENOUGH_AT_THE_END, _YEARS = 2 * DAY, 90 * DAY, 3 * 365 * DAY
_TIMES_THE_USUAL_GAP = 10
_MOST_SHARE, _MOST_PLACEHOLDERS = 0.1, 2


def are_stray(times: np.ndarray) -> np.ndarray:
    """A flag for each time. docs/data.md states the rule."""
    by_hour = pd.Series(times // HOUR).value_counts().sort_index()
    hours, counts = by_hour.index.to_numpy() * HOUR, by_hour.to_numpy()
    first, stop = _run_of_the_median(hours, counts)
    beyond = np.delete(counts, slice(first, stop))
    if beyond.sum() > _MOST_SHARE * len(times) and len(beyond) > _MOST_PLACEHOLDERS:
        first, stop = 0, len(hours)  # a second period, and not a few faults or a stand-in for a blank
    if len(times) >= _LEAST_ROWS:
        few = max(min(_FEW_ROWS, len(times) // _LEAST_ROWS), _FEW_SHARE * len(times))
        first, stop = first + np.array(_without_few_at_the_ends(hours[first:stop], counts[first:stop], few))
    return (times < hours[first]) | (times >= hours[stop - 1] + HOUR)


def _run_of_the_median(hours: np.ndarray, counts: np.ndarray) -> tuple[int, int]:
    """The bounds of the hours that no gap of years, and of more than their span, parts from the median."""
    middle = np.searchsorted(np.cumsum(counts), counts.sum() / 2)

    def run(longest_gap: int) -> tuple[int, int]:
        starts = np.r_[0, np.flatnonzero(np.diff(hours) > longest_gap) + 1, len(hours)]
        place = np.searchsorted(starts, middle, "right")
        return starts[place - 1], starts[place]

    first, stop = run(_YEARS)
    return run(max(_YEARS, hours[stop - 1] - hours[first]))


def _without_few_at_the_ends(hours: np.ndarray, counts: np.ndarray, few: float) -> tuple[int, int]:
    """The bounds of the hours that are left without up to `few` far events at either end."""
    so_far = np.cumsum(counts)
    first, last = np.searchsorted(so_far, few, "right"), np.searchsorted(so_far, so_far[-1] - few)
    if first > last:
        return 0, len(hours)
    gaps, span = np.diff(hours), hours[last] - hours[first]
    unusual = gaps > max(_LEAST_GAP, _TIMES_THE_USUAL_GAP * gaps[first:last].max(initial=0))
    # A log often starts with a trickle, and seldom ends with one.
    early = np.flatnonzero((unusual & (gaps > span))[:first])
    is_ahead = hours[1:] > time.time() * SECOND + _LEAST_GAP
    is_far = unusual & (gaps > min(span / 4, _ENOUGH_AT_THE_END))
    late = last + np.flatnonzero((is_far | (is_ahead & (gaps > _LEAST_GAP)))[last:])
    return early.max(initial=-1) + 1, late.min(initial=len(hours) - 1) + 1
