"""What SASRec and GRU4Rec share: a state for each position, from that position and the ones before it."""

from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from hgrec_jax.batching.batches import Batch
from hgrec_jax.batching.queries import Queries
from hgrec_jax.batching.samplers import Sampler, Streams
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.fields import Positive, Rate, Size
from hgrec_jax.graphs.features import item_features
from hgrec_jax.layers.arrays import cosine_scaled, emphasized, latest, lookup
from hgrec_jax.models.contract import Graphs, recent_items
from hgrec_jax.models.recipes import softmax_recipe
from hgrec_jax.models.stock import StockModel, needs_order
from hgrec_jax.models.terms import Term
from hgrec_jax.models.transforms.item_features import with_features


class CausalModel(StockModel):
    """`graphs` is `{"counts": [items]}`, which only gives the catalogue's size. Queries use `history`."""

    dim: Size = 64
    history: Size = 50
    dropout: Rate = 0.2
    cosine: Positive | None = None

    needs: ClassVar = (needs_order,)

    def states(self, items: jax.Array, segments: jax.Array) -> jax.Array:
        """From `[lines, length, d]` to the same shape. Each run of equal `segments` is a sequence."""
        raise NotImplementedError

    def recipe(self, train: Interactions) -> dict[str, Any]:
        return softmax_recipe(train, steps=1200)

    def graphs(self, train: Interactions) -> Graphs:
        counts = train.item_counts().astype(np.float32)
        return {"counts": counts} | item_features(train)

    def examples(self, train: Interactions) -> Sampler:
        return Streams(train, history=self.history)

    @nn.compact
    def encode(self, graphs: Graphs) -> jax.Array:
        ids = self.param("items", nn.initializers.normal(0.05), (len(graphs["counts"]), self.dim))
        return with_features(self, graphs, ids)

    def query_vectors(self, encoded: jax.Array, queries: Queries) -> jax.Array:
        history = recent_items(self, queries)
        states = self.states(emphasized(lookup(encoded, history), queries.weights), history >= 0)
        return cosine_scaled(latest(states, history >= 0), self.cosine)

    def item_vectors(self, encoded: jax.Array, items: jax.Array | None = None) -> jax.Array:
        return cosine_scaled(lookup(encoded, items), self.cosine)

    def batch_vectors(self, encoded: jax.Array, batch: Batch) -> jax.Array:
        """Each position of each line is a row."""
        lines = batch.queries.history
        events = emphasized(lookup(encoded, lines), batch.queries.weights)
        states = self.states(events, jnp.reshape(batch.owners, lines.shape))
        return cosine_scaled(states.reshape(-1, self.dim), self.cosine)

    def terms(self, encoded: jax.Array, batch: Batch) -> dict[str, Term]:
        return {"rank": self.rank_term(encoded, batch, self.batch_vectors(encoded, batch))}
