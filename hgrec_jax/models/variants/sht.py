"""SHTPlus: a transformer that cannot grow without bound, and an L2 on the batch's embeddings."""

from functools import partial
from typing import ClassVar, Literal

import jax
import jax.numpy as jnp

from hgrec_jax.batching.batches import Batch
from hgrec_jax.batching.queries import Queries
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.fields import Positive, Size
from hgrec_jax.layers.arrays import cosine_scaled, lookup
from hgrec_jax.models.contract import Config
from hgrec_jax.models.presets.paper import VISITOR_HISTORY
from hgrec_jax.models.sht import SHT, Sides
from hgrec_jax.models.stock import needs_users
from hgrec_jax.models.terms import Term, batch_vectors_term


class SHTPlus(SHT):
    """SHT with our changes to steps 2, 4, 5 and 7.

    The steps and symbols are those of docs/sht.md.

    Attributes:
        unit_sums: divide step 2's sum by `Σ ‖ẽ_i‖²`. Without it, the sum grows with the graph.
        layer_bound: with `b`, a layer's map `M` is divided by `√(1 + ‖M‖² / b²)`. Without it, the transformer
            can grow to undo the L2.
        cosine: the score is this number times the cosine.
        l2_on: with "batch", `l2` covers only the batch's embeddings, as in LightGCN.
        history: how many latest items stand for a query with no user.
    """

    unit_sums: bool = False
    layer_bound: Positive | None = None
    cosine: Positive | None = None
    l2_on: Literal["parameters", "batch"] = "parameters"
    history: Size = VISITOR_HISTORY

    needs: ClassVar = (needs_users,)
    tuned_fields: ClassVar = {
        "dim": 64,
        "local_layers": 3,
        "edge_share": 0.005,
        "unit_sums": True,
        "layer_bound": 0.5,
        "l2_on": "batch",
    }

    def history_length(self) -> int:
        return self.history

    def our_recipe(self, train: Interactions) -> Config:
        recipe = super().our_recipe(train)
        if self.l2_on != "batch":
            return recipe
        return recipe | {"learning_rate": 0.025, "loss_weights": recipe["loss_weights"] | {"l2": 0.128}}

    def _gram(self, local: jax.Array) -> jax.Array:
        gram = super()._gram(local)
        return gram / jnp.maximum(jnp.trace(gram), 1e-12) if self.unit_sums else gram

    def _to_nodes(self, keys: jax.Array, hyperedges: jax.Array, values: jax.Array) -> jax.Array:
        layer = super()._to_nodes(keys, hyperedges, values)
        if self.layer_bound is None:
            return layer
        return layer * jax.lax.rsqrt(1 + jnp.square(layer).sum() / self.layer_bound**2)

    def query_vectors(self, encoded: Sides, queries: Queries) -> jax.Array:
        return cosine_scaled(super().query_vectors(encoded, queries), self.cosine)

    def item_vectors(self, encoded: Sides, items: jax.Array | None = None) -> jax.Array:
        return cosine_scaled(super().item_vectors(encoded, items), self.cosine)

    def _regularized(self, encoded: Sides, batch: Batch) -> Term:
        if self.l2_on != "batch":
            return super()._regularized(encoded, batch)
        return batch_vectors_term(batch, encoded.users.raw[batch.owners], partial(lookup, encoded.items.raw))
