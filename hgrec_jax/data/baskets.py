"""Baskets: events that a user takes together, and whose order in the source means nothing."""

from dataclasses import replace

import numpy as np
import pandas as pd

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.timestamps import HOUR

VISIT_GAP = HOUR // 2
_LEAST_SHARE_IN_VISITS = 0.1


def basket_starts(log: Interactions) -> np.ndarray:
    """A flag for each event that is the first of its basket.

    Where the log names no baskets, one is a user's events with the same time and the same order.
    """
    keys = [log.times, log.order] if log.baskets is None else [log.baskets]
    if all(key is None for key in keys):
        return np.ones(len(log), bool)
    return _changes(log.users, *keys)


def visit_numbers(log: Interactions) -> np.ndarray:
    """For each event, a number that it shares with what was taken together with it.

    That is its named basket, or else its user's events with no long pause between them. Where hardly any
    events are so close, it is all of its user's.
    """
    starts = by_user = _changes(log.users)
    if log.baskets is not None:
        starts = _changes(log.users, log.baskets)
    elif log.times is not None:
        starts = by_user | np.append(True, np.diff(log.times) > VISIT_GAP)
    return np.cumsum(starts if (~starts).mean() >= _LEAST_SHARE_IN_VISITS else by_user) - 1


def are_carts(log: Interactions) -> bool:
    """Whether the log names baskets and no users, so that the task is to complete a basket."""
    return log.anonymous and log.baskets is not None and int(basket_starts(log).sum()) == log.n_users


def history_rule(log: Interactions) -> str:
    """What the history of a query for each event holds, in words."""
    rule, baskets = "a history stops before its own basket", np.bincount(log.users, basket_starts(log))
    carts = int(((baskets == 1) & (np.diff(log.offsets) > 1)).sum()) * log.anonymous
    return rule + (
        f", except in the {carts:,} sessions that are one basket: carts to complete" if carts else ""
    )


def shuffled_in_baskets(log: Interactions) -> Interactions:
    """The log with each basket in a random order that depends on the ids alone, unless it has a real one."""
    starts = basket_starts(log)
    groups = np.cumsum(starts | _changes(log.users, log.order))
    tied = np.flatnonzero(np.bincount(groups)[groups] > 1)
    if len(tied) == 0:
        return log
    baskets, users, items = np.cumsum(starts), log.users[tied], log.items[tied]
    keys = {
        "user": pd.util.hash_array(log.user_ids)[users],
        "basket": baskets[tied] - baskets[log.offsets[users]],
        "item": pd.util.hash_array(log.item_ids)[items],
        "copy": pd.Series(items).groupby([groups[tied], items]).cumcount(),
    }
    draws = pd.util.hash_array(pd.util.hash_pandas_object(pd.DataFrame(keys), index=False).to_numpy())
    sources, changed = tied[np.lexsort((draws, groups[tied]))], {}
    for name, column in log.columns.items():
        if (column[sources] != column[tied]).any():  # the others, such as the times, need no copy
            changed[name] = column.copy()
            changed[name][tied] = column[sources]
    return replace(log, **changed)


def _changes(*columns: np.ndarray | None) -> np.ndarray:
    differing = [column[1:] != column[:-1] for column in columns if column is not None]
    return np.append(True, np.logical_or.reduce(differing))
