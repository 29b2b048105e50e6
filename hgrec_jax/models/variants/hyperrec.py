"""HyperRecPlus: linear hypergraphs, cosine scores, and each item's trend."""

from functools import partial
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from hgrec_jax.batching.batches import Batch
from hgrec_jax.batching.queries import Queries
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.fields import Positive, Weight
from hgrec_jax.graphs.periods import ActivePart, Timeline, active_part
from hgrec_jax.graphs.product import Matrix, propagate, row_sums
from hgrec_jax.layers.arrays import cosine_scaled
from hgrec_jax.layers.modules import Linear
from hgrec_jax.models.contract import Config, Graphs, by_bucket
from hgrec_jax.models.hyperrec import Encoded, HyperRec
from hgrec_jax.models.stock import needs_order, needs_users
from hgrec_jax.models.transforms.item_features import new_items

_FADES = (0.0, 0.5, 0.8, 1.0)  # the share of a count that is left a period later
# Trends are small in an item's vector and large in a query's, so that they hardly change item cosines.
_TREND_SCALE = 0.05


class EncodedWithTrends(NamedTuple):
    static: jax.Array
    dynamic: Timeline
    intents: Timeline
    trends: jax.Array  # [periods + 1, items, 4]


class HyperRecPlus(HyperRec):
    """HyperRec with our changes to steps 3 and 7.

    The steps and symbols are those of docs/hyperrec.md.

    Attributes:
        smoothing: with `g`, a layer is `X = g D^-1/2 H B⁻¹ Hᵀ D^-1/2 X`, so `x_t` stays comparable with `e`.
        cosine: the score is this number times the cosine.
        trend: add `(W d_u + b) · log(1 + c_i)` to the score. `c_i` has four counts of the item's users in
            past periods, of which 0, 0.5, 0.8 and all is left after each further period.
        trend_lift: add this many times the mean of the four `log(1 + c_i)`. Training does not see it, or it
            would learn to undo it.
    """

    smoothing: Positive | None = None
    cosine: Positive | None = None
    trend: bool = False
    trend_lift: Weight = 0.0

    needs: ClassVar = (needs_users, needs_order)
    tuned_fields: ClassVar = {
        "dim": 64,
        "layers": 1,
        "periods": 6,
        "history": 10,
        "blocks": 1,
        "dropout": 0.35,
        "smoothing": 1.5,
        "cosine": 12.0,
        "trend": True,
        "trend_lift": 0.3,
    }

    def our_recipe(self, train: Interactions, steps: int = 600) -> Config:
        if self.smoothing is None:
            return super().our_recipe(train, steps)
        return super().our_recipe(train, steps=750) | {"learning_rate": 0.01}

    def setup(self) -> None:
        super().setup()
        self.trend_weights = Linear(len(_FADES), kernel_init=nn.initializers.zeros)

    def encode(self, graphs: Graphs) -> Any:
        encoded = super().encode(graphs)
        if not self.trend:
            return encoded
        trends = _trends_before([active_part(graph) for graph in graphs["periods"]])
        new = new_items(graphs)
        return EncodedWithTrends(*encoded, trends if new is None else jnp.where(new[:, None], 0, trends))

    # Step 3 with `smoothing` has no P and no ReLU, so that x_t stays comparable with e.

    def _convolved(self, graph: Matrix, items: jax.Array, weights: Linear) -> jax.Array:
        if self.smoothing is None:
            return super()._convolved(graph, items, weights)
        return self.smoothing * propagate(graph, propagate(graph.T, items))

    # Step 7 may go by the cosine. With `trend`, the vectors get a column for each of an item's trends.

    def query_vectors(self, encoded: Encoded, queries: Queries) -> jax.Array:
        """Training memorises rare targets, and so gives the trends too little weight."""
        vectors = self._trained_vectors(encoded, queries)
        return vectors.at[:, self.dim :].add(self.trend_lift / len(_FADES) / _TREND_SCALE)

    def batch_vectors(self, encoded: Encoded, batch: Batch) -> jax.Array:
        return by_bucket(partial(self._trained_vectors, encoded), batch)

    def _trained_vectors(self, encoded: Encoded, queries: Queries) -> jax.Array:
        vectors = cosine_scaled(super().query_vectors(encoded, queries), self.cosine)
        return jnp.hstack([vectors, self.trend_weights(vectors) / _TREND_SCALE]) if self.trend else vectors

    def _items_in(self, encoded: Any, items: jax.Array | None, period: jax.Array | int) -> jax.Array:
        items = jnp.arange(len(encoded.static)) if items is None else items
        vectors = cosine_scaled(super()._items_in(encoded, items, period), self.cosine)
        if not self.trend:
            return vectors
        return jnp.concatenate([vectors, _TREND_SCALE * encoded.trends[period, items]], axis=-1)


def _trends_before(parts: list[ActivePart]) -> jax.Array:
    """`[periods + 1, items, 4]`: `log(1 + c)` for an item's users before each period, older ones faded."""
    counts = [jnp.zeros((parts[0].shape[0], len(_FADES)))]
    for part in parts:
        faded = (counts[-1] * jnp.array(_FADES)).at[part.rows]
        counts.append(faded.add(row_sums(part.matrix)[:, None], mode="drop", wrap_negative_indices=False))
    return jnp.log1p(jnp.stack(counts))
