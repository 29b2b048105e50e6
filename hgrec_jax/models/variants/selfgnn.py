"""SelfGNNPlus: linear graphs over one item table, and causal blocks, which is close to SASRec."""

from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from hgrec_jax.batching.batches import Batch
from hgrec_jax.batching.samplers import Sampler, Streams
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.fields import Positive, Rate, Weight
from hgrec_jax.graphs.product import Matrix, propagate
from hgrec_jax.layers.arrays import cosine_scaled, emphasized, latest
from hgrec_jax.layers.attention import TransformerBlock, causal_states, with_positions
from hgrec_jax.layers.modules import dropout
from hgrec_jax.models.contract import Config, Graphs
from hgrec_jax.models.selfgnn import Encoded, IntervalLevel, SelfGNN
from hgrec_jax.models.stock import needs_order, needs_users


class SelfGNNPlus(SelfGNN):
    """SelfGNN with our changes to steps 2 to 5.

    The steps and symbols are those of docs/selfgnn.md.

    Attributes:
        smoothing: with `g`, all intervals share one item table `E`, users have none, and step 2 is linear:
            `e_t,item = E + g Σ (A_tᵀ A_t)^l E` for `l` from 1 to `L`. 0 leaves the graphs out.
        residual: `ē` is the mean of the `e_t`, plus step 3's result times a learned number.
        causal: step 4 has SASRec's causal blocks, so one pass trains on all of a history's prefixes.
        cosine: the score is this number times the cosine.
        dropout, user_dropout: on the items of step 4, and on `ē_u`, which trains it for visitors too.
    """

    smoothing: Weight | None = None
    residual: bool = False
    causal: bool = False
    cosine: Positive | None = None
    dropout: Rate = 0.0
    user_dropout: Rate = 0.0

    needs: ClassVar = (needs_users, needs_order)
    tuned_fields: ClassVar = {
        "intervals": 2,
        "equal": "count",
        "layers": 1,
        "attention_layers": 2,
        "heads": 1,
        "history": 20,
        "edge_dropout": 0.0,
        "edge_pairs": 1,
        "smoothing": 2.5,
        "residual": True,
        "causal": True,
        "cosine": 12.0,
        "dropout": 0.4,
        "user_dropout": 0.8,
    }

    def our_recipe(self, train: Interactions, steps: int = 400) -> Config:
        return super().our_recipe(train, 1000 if self._trains_on_lines else steps)

    def setup(self) -> None:
        super().setup()
        self.transformer = [TransformerBlock(self.heads, self.dropout) for _ in range(self.attention_layers)]
        self.norm = nn.LayerNorm()

    # Step 2 with `smoothing` is linear, and has one table of items and none of users.

    def _short_term(self, graphs: Graphs, matrices: list[Matrix]) -> list[tuple[jax.Array, jax.Array]]:
        if self.smoothing is None:
            return super()._short_term(graphs, matrices)
        table = self._item_table(graphs, 0)
        sums = []
        for matrix in matrices:
            user_sum = jnp.zeros((matrix.shape[0], self.dim))
            item_sum = table
            items = table * self.smoothing
            for _ in range(self.layers):
                users = propagate(matrix, items)
                items = propagate(matrix.T, users)
                user_sum += users
                item_sum += items
            sums.append((user_sum, item_sum))
        return sums

    # Step 3 with `residual` only adds to the mean of the short-term vectors.

    @nn.nowrap
    def _interval_level(self) -> IntervalLevel:
        kind = _ResidualLevel if self.residual else IntervalLevel
        return kind(self.heads, self.gru, self.interval_attention, self.layer_norm)

    # Step 4 with `causal` is SASRec's blocks, which answer all of a history's prefixes in one pass.

    @property
    def _trains_on_lines(self) -> bool:
        return self.causal and self.instance_level and self.last_targets is None

    def _targets(self, train: Interactions) -> Sampler:
        return Streams(train, history=self.history) if self._trains_on_lines else super()._targets(train)

    def _attended(self, events: jax.Array, back: jax.Array, real: jax.Array) -> jax.Array:
        if not self.causal:
            return super()._attended(events, back, real)
        return latest(self._states(events, real), real)

    def _placed(self, events: jax.Array, back: jax.Array) -> jax.Array:
        return dropout(self, super()._placed(events, back), self.dropout)

    def _states(self, events: jax.Array, segments: jax.Array) -> jax.Array:
        events = dropout(self, with_positions(self.positions, events * self.dim**0.5, segments), self.dropout)
        return self.norm(causal_states(self.transformer, events, segments))

    def _instances_of(self, encoded: Encoded, batch: Batch) -> jax.Array:
        if not self._trains_on_lines:
            return super()._instances_of(encoded, batch)
        lines = batch.queries.history
        events = emphasized(self._long_items(encoded, lines), batch.queries.weights)
        return self._states(events, jnp.reshape(batch.owners, lines.shape)).reshape(-1, self.dim)

    def batch_vectors(self, encoded: Encoded, batch: Batch) -> jax.Array:
        long_users = self._long_users(encoded, batch.owners)
        return self._combine(long_users, batch.owners >= 0, self._instances_of(encoded, batch))

    # Step 5 may go by the cosine, and in training without the user.

    def _combine(
        self, long_users: jax.Array, has_user: jax.Array, from_history: jax.Array | int
    ) -> jax.Array:
        has_user = dropout(self, has_user.astype(long_users.dtype), self.user_dropout) > 0
        return cosine_scaled(super()._combine(long_users, has_user, from_history), self.cosine)

    def item_vectors(self, encoded: Encoded, items: jax.Array | None = None) -> jax.Array:
        return cosine_scaled(super().item_vectors(encoded, items), self.cosine)


class _ResidualLevel(IntervalLevel):
    @nn.compact
    def __call__(self, short: list[jax.Array]) -> jax.Array:
        long = super().__call__(short)
        return sum(short) / len(short) + self.param("gain", nn.initializers.constant(0.1), ()) * long
