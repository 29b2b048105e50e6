"""How popular each item had lately been when a query was asked."""

import jax
import jax.numpy as jnp
import numpy as np

from hgrec_jax.data.histories import Histories
from hgrec_jax.data.ids import NONE
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.periods import closed, equal_count, period_of

WINDOWS = (1, 4, 16, 64)  # in periods
_MOST_COUNTS, _TRENDING = 2**23, 30

Trends = dict[str, np.ndarray]


def trends_of(train: Interactions) -> Trends:
    """The log is cut into periods of equally many events. With no times it is one period.

    `totals[p]` has each item's weight before period `p`, and `trending[p]` the items with the most of late.
    """
    starts, periods = np.zeros(1, np.int64), np.zeros(len(train), int)
    if train.times is not None:
        count = int(np.clip(_MOST_COUNTS // train.n_items, WINDOWS[1], WINDOWS[-1]))
        starts = closed(train.times, equal_count(train.times, count))
        periods = period_of(train.times, starts)
    totals = np.zeros((len(starts) + 1, train.n_items), np.float32)
    np.add.at(totals, (periods + 1, train.items), 1 if train.weights is None else train.weights)
    totals = totals.cumsum(axis=0)
    recent = totals - totals[np.maximum(np.arange(len(totals)) - WINDOWS[1], 0)]
    best = np.argsort(-recent, axis=1, kind="stable")[:, :_TRENDING]
    trending = np.where(np.take_along_axis(recent, best, axis=1) > 0, best, NONE).astype(np.int32)
    return {"starts": starts, "totals": totals, "trending": trending}


def periods_past(starts: np.ndarray, histories: Histories) -> np.ndarray:
    """For each query, how many periods had ended. No query sees its own period or a later one."""
    if histories.at is None or len(starts) == 1:
        return np.full(len(histories), len(starts), np.int32)
    return period_of(histories.at, starts)


def recent_popularity(totals: jax.Array, past: jax.Array, items: jax.Array) -> list[jax.Array]:
    """For each window, the log of the weight that `[queries, n]` items have in it."""
    past = past[:, None]
    return [jnp.log1p(totals[past, items] - totals[jnp.maximum(past - size, 0), items]) for size in WINDOWS]
