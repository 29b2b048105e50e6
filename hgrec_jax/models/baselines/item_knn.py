"""Item-kNN: items are alike when the same users, or sessions, hold them."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import scipy.sparse

from hgrec_jax.batching.queries import Queries
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.fields import Decay, Size, Weight
from hgrec_jax.layers.arrays import lookup, scores_of_items
from hgrec_jax.models.contract import Graphs, Model, recent_items, votes

_PAIRS_AT_ONCE = 2**23


class ItemKNN(Model):
    """`score(j) = Σ weight · decay^age · cos(i, j)` over the history's items `i`, the latest of age 0.

    `graphs` is `{"neighbors": [items, k], "similarities": [items, k]}`. Queries use `history`.
    """

    neighbors: Size = 200
    decay: Decay = 0.8
    shrink: Weight = 0.0
    history: Size = 50
    items_per_user: Size | None = 1000

    no_evidence: ClassVar = 0.0
    tuned_fields: ClassVar = {"decay": 0.7, "shrink": 20.0}
    untimed_fields: ClassVar = {"decay": 1.0, "history": 200}  # no event is more recent than another

    def graphs(self, train: Interactions) -> Graphs:
        holders = _latest_items(train, self.items_per_user).weighted_matrix().T.tocsr()
        held, norms = holders.T.tocsr(), np.sqrt(holders.power(2).sum(axis=1))
        neighbors = np.zeros((train.n_items, min(self.neighbors, train.n_items)), np.int32)
        similarities = np.zeros(neighbors.shape, np.float32)
        pairs = np.minimum(holders @ np.diff(held.indptr), train.n_items)
        cuts = np.flatnonzero(np.diff(np.cumsum(pairs) // _PAIRS_AT_ONCE)) + 1
        for items in np.split(np.arange(train.n_items), cuts):
            shared = holders[items] @ held
            rows = np.repeat(items, np.diff(shared.indptr))
            shared.data /= norms[rows] * norms[shared.indices] + self.shrink
            entries, ranks = _largest(shared, self.neighbors)
            neighbors[rows[entries], ranks] = shared.indices[entries]
            similarities[rows[entries], ranks] = shared.data[entries]
        return {"neighbors": neighbors, "similarities": similarities}

    def score(self, encoded: Graphs, queries: Queries, items: jax.Array | None = None) -> jax.Array:
        history = recent_items(self, queries)
        added = lookup(encoded["similarities"], history) * votes(queries, history, self.decay)[..., None]
        scores = jnp.zeros((len(history), len(encoded["neighbors"])))
        rows = jnp.arange(len(history))[:, None, None]
        return scores_of_items(scores.at[rows, lookup(encoded["neighbors"], history)].add(added), items)


def _latest_items(train: Interactions, most: int | None) -> Interactions:
    """Each user's events with their latest `most` distinct items. A user with n items makes n² pairs."""
    counts = np.diff(train.offsets)
    if most is None or counts.max() <= most:
        return train
    heavy = np.flatnonzero(counts[train.users] > most)[::-1]
    latest = heavy[~pd.Series(train.pair_numbers()[heavy]).duplicated().to_numpy()]
    ages = pd.Series(latest).groupby(train.users[latest]).cumcount().to_numpy()
    keep = counts[train.users] <= most
    keep[latest[ages < most]] = True
    return train.take(keep)


def _largest(matrix: scipy.sparse.csr_array, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The positions of each row's `count` largest entries, which lie in (0, 1], and their ranks."""
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    ranks = np.arange(matrix.nnz) - matrix.indptr[rows]
    return np.argsort(2 * rows - matrix.data.astype(np.float64))[ranks < count], ranks[ranks < count]
