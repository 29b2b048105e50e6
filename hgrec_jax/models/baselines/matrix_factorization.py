"""Matrix factorisation, which with the BPR loss is BPR-MF (Rendle et al., UAI 2009)."""

from functools import partial
from typing import Any, ClassVar

import flax.linen as nn
import jax

from hgrec_jax import losses
from hgrec_jax.batching.batches import Batch
from hgrec_jax.batching.queries import Queries
from hgrec_jax.batching.samplers import Pairs, Sampler
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.fields import Positive, Size
from hgrec_jax.graphs.build import user_item_graph
from hgrec_jax.graphs.features import item_features
from hgrec_jax.layers.arrays import cosine_scaled, lookup
from hgrec_jax.models.contract import Graphs, user_or_history
from hgrec_jax.models.recipes import softmax_recipe
from hgrec_jax.models.stock import Need, StockModel, needs_no_order
from hgrec_jax.models.terms import Term, batch_vectors_term
from hgrec_jax.models.transforms.item_features import with_features


class MatrixFactorization(StockModel):
    """A vector for each user and each item. `graphs` is `{"interactions": A}`, users × items."""

    dim: Size = 64
    history: Size = 50
    cosine: Positive | None = None

    needs: ClassVar[tuple[Need, ...]] = (needs_no_order,)
    tuned_fields: ClassVar = {"cosine": 10.0}

    def recipe(self, train: Interactions) -> dict[str, Any]:
        return softmax_recipe(
            train, steps=800, learning_rate=0.02, losses={"l2": losses.squared_norm}, loss_weights={"l2": 0.0}
        )

    def graphs(self, train: Interactions) -> Graphs:
        return {"interactions": user_item_graph(train)} | item_features(train)

    def examples(self, train: Interactions) -> Sampler:
        return Pairs(train)

    def encode(self, graphs: Graphs) -> Any:
        return self.embeddings(graphs)

    @nn.compact
    def embeddings(self, graphs: Graphs) -> tuple[jax.Array, jax.Array]:
        (n_users, n_items), start = graphs["interactions"].shape, nn.initializers.normal(0.05)
        users = self.param("users", start, (n_users, self.dim))
        return users, with_features(self, graphs, self.param("items", start, (n_items, self.dim)))

    def query_vectors(self, encoded: tuple[jax.Array, jax.Array], queries: Queries) -> jax.Array:
        users, items = (partial(lookup, table) for table in encoded[:2])
        return cosine_scaled(user_or_history(self, queries, users, items), self.cosine)

    def item_vectors(self, encoded: tuple[jax.Array, jax.Array], items: jax.Array | None = None) -> jax.Array:
        return cosine_scaled(lookup(encoded[1], items), self.cosine)

    def terms(self, encoded: tuple[jax.Array, jax.Array], batch: Batch) -> dict[str, Term]:
        vectors, params = self.query_vectors(encoded, batch.queries), self.variables["params"]
        return {
            "rank": self.rank_term(encoded, batch, vectors),
            "l2": batch_vectors_term(batch, params["users"][batch.owners], partial(lookup, params["items"])),
        }
