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
