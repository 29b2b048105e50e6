"""SASRec (Kang and McAuley, ICDM 2018): causal self-attention over the history."""

from typing import Any, ClassVar

import flax.linen as nn
import jax

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.fields import Size
from hgrec_jax.layers.attention import GatedBlock, TransformerBlock, causal_states, with_positions
from hgrec_jax.layers.modules import dropout
from hgrec_jax.models.baselines.causal import CausalModel
from hgrec_jax.models.recipes import softmax_recipe
from hgrec_jax.models.transforms.priors import WithPriors
from hgrec_jax.models.transforms.repeats import WithRepeats


class SASRec(WithRepeats, WithPriors, CausalModel):
    """Causal transformer blocks over item and position embeddings (Kang and McAuley, ICDM 2018).

    It has one item table for input and output, and the softmax loss in place of the paper's binary one.
    Position 0 is the oldest item that it reads.

    Attributes:
        gated: the blocks are HSTU's (Zhai et al., 2024), with one head and no bias for gaps in time.
    """

    blocks: Size = 2
    heads: Size = 1
    gated: bool = False

    repeated: ClassVar = ("blocks",)
    leads_on_sessions: ClassVar = True
    tuned_fields: ClassVar = {"cosine": 12.0, "dropout": 0.4, "history": 20}

    @classmethod
    def fields_for(cls, train: Interactions) -> dict[str, Any]:
        of_long_histories = super().fields_for(train)
        return of_long_histories | {"gated": bool(of_long_histories)}

    def recipe(self, train: Interactions) -> dict[str, Any]:
        if not self.gated:
            return super().recipe(train)
        recipe = softmax_recipe(train, steps=1200, graph_passes=256, learning_rate=0.01, epochs=20)
        return recipe | {"negatives": {"shared": 512, "groups": -(-recipe["batch_size"] // 1024)}}

    def setup(self) -> None:
        super().setup()
        self.positions = self.param("positions", nn.initializers.normal(0.05), (self.history, self.dim))
        self.transformer = [
            GatedBlock(self.history, self.dropout)
            if self.gated
            else TransformerBlock(self.heads, self.dropout)
            for _ in range(self.blocks)
        ]
        self.norm = nn.LayerNorm()

    def states(self, items: jax.Array, segments: jax.Array) -> jax.Array:
        items = dropout(self, with_positions(self.positions, items * self.dim**0.5, segments), self.dropout)
        return self.norm(causal_states(self.transformer, items, segments))
