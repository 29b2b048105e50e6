"""The baseline beside every result."""

import jax
import jax.numpy as jnp

from hgrec_jax.batching.queries import Queries
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.layers.arrays import lookup
from hgrec_jax.models.contract import Graphs
from hgrec_jax.models.stock import Candidate, StockModel, Turn


class Popularity(StockModel):
    """An item's score is the total weight of its training events. `graphs` is `{"counts": [items]}`."""

    @classmethod
    def candidates(cls, train: Interactions, exclude_seen: bool) -> dict[str, Candidate]:
        return {"popularity": Candidate(cls(), Turn.COUNTS)}

    def seconds_to_start(self, train: Interactions, n_queries: int) -> float:
        return 0.0

    def history_length(self) -> int:
        return 1

    def graphs(self, train: Interactions) -> Graphs:
        return {"counts": train.popularity()}

    def score(self, encoded: Graphs, queries: Queries, items: jax.Array | None = None) -> jax.Array:
        counts = lookup(encoded["counts"], items)
        return jnp.broadcast_to(counts, (len(jax.tree.leaves(queries)[0]), counts.shape[-1]))
