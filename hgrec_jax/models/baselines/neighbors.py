"""What item-kNN and Transitions share: each item of a history votes for a few neighbours."""

from collections.abc import Iterable
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from hgrec_jax.batching.queries import Queries
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.fields import Decay, Size
from hgrec_jax.layers.arrays import lookup, scores_of_items
from hgrec_jax.models.contract import Graphs, recent_items, votes
from hgrec_jax.models.stock import StockModel


class NeighborModel(StockModel):
    """`score(j) = Σ weight · decay^age · s(i, j)` over the history's items `i`, the latest of age 0.

    `graphs` is `{"neighbors": [items, k], "similarities": [items, k]}`. Queries use `history`.
    """

    neighbors: Size = 200
    decay: Decay = 0.8

    no_evidence: ClassVar = 0.0

    def similarities(self, train: Interactions) -> Iterable[tuple[np.ndarray, scipy.sparse.csr_array]]:
        """Some items and their rows of `s`, which is above 0 where it is stored, until all are given."""
        raise NotImplementedError

    def graphs(self, train: Interactions) -> Graphs:
        neighbors = np.zeros((train.n_items, min(self.neighbors, train.n_items)), np.int32)
        similarities = np.zeros(neighbors.shape, np.float32)
        for items, block in self.similarities(train):
            rows = np.repeat(items, np.diff(block.indptr))
            entries, ranks = _largest(block, self.neighbors)
            neighbors[rows[entries], ranks] = block.indices[entries]
            similarities[rows[entries], ranks] = block.data[entries]
        return {"neighbors": neighbors, "similarities": similarities}

    def score(self, encoded: Graphs, queries: Queries, items: jax.Array | None = None) -> jax.Array:
        history = recent_items(self, queries)
        added = lookup(encoded["similarities"], history) * votes(queries, history, self.decay)[..., None]
        scores = jnp.zeros((len(history), len(encoded["neighbors"])))
        rows = jnp.arange(len(history))[:, None, None]
        return scores_of_items(scores.at[rows, lookup(encoded["neighbors"], history)].add(added), items)


def _largest(matrix: scipy.sparse.csr_array, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The positions of each row's `count` largest entries, and their ranks."""
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    ranks = np.arange(matrix.nnz) - matrix.indptr[rows]
    # One sort of one key, in which the entries lie between 0 and 1, is faster than a sort by two.
    order = np.argsort(2 * rows - matrix.data.astype(np.float64) / matrix.data.max(initial=1))
    return order[ranks < count], ranks[ranks < count]
