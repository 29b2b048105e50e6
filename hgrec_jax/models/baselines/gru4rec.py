"""GRU4Rec (Hidasi et al., ICLR 2016), with one item table for input and output."""

from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from hgrec_jax.layers.modules import Linear, dropout
from hgrec_jax.models.baselines.causal import CausalModel
from hgrec_jax.models.transforms.priors import WithPriors
from hgrec_jax.models.transforms.repeats import WithRepeats


class GRU4Rec(WithRepeats, WithPriors, CausalModel):
    """One GRU layer over the history."""

    tuned_fields: ClassVar = {"cosine": 12.0, "dropout": 0.3, "history": 20}

    def setup(self) -> None:
        super().setup()
        self.from_item = Linear(3 * self.dim)
        self.from_state = self.param("from_state", nn.initializers.orthogonal(), (self.dim, 3 * self.dim))

    def states(self, items: jax.Array, segments: jax.Array) -> jax.Array:
        inputs = self.from_item(dropout(self, items * self.dim**0.5, self.dropout))
        continues = segments == jnp.roll(segments, 1, axis=1)

        def step(state: jax.Array, position: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            state *= position[1][:, None]
            item, past = jnp.split(position[0], 3, axis=1), jnp.split(state @ self.from_state, 3, axis=1)
            reset, keep = nn.sigmoid(item[0] + past[0]), nn.sigmoid(item[1] + past[1])
            state = keep * state + (1 - keep) * jnp.tanh(item[2] + reset * past[2])
            return state, state

        _, states = jax.lax.scan(step, jnp.zeros_like(items[:, 0]), (inputs.swapaxes(0, 1), continues.T))
        return states.swapaxes(0, 1)
