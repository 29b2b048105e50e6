"""How popular each item has lately been: as a prior, as a model's input, and for a blend's ranker."""

import jax
import jax.numpy as jnp
import numpy as np

from hgrec_jax.data.histories import Histories
from hgrec_jax.data.ids import NONE
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.periods import closed, equal_count, period_of
from hgrec_jax.graphs.periods import ActivePart
from hgrec_jax.graphs.product import row_sums

_HALF_LIFE = 0.05  # as a share of the training events
_SMOOTHING = 0.3  # events
FADES = (0.0, 0.5, 0.8, 1.0)  # the share of a count that is left a period later
WINDOWS = (1, 4, 16, 64)  # in periods
_MOST_COUNTS, _TRENDING = 2**23, 30
_EVENTS_AT_ONCE = 2**20

Trends = dict[str, np.ndarray]


def lift_of(train: Interactions) -> np.ndarray:
    """The log of how many recent events each item has, over how many its overall share would give it."""
    if train.times is None:
        return np.zeros(train.n_items)
    _, moment, sizes = np.unique(train.times, return_inverse=True, return_counts=True)
    share_later = 1 - np.cumsum(sizes)[moment] / len(train)
    recency = 0.5 ** (share_later / _HALF_LIFE)
    recent = np.bincount(train.items, recency, train.n_items)
    expected = train.item_counts() * recency.mean()
    return np.log((recent + _SMOOTHING) / (expected + _SMOOTHING))


def trends_before(parts: list[ActivePart]) -> jax.Array:
    """`[periods + 1, items, 4]`: `log(1 + c)` for an item's users before each period, older ones faded."""
    counts = [jnp.zeros((parts[0].shape[0], len(FADES)))]
    for part in parts:
        faded = (counts[-1] * np.array(FADES)).at[part.rows]
        counts.append(faded.add(row_sums(part.matrix)[:, None], mode="drop", wrap_negative_indices=False))
    return jnp.log1p(jnp.stack(counts))


def trends_of(train: Interactions) -> Trends:
    """The log is cut into periods of equally many events. With no times it is one period.

    `totals[p]` has each item's weight before period `p`, and `trending[p]` the items with the most of late.
    """
    starts = np.zeros(1, np.int64)
    if train.times is not None:
        count = int(np.clip(_MOST_COUNTS // train.n_items, WINDOWS[1], WINDOWS[-1]))
        starts = closed(train.times, equal_count(train.times, count))
    totals = np.zeros((len(starts) + 1, train.n_items), np.float32)
    for first in range(0, len(train), _EVENTS_AT_ONCE):
        part = train.take(slice(first, first + _EVENTS_AT_ONCE))
        periods = np.zeros(len(part), int) if part.times is None else period_of(part.times, starts)
        np.add.at(totals, (periods + 1, part.items), np.float32(1) if part.weights is None else part.weights)
    np.cumsum(totals, axis=0, out=totals)
    trending = np.empty((len(totals), min(_TRENDING, train.n_items)), np.int32)
    for period, so_far in enumerate(totals):
        recent = so_far - totals[max(period - WINDOWS[1], 0)]
        best = np.argsort(-recent, kind="stable")[:_TRENDING]
        trending[period] = np.where(recent[best] > 0, best, NONE)
    return {"starts": starts, "totals": totals, "trending": trending}


def periods_past(starts: np.ndarray, histories: Histories) -> np.ndarray:
    """For each query, how many periods had ended. No query sees its own period or a later one."""
    if histories.at is None or len(starts) == 1:
        return np.full(len(histories), len(starts), np.int32)
    return period_of(histories.at, starts)


def recent_popularity(totals: np.ndarray, past: np.ndarray, items: np.ndarray) -> list[np.ndarray]:
    """For each window, the log of the weight that each item has in it, when so many periods are `past`."""
    so_far = totals[past, items]
    return [np.log1p(so_far - totals[np.maximum(past - size, 0), items]) for size in WINDOWS]
