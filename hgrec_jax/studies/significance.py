"""Intervals over seeds, and paired tests over users."""

import numpy as np
import scipy  # it loads scipy.stats on first use, which spares every other command a second

LEVEL = 0.05


def half_interval(scores: np.ndarray) -> float:
    """Half the width of Student's 95% interval for the mean. One score gives NaN."""
    if len(scores) < 2:
        return np.nan
    return float(scipy.stats.t.ppf(1 - LEVEL / 2, len(scores) - 1) * scipy.stats.sem(scores))


def paired_p(first: np.ndarray, second: np.ndarray, users: np.ndarray) -> float:
    """The two-sided paired t-test. A user's queries are not independent, so they are summed first."""
    differences = np.bincount(np.unique(users, return_inverse=True)[1], first - second)
    if len(differences) < 2 or not differences.any():
        return 1.0
    return float(scipy.stats.ttest_1samp(differences, 0).pvalue)


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's correction: the chance that any true null ends below a level is at most that level."""
    order = np.argsort(p_values)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(corrected, 1)
