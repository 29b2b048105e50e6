"""Samplers that add pairs of observed edges to another's batches, for self-supervised terms."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hgrec_jax.data.batches import Batch, EdgePairs
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.item_sets import binary_matrix
from hgrec_jax.data.samplers import Sampler


class WithRandomEdges:
    """Adds to each batch a random `share` of all the edges, in pairs."""

    def __init__(self, sampler: Sampler, train: Interactions, *, share: float) -> None:
        self.sampler = sampler
        self.users, self.items = binary_matrix(
            train.users, train.items, (train.n_users, train.n_items)
        ).nonzero()
        self.count = max(1, round(share * len(self.users) / 2))

    def __len__(self) -> int:
        return len(self.sampler)

    def batches(self, rng: np.random.Generator, steps: int) -> Iterator[Batch]:
        for batch in self.sampler.batches(rng, steps):
            edges = rng.integers(len(self.users), size=(self.count, 2))
            pairs = EdgePairs(
                users=self.users[edges], items=self.items[edges], valid=np.ones(self.count, bool)
            )
            yield replace(batch, edge_pairs=pairs)


class WithEdgePairs:
    """Adds to each batch pairs of its users' edges: up to `2 * pairs` edges a user and period."""

    def __init__(self, sampler: Sampler, train: Interactions, *, periods: np.ndarray, pairs: int) -> None:
        self.sampler, self.pairs, self.n_items = sampler, pairs, train.n_items
        self.n_periods = int(periods.max()) + 1
        self.items = binary_matrix(
            train.users * self.n_periods + periods,
            train.items,
            (train.n_users * self.n_periods, train.n_items),
        )
        self.room = 0

    def __len__(self) -> int:
        return len(self.sampler)

    def batches(self, rng: np.random.Generator, steps: int) -> Iterator[Batch]:
        for batch in self.sampler.batches(rng, steps):
            yield replace(batch, edge_pairs=self._draw(rng, batch))

    def _draw(self, rng: np.random.Generator, batch: Batch) -> EdgePairs:
        real = np.flatnonzero(batch.valid)
        users, first = np.unique(batch.owners[real], return_index=True)
        edges = self.items[(users[:, None] * self.n_periods + np.arange(self.n_periods)).ravel()]
        group = np.repeat(np.arange(edges.shape[0]), np.diff(edges.indptr))
        shuffled = np.argsort(group + rng.random(len(group)))
        chosen = shuffled[np.arange(len(group)) - edges.indptr[group] < 2 * self.pairs]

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
