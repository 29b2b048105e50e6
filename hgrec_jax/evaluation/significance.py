"""Intervals over seeds, and paired tests over users."""

import numpy as np
import pandas as pd
import scipy  # it loads scipy.stats on first use, which spares every other command a second

LEVEL = 0.05


def half_interval(scores: np.ndarray) -> float:
    """Half the width of Student's 95% interval for the mean. One score gives NaN."""
    if len(scores) < 2:
        return np.nan
    return _student(len(scores) - 1) * float(np.std(scores, ddof=1) / len(scores) ** 0.5)


def half_interval_over_users(scores: np.ndarray, users: np.ndarray) -> float:
    """The same for the mean of `[seeds, queries]`, where both the seeds and the users are a sample.

    Give it the differences between two models to pair their runs by seed and by user. The variance is that
    of two crossed random effects, with Satterthwaite's degrees of freedom.
    """
    numbers = pd.factorize(users)[0]
    n_seeds = len(scores)
    n_users = numbers.max() + 1
    # A user's queries are not independent, so their departures from the mean are summed first.
    cells = np.array([np.bincount(numbers, row - scores.mean()) for row in scores]) * n_users / len(users)
    by_user = cells.mean(axis=0)
    by_seed = cells.mean(axis=1)
    if n_seeds < 2 or n_users < 2:
        return half_interval(by_user)
    freedom = np.array([n_users - 1, n_seeds - 1, (n_users - 1) * (n_seeds - 1)])
    residual = np.square(cells - by_user - by_seed[:, None]).sum() / freedom[2] / cells.size
    # The first two both hold the residual, which is taken off once.
    parts = np.array([by_user.var(ddof=1) / n_users, by_seed.var(ddof=1) / n_seeds, -residual])
    variance = parts.sum()
    if variance <= parts[0]:  # the seeds differ by no more than chance
        return half_interval(by_user)
    degrees = max(variance**2 / (parts**2 / freedom).sum(), freedom[:2].min())
    return _student(degrees) * float(variance**0.5)


def _student(degrees: float) -> float:
    return float(scipy.special.stdtrit(degrees, 1 - LEVEL / 2))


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
