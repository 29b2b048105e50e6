"""Copies: events of one user with one item at one moment, as where an export holds its rows twice."""

import numpy as np
import pandas as pd

from hgrec_jax.data.interactions import Interactions


def originals(log: Interactions, kinds: np.ndarray | None = None) -> np.ndarray:
    """For each event, the position of the first that it is a copy of, or its own.

    Args:
        kinds: each event's type, to tell a view from a purchase at the same moment.
    """
    positions = np.arange(len(log))
    moment = [column for column in (log.times, log.order, log.baskets) if column is not None]
    if not moment:  # nothing tells a copy from a repeat
        return positions
    follows = np.logical_and.reduce([column[1:] == column[:-1] for column in (log.users, *moment)])
    tied = np.flatnonzero(np.append(follows, False) | np.append(False, follows))
    keys = [np.cumsum(np.append(True, ~follows)), log.items, *([] if kinds is None else [kinds])]
    positions[tied] = pd.Series(tied).groupby([key[tied] for key in keys]).transform("first").to_numpy()
    return positions


def are_copies(log: Interactions, kinds: np.ndarray | None = None) -> np.ndarray:
    return originals(log, kinds) != np.arange(len(log))


def copies_together(log: Interactions) -> tuple[Interactions, np.ndarray]:
    """The log with each copy right after its original, and a flag for each event that is no copy."""
    firsts = originals(log)
    rows = np.argsort(firsts, kind="stable")
    return log.take(rows), firsts[rows] == rows
