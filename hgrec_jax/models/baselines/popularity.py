"""The baseline beside every result."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import scipy.sparse

from hgrec_jax.batching.queries import Queries
from hgrec_jax.data.histories import Histories
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.graphs.trends import trending
from hgrec_jax.layers.arrays import lookup
from hgrec_jax.models.contract import Graphs
from hgrec_jax.models.on_host import HostModel
from hgrec_jax.models.stock import Candidate, Turn


class Popularity(HostModel):
    """An item's score is the total weight of its training events. `graphs` is `{"counts": [items]}`.

    Attributes:
        recent: the events fade, which is "recent popularity". It scores six half-lives, and no fading, on its
            last six periods of training events, and takes the shortest within 1% of the best.
    """

    recent: bool = False

    @classmethod
    def candidates(cls, train: Interactions, exclude_seen: bool) -> dict[str, Candidate]:
        obstacle = "the log has no times" if train.times is None else None
        return {
            "popularity": Candidate(cls(), Turn.FIRST, is_needed=True),
            "trending": Candidate(cls(recent=True), Turn.FIRST, obstacle, is_needed=True),
        }

    def seconds_to_start(self, train: Interactions, n_queries: int) -> float:
        return 0.0

    def history_length(self) -> int:
        return 1

    def graphs(self, train: Interactions) -> Graphs:
        return {"counts": trending(train) if self.recent else train.popularity()}

    def score(self, encoded: Graphs, queries: Queries, items: jax.Array | None = None) -> jax.Array:
        counts = lookup(encoded["counts"], items)
        return jnp.broadcast_to(counts, (len(jax.tree.leaves(queries)[0]), counts.shape[-1]))

    @nn.nowrap
    def host_scores(self, graphs: Graphs, histories: Histories) -> scipy.sparse.csr_array:
        return scipy.sparse.csr_array((len(histories), len(graphs["common"])))

    @nn.nowrap
    def host_graphs(self, graphs: Graphs) -> Graphs:
        return {"common": graphs["counts"]}
