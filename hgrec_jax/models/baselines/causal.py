"""What SASRec and GRU4Rec share: a state for each position, from that position and the ones before it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hgrec_jax.batching.batches import Batch
from hgrec_jax.batching.queries import Queries
from hgrec_jax.batching.samplers import Sampler, Streams
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.fields import Positive, Rate
from hgrec_jax.layers.arrays import cosine_scaled, emphasized, latest, lookup
from hgrec_jax.models.baselines.sequential import SequentialModel
from hgrec_jax.models.recipes import softmax_recipe

_SHORT_HISTORY, _LONGEST_HISTORY = 20, 128
_FEW_EVENTS, _MANY_EVENTS = 20, 200  # of an item, on average


class CausalModel(SequentialModel):
    dropout: Rate = 0.2
    cosine: Positive | None = None

    @classmethod
    def fields_for(cls, train: Interactions) -> dict[str, Any]:
        """Where most histories are long, it reads more. With more events an item, it may learn more."""
        usual = np.median(np.diff(train.offsets))
        if usual <= _SHORT_HISTORY:
            return {}
        plenty = np.interp(np.log(len(train) / train.n_items), np.log([_FEW_EVENTS, _MANY_EVENTS]), [0, 1])
        return {
            "history": int(min(2 ** np.ceil(np.log2(usual)), _LONGEST_HISTORY)),
            "dropout": round(float(0.4 - 0.3 * plenty), 2),
            "dim": 96 if plenty == 1 else 64,
            "cosine": round(float(12 + 8 * plenty), 0),
        }

    def states(self, items: jax.Array, segments: jax.Array) -> jax.Array:
        """From `[lines, length, d]` to the same shape. Each run of equal `segments` is a sequence."""
        raise NotImplementedError

    def recipe(self, train: Interactions) -> dict[str, Any]:
        return softmax_recipe(train, steps=1200)

    def examples(self, train: Interactions) -> Sampler:
        return Streams(train, history=self.history)

    def query_vectors(self, encoded: jax.Array, queries: Queries) -> jax.Array:
        history, events = self._events(encoded, queries)
        states = self.states(events, history >= 0)
        return cosine_scaled(latest(states, history >= 0), self.cosine)

    def item_vectors(self, encoded: jax.Array, items: jax.Array | None = None) -> jax.Array:
        return cosine_scaled(lookup(encoded, items), self.cosine)

    def batch_vectors(self, encoded: jax.Array, batch: Batch) -> jax.Array:
        """Each position of each line is a row."""
        lines = batch.queries.history
        events = emphasized(lookup(encoded, lines), batch.queries.weights)
        states = self.states(events, jnp.reshape(batch.owners, lines.shape))
        return cosine_scaled(states.reshape(-1, self.dim), self.cosine)
