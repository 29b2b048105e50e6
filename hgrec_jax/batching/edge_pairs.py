"""Pairs of observed edges, which self-supervised terms get as an extra of each batch."""

from typing import Any

import numpy as np
from flax import struct

from hgrec_jax.batching.batches import Batch
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.item_sets import binary_matrix


@struct.dataclass(kw_only=True)
class EdgePairs:
    """Pairs of observed edges, for self-supervised terms.

    Attributes:
        items: `[pairs, 2]` each edge's item.
        valid: `[pairs]` false for padding.
        users, rows: `[pairs, 2]` each edge's user, or else a row of the batch that belongs to that user.
        periods: `[pairs]` the period that both edges are in.
    """

    items: Any
    valid: Any
    users: Any = None
    rows: Any = None
    periods: Any = None


_PAIR = np.zeros((1, 2), np.int32)
ONE_EDGE_PAIR = EdgePairs(users=_PAIR, rows=_PAIR, items=_PAIR, periods=_PAIR[:, 0], valid=np.ones(1, bool))


class RandomEdgePairs:
    """Draws a random `share` of all the edges, in pairs."""

    def __init__(self, train: Interactions, *, share: float) -> None:
        self.users, self.items = train.matrix().nonzero()
        self.count = max(1, round(share * len(self.users) / 2))

    def __call__(self, rng: np.random.Generator, batch: Batch) -> EdgePairs:
        edges = rng.integers(len(self.users), size=(self.count, 2))
        return EdgePairs(users=self.users[edges], items=self.items[edges], valid=np.ones(self.count, bool))


class UsersEdgePairs:
    """Draws pairs from the edges of a batch's users: up to `2 * pairs` edges for each user and period."""

    def __init__(self, train: Interactions, *, periods: np.ndarray, pairs: int) -> None:
        self.pairs = pairs
        self.n_periods = int(periods.max()) + 1
        rows, shape = train.users * self.n_periods + periods, (train.n_users * self.n_periods, train.n_items)
        self.items = binary_matrix(rows, train.items, shape)
        self.room = 0

    def __call__(self, rng: np.random.Generator, batch: Batch) -> EdgePairs:
        real = np.flatnonzero(batch.valid)
        users, first = np.unique(batch.owners[real], return_index=True)
        edges = self.items[(users[:, None] * self.n_periods + np.arange(self.n_periods)).ravel()]
        group = np.repeat(np.arange(edges.shape[0]), np.diff(edges.indptr))
        # Each group keeps the edges with its lowest random keys.
        keys, lasts = (
            group + rng.random(len(group)),
            np.minimum(edges.indptr[:-1] + 2 * self.pairs, edges.indptr[1:]) - 1,
        )
        chosen = np.flatnonzero(keys <= np.sort(keys)[lasts[group]])
        chosen = chosen[np.argsort(keys[chosen])]

        period = group % self.n_periods
        chosen = chosen[np.argsort(period[chosen] + rng.random(len(chosen)))]
        pairs = chosen[: len(chosen) // 2 * 2].reshape(-1, 2)
        pairs = rng.permutation(pairs[period[pairs[:, 0]] == period[pairs[:, 1]]])
        # The first batch fixes the shape, with a margin. A later one that overflows it loses random pairs.
        self.room = self.room or len(pairs) * 5 // 4 + 8
        pairs = pairs[: self.room]

        def pad(values: np.ndarray) -> np.ndarray:
            return np.pad(
                values.astype(np.int32), [(0, self.room - len(pairs))] + [(0, 0)] * (values.ndim - 1)
            )

        return EdgePairs(
            rows=pad(real[first][group[pairs] // self.n_periods]),
            items=pad(edges.indices[pairs]),
            periods=pad(period[pairs[:, 0]]),
            valid=np.arange(self.room) < len(pairs),
        )
