"""Cutting a log's span into periods. A cut is the list of times at which the second and later ones start."""

import numpy as np


def equal_width(times: np.ndarray, count: int) -> np.ndarray:
    first, span = int(times.min()), int(times.max() - times.min()) + 1
    return np.array([first - (-span * period // count) for period in range(1, count)], np.int64)


def equal_count(times: np.ndarray, count: int) -> np.ndarray:
    """Events at the same time stay in one period, so the counts are only as equal as ties allow."""
    return np.sort(times)[np.arange(1, count) * len(times) // count]


def period_of(times: np.ndarray, starts: np.ndarray) -> np.ndarray:
    return np.searchsorted(starts, times, side="right").astype(np.int32)


def calendar(times: np.ndarray, months: int) -> np.ndarray:
    """Periods of whole months in UTC, counted from January 1970, to the end of the one with the last time."""
    first, last = np.array([times.min(), times.max()], "datetime64[us]").astype("datetime64[M]").astype(int)
    starts = months * np.arange(first // months + 1, last // months + 2)
    return starts.astype("datetime64[M]").astype("datetime64[us]").astype(np.int64)


def closed(times: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The same cut, where an empty period joins the next, and one last period starts after all `times`."""
    return np.append(starts, times.max() + 1)[np.unique(period_of(times, starts))]
