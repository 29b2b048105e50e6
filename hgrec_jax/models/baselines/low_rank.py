"""LowRank: what has lately been popular, among the items that are near a history in the graph's spectrum."""

from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse  # scipy.sparse.linalg loads on first use

from hgrec_jax.batching.queries import Queries
from hgrec_jax.data.histories import Histories
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.fields import Decay, Positive, Size
from hgrec_jax.graphs.features import FEATURES, features_of
from hgrec_jax.graphs.spectrum import top_singular_vectors
from hgrec_jax.graphs.trends import recent_counts
from hgrec_jax.layers.arrays import lookup, scores_of_items
from hgrec_jax.models.contract import Graphs, recent_items, votes
from hgrec_jax.models.on_host import HostModel, by_rows, host_votes
from hgrec_jax.models.stock import Candidate, Turn, recency_fields, recency_grid

# Without these extra edges, each tiny island of the graph would take a singular vector.
_EXTRA_DEGREE, _SPARE_VECTORS = 5, 16
_HALF_LIFE, _SMOOTHING = 1 / 2, 0.5  # of the prior, in paces and in events
_HALF_WEIGHT_USERS, _RIDGE, _RIDGE_STEPS = 10, 1.0, 40
_MOST_ITEMS_FOR_AUTO = 200_000  # each query reads every item's vector


class LowRank(HostModel):
    """`score(j) = sharpness · u · v_j + log(r_j + 0.5)`, where `r` is a count that fades with time.

    `v_j` is an item's row of the graph's top singular vectors, and `u` is `Σ weight · decay^age · v_i` over
    the history, both at length 1. An item with no events gets the vector that its features predict.
    `graphs` has "vectors" and "prior".
    """

    rank: Size = 64
    sharpness: Positive = 8.0
    decay: Decay = 0.85
    history: Size = 200

    is_sparse: ClassVar = False
    untimed_fields: ClassVar = {"decay": 1.0, "history": 1000}  # no event is more recent than another

    @classmethod
    def candidates(cls, train: Interactions, exclude_seen: bool) -> dict[str, Candidate]:
        has_table = train.catalogue.table is not None
        is_large = train.n_items > _MOST_ITEMS_FOR_AUTO and not has_table
        fields = recency_fields(train, decay=0.85)
        grid = {"sharpness": (4.0, 8.0, 16.0, 32.0), **recency_grid(train), "rank": (32, 64, 128, 256)}
        candidate = Candidate(
            cls(**fields),
            Turn.FIRST,
            obstacle="too many items to score them all" if is_large else None,
            grid=grid,
            scoring_fields={"sharpness", "decay"},
            is_needed=has_table,
            ranks_new_items=has_table,
        )
        return {"lowrank": candidate}

    def seconds_to_start(self, train: Interactions, n_queries: int) -> float:
        return self.rank * (1.5e-8 * len(train) + (2e-7 + 8e-11 * n_queries) * train.n_items)

    def graphs(self, train: Interactions) -> Graphs:
        events = train.weighted_matrix()
        n_users = np.bincount(events.indices, minlength=train.n_items)
        is_new = n_users == 0
        events = events[:, ~is_new]  # so that a new item changes no other's vector
        by_user, by_item = ((events.sum(axis=axis) + _EXTRA_DEGREE) ** -0.5 for axis in (1, 0))
        basis = top_singular_vectors((events * by_user[:, None] * by_item).tocsr(), self.rank, _SPARE_VECTORS)
        vectors = np.zeros((train.n_items, basis.shape[1]), np.float32)
        vectors[~is_new] = _unit_rows(basis)
        graphs: Graphs = {"vectors": vectors, "prior": np.log(recent_counts(train, _HALF_LIFE) + _SMOOTHING)}
        if train.catalogue.table is None:
            return graphs
        if is_new.any():
            vectors[is_new] = _from_features(train, vectors, n_users)[is_new]
        return graphs | {FEATURES: {"new": is_new}}

    def score(self, encoded: Graphs, queries: Queries, items: jax.Array | None = None) -> jax.Array:
        history = recent_items(self, queries)
        of_events = lookup(encoded["vectors"], history)
        tastes = _unit_rows(jnp.einsum("qh,qhr->qr", votes(queries, history, self.decay), of_events))
        return scores_of_items(self.sharpness * tastes @ encoded["vectors"].T + encoded["prior"], items)

    @nn.nowrap
    def host_graphs(self, graphs: Graphs) -> Graphs:
        return {name: np.asarray(graphs[name]) for name in ("vectors", "prior")}

    @nn.nowrap
    def host_scores(self, graphs: Graphs, histories: Histories) -> np.ndarray:
        vectors = graphs["vectors"]
        events = by_rows(*host_votes(histories, self.history, self.decay), (len(histories), len(vectors)))
        scores = vectors @ (self.sharpness * _unit_rows(events @ vectors)).T
        scores += graphs["prior"][:, None]
        return scores.T


def _unit_rows(vectors: Any) -> Any:
    """In NumPy or in JAX."""
    return vectors / (vectors**2).sum(axis=1, keepdims=True).clip(1e-20) ** 0.5


def _from_features(train: Interactions, vectors: np.ndarray, n_users: np.ndarray) -> np.ndarray:
    """A ridge regression from features to vectors, in which an item with few users counts less."""
    _, tokens, numbers = features_of(train)
    weights = (n_users / (n_users + _HALF_WEIGHT_USERS)).astype(np.float32)
    mean = np.average(vectors, axis=0, weights=weights)
    squared_lengths = tokens.power(2).sum(axis=1) + (numbers**2).sum(axis=1)
    penalty = _RIDGE * np.average(squared_lengths, weights=weights)
    if penalty == 0:
        return np.broadcast_to(mean, vectors.shape)
    n_tokens, width = tokens.shape[1], vectors.shape[1]

    def predicted(flat: np.ndarray) -> np.ndarray:
        coefficients = flat.reshape(-1, width)
        return tokens @ coefficients[:n_tokens] + numbers @ coefficients[n_tokens:]

    def by_feature(rows: np.ndarray) -> np.ndarray:
        weighted = weights[:, None] * rows
        return np.vstack([tokens.T @ weighted, numbers.T @ weighted]).ravel()

    wanted = by_feature(vectors - mean)
    normal_equations = scipy.sparse.linalg.LinearOperator(
        (len(wanted),) * 2, lambda flat: by_feature(predicted(flat)) + penalty * flat, dtype=np.float32
    )
    return mean + predicted(scipy.sparse.linalg.cg(normal_equations, wanted, maxiter=_RIDGE_STEPS)[0])
