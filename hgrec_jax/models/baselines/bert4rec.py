"""BERT4Rec (Sun et al., CIKM 2019): attention in both directions, trained to fill in hidden items."""

from functools import partial
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from hgrec_jax.batching.batches import Batch
from hgrec_jax.batching.cloze import Cloze
from hgrec_jax.batching.queries import Queries
from hgrec_jax.batching.samplers import Sampler
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.fields import Rate, Size
from hgrec_jax.layers.arrays import emphasized, lookup
from hgrec_jax.layers.attention import TransformerBlock, with_positions
from hgrec_jax.layers.modules import Linear, dropout
from hgrec_jax.models.baselines.sequential import SequentialModel
from hgrec_jax.models.contract import Config
from hgrec_jax.models.recipes import softmax_recipe

_GELU = partial(nn.gelu, approximate=False)


class BERT4Rec(SequentialModel):
    """`score = GELU(h W + b) Xᵀ + c`, where `h` is the state of a mask token that follows the history.

    Attributes:
        hidden_share: the share of events that training hides. In a tenth of the sequences it hides only the
            last. The paper has 0.6 on Beauty, and 0.2 on MovieLens 1M.
    """

    blocks: Size = 2
    heads: Size = 2
    dropout: Rate = 0.2
    hidden_share: Rate = 0.6

    repeated: ClassVar = ("blocks",)
    tuned_fields: ClassVar = {"history": 20}
    extras: ClassVar = {"segments": np.zeros((1, 1), np.int32), "places": np.zeros(1, np.int32)}

    def setup(self) -> None:
        start = nn.initializers.normal(0.05)
        self.mask_token = self.param("mask_token", start, (self.dim,))
        self.positions = self.param("positions", start, (self.history + 1, self.dim))
        block = partial(TransformerBlock, self.heads, self.dropout, widening=4, activation=_GELU)
        self.transformer = [block() for _ in range(self.blocks)]
        self.norm = nn.LayerNorm()
        self.output = Linear(self.dim)  # W and b

    def _states(self, events: jax.Array, segments: jax.Array) -> jax.Array:
        """Positions with equal `segments` are one sequence, and see each other."""
        states = with_positions(self.positions, events, segments) * self.dim**0.5
        states = dropout(self, states, self.dropout)
        for block in self.transformer:
            states = block(states, segments[:, None] == segments[..., None])
        return states

    def _predicted(self, states: jax.Array) -> jax.Array:
        """With a last entry of 1, which meets the item's bias `c`."""
        return jnp.pad(_GELU(self.output(self.norm(states))), ((0, 0), (0, 1)), constant_values=1)

    def query_vectors(self, encoded: jax.Array, queries: Queries) -> jax.Array:
        history, events = self._events(encoded[:, :-1], queries)
        mask_token = jnp.broadcast_to(self.mask_token, (len(events), 1, self.dim))
        real = jnp.pad(history >= 0, ((0, 0), (0, 1)), constant_values=True)
        return self._predicted(self._states(jnp.hstack([events, mask_token]), real)[:, -1])

    def batch_vectors(self, encoded: jax.Array, batch: Batch) -> jax.Array:
        """Each hidden position is a row."""
        lines, places = batch.queries.history, batch.extras["places"]
        is_hidden = jnp.zeros(lines.size, bool).at[places].max(batch.valid).reshape(*lines.shape, 1)
        events = emphasized(lookup(encoded[:, :-1], lines), batch.queries.weights)
        states = self._states(jnp.where(is_hidden, self.mask_token, events), batch.extras["segments"])
        return self._predicted(states.reshape(-1, self.dim)[places])

    @property
    def _table_width(self) -> int:
        """The table is `[X ; c]`, so that a new item gets its bias from its features too."""
        return self.dim + 1

    def examples(self, train: Interactions) -> Sampler:
        return Cloze(train, history=self.history, share=self.hidden_share)

    def recipe(self, train: Interactions) -> Config:
        return softmax_recipe(train, steps=2400)
