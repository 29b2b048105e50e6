"""EASE (Steck, WWW 2019): each item is a ridge regression on the others, in closed form."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg

from hgrec_jax.batching.queries import Queries
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.errors import OutOfRoom
from hgrec_jax.fields import Decay, Positive, Size
from hgrec_jax.layers.arrays import lookup, scores_of_items
from hgrec_jax.models.contract import Graphs, recent_items, votes
from hgrec_jax.models.stock import Candidate, StockModel, Turn, recency_fields, recency_grid

# The matrix is held three times over while it is inverted and copied to the device.
_BYTES_AN_ENTRY = 12
_MOST_ITEMS_FOR_AUTO = 15_000  # 2.7 GB


class EASE(StockModel):
    """`score(j) = Σ weight · decay^age · B[i, j]` over the history's items `i`.

    `graphs` is `{"weights": B}`.
    """

    l2: Positive = 300.0
    decay: Decay = 1.0
    history: Size = 1000
    max_gigabytes: Positive = 8.0

    no_evidence: ClassVar = 0.0
    tuned_fields: ClassVar = {"decay": 0.8, "history": 50}
    untimed_fields: ClassVar = {"decay": 1.0, "history": 200}  # no event is more recent than another

    @classmethod
    def candidates(cls, train: Interactions, exclude_seen: bool) -> dict[str, Candidate]:
        is_large = train.n_items > _MOST_ITEMS_FOR_AUTO
        candidate = Candidate(
            cls(**recency_fields(train), l2=100.0),
            Turn.ALGEBRA,
            obstacle="too many items for its items × items matrix" if is_large else None,
            grid=recency_grid(train) | {"l2": (10.0, 30.0, 100.0, 300.0, 1000.0, 3000.0)},
            scoring_fields={"decay"},
        )
        return {"ease": candidate}

    def seconds_to_start(self, train: Interactions, n_queries: int) -> float:
        return 2e-11 * train.n_items**3

    def recipe(self, train: Interactions) -> dict[str, Any]:
        self._check_size(train)
        return {}

    def _check_size(self, train: Interactions) -> None:
        needed = _BYTES_AN_ENTRY * train.n_items**2 / 1e9
        if needed > self.max_gigabytes:
            raise OutOfRoom(
                f"EASE needs about {needed:,.1f} GB for {train.n_items:,} items, and model.max_gigabytes is "
                f"{self.max_gigabytes:g}; raise that if you have the memory, drop rare items, or use ItemKNN"
            )

    def graphs(self, train: Interactions) -> Graphs:
        self._check_size(train)
        events = train.weighted_matrix()
        gram = (events.T @ events).toarray()
        gram[np.diag_indices_from(gram)] += self.l2
        weights = scipy.linalg.inv(gram, overwrite_a=True, check_finite=False)
        weights /= -weights.diagonal().copy()
        np.fill_diagonal(weights, 0)
        return {"weights": weights}

    def score(self, encoded: Graphs, queries: Queries, items: jax.Array | None = None) -> jax.Array:
        history = recent_items(self, queries)

        def add(scores: jax.Array, event: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
            return scores + event[1][:, None] * lookup(encoded["weights"], event[0]), None

        start = jnp.zeros((len(history), len(encoded["weights"])))
        events = history.T, votes(queries, history, self.decay).T
        return scores_of_items(jax.lax.scan(add, start, events)[0], items)
