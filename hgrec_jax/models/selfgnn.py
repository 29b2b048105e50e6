"""SelfGNN (Liu, Xia and Huang, SIGIR 2024): short-term graphs, two levels of attention, and denoising.

The step numbers are those of docs/selfgnn.md.
"""

from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from hgrec_jax import losses
from hgrec_jax.batching.batches import Batch
from hgrec_jax.batching.edge_pairs import ONE_EDGE_PAIR, UsersEdgePairs
from hgrec_jax.batching.queries import Queries
from hgrec_jax.batching.samplers import Prefixes, Sampler, Streams, WithExtras
from hgrec_jax.data import periods
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.errors import HgrecError
from hgrec_jax.fields import Count, Positive, Rate, Size, Weight
from hgrec_jax.graphs.build import user_item_graph
from hgrec_jax.graphs.features import item_features
from hgrec_jax.graphs.product import Matrix, propagate
from hgrec_jax.graphs.weights import drop_edges, normalize
from hgrec_jax.layers.arrays import cosine_scaled, emphasized, latest, lookup, mean_over, steps_back
from hgrec_jax.layers.fast_forms import on_flat_nodes, summed_attention
from hgrec_jax.layers.item_encoder import with_features, without_new_items
from hgrec_jax.layers.modules import (
    Linear,
    SelfAttention,
    TransformerBlock,
    causal_states,
    dropout,
    expose,
    with_positions,
)
from hgrec_jax.models.contract import Graphs, Model, by_bucket, check_heads
from hgrec_jax.models.hidden_targets import without_targets
from hgrec_jax.models.recipes import softmax_recipe
from hgrec_jax.models.terms import Term


class Encoded(NamedTuple):
    short_users: list[jax.Array]  # e_t: [users, d] for each interval
    short_items: list[jax.Array]
    long_items: jax.Array | None  # ē: [items, d], or None to work it out for the rows that are asked for


class IntervalLevel(nn.Module):
    """Step 3: from the short-term vectors `e_1..e_T`, each `[nodes, d]`, to the long-term `ē`."""

    heads: int
    gru: bool
    attention: bool
    layer_norm: bool
    residual: bool

    @nn.compact
    def __call__(self, short: list[jax.Array]) -> jax.Array:
        long = self._through_layers(short)
        if not self.residual:
            return long
        return sum(short) / len(short) + self.param("gain", nn.initializers.constant(0.1), ()) * long

    @nn.nowrap
    def _through_layers(self, short: list[jax.Array]) -> jax.Array:
        if self.gru:
            cell, state, states = nn.GRUCell(short[0].shape[-1], name="gru"), jnp.zeros_like(short[0]), []
            for vectors in short:
                state, _ = cell(state, vectors)
                states.append(state)
            short = states
        if not self.attention:
            return jnp.asarray(sum(short))
        if self.layer_norm:
            short = list(map(nn.LayerNorm(name="norm"), short))
        linear = partial(Linear, short[0].shape[-1], use_bias=False)
        queries, keys, values = (list(map(linear(name=name), short)) for name in ("query", "key", "value"))
        long, weights = summed_attention(queries, keys, values, self.heads)
        expose(self, "attention", jnp.stack(weights, axis=-1))
        return long


class SelfGNN(Model):
    """Next-item recommendation from user, item and time.

    `graphs` is `{"intervals": [A_1, ..., A_T]}`: one unnormalised users × items matrix an interval.
    Queries use `users` and `history`. The fields are described in docs/selfgnn.md.
    """

    dim: Size = 64
    intervals: Size = 3
    equal: Literal["width", "count"] = "width"
    layers: Count = 2
    attention_layers: Count = 1
    heads: Size = 16
    history: Size = 200
    weight_dim: Size = 48
    slope: float = 0.5
    layer_norm: bool = False
    cosine: Positive | None = None
    # Ablations.
    gru: bool = True
    interval_attention: bool = True
    instance_level: bool = True
    personal_weights: bool = True
    # Training only.
    edge_dropout: Rate = 0.5
    dropout: Rate = 0.0
    user_dropout: Rate = 0.0
    hide_targets: bool = False
    last_targets: Size | None = None
    edge_pairs: Size = 40
    # Our own changes to steps 2, 3 and 4.
    smoothing: Weight | None = None
    residual: bool = False
    causal: bool = False

    requires: ClassVar = frozenset({"users", "time"})
    reads_features: ClassVar = True
    repeated: ClassVar = ("intervals", "layers", "attention_layers")
    tuned_fields: ClassVar = {
        "intervals": 2,
        "equal": "count",
        "layers": 1,
        "heads": 1,
        "history": 20,
        "cosine": 12.0,
        "edge_dropout": 0.0,
        "dropout": 0.4,
        "user_dropout": 0.8,
        "hide_targets": True,
        "edge_pairs": 1,
        "smoothing": 2.5,
        "residual": True,
        "causal": True,
        "attention_layers": 2,
    }
    earlier_tuned_fields: ClassVar = {
        "layers": 3,
        "heads": 2,
        "history": 4,
        "edge_dropout": 0.4,
        "dropout": 0.3,
        "smoothing": None,
        "residual": False,
        "causal": False,
        "attention_layers": 1,
    }
    ablations: ClassVar = {
        "no denoising": {"loss_weights.denoise": 0},
        "no personal weights": {"model.personal_weights": False},
        "no short-term graphs": {"model.intervals": 1},
        "no interval attention": {"model.interval_attention": False},
        "no GRU": {"model.gru": False},
        "no instance level": {"model.instance_level": False},
    }
    extras: ClassVar = {"edge_pairs": ONE_EDGE_PAIR}

    @nn.nowrap
    def check_fields(self) -> None:
        super().check_fields()
        check_heads(self)

    @property
    def _trains_on_lines(self) -> bool:
        """Causal blocks answer all of a history's prefixes in one pass."""
        return self.causal and self.instance_level and self.last_targets is None

    def recipe(self, train: Interactions) -> dict[str, Any]:
        return softmax_recipe(
            train,
            steps=1000 if self._trains_on_lines else 400,
            graph_passes=48,
            by_user=self.last_targets is not None,
            losses={"denoise": losses.agreement, "l2": losses.squared_norm},
            loss_weights={"denoise": 1e-6, "l2": 0.0},
        )

    def graphs(self, train: Interactions) -> Graphs:
        interval = self._interval_of_events(train)
        intervals = [user_item_graph(train, interval == t) for t in range(self.intervals)]
        return {"intervals": intervals} | item_features(train)

    def examples(self, train: Interactions) -> Sampler:
        edge_pairs = UsersEdgePairs(train, periods=self._interval_of_events(train), pairs=self.edge_pairs)
        if self._trains_on_lines:
            return WithExtras(Streams(train, history=self.history), edge_pairs=edge_pairs)
        return WithExtras(
            Prefixes(train, history=self.history, last=self.last_targets), edge_pairs=edge_pairs
        )

    def _interval_of_events(self, train: Interactions) -> np.ndarray:
        """Step 1."""
        times = train.require_times("SelfGNN")
        cut = periods.equal_width if self.equal == "width" else periods.equal_count
        return periods.period_of(times, cut(times, self.intervals))

    def setup(self) -> None:
        level = partial(
            IntervalLevel, self.heads, self.gru, self.interval_attention, self.layer_norm, self.residual
        )
        self.user_level, self.item_level = level(), level()
        if self.instance_level:
            self.positions = self.param(
                "positions", nn.initializers.xavier_uniform(), (self.history, self.dim)
            )
            self.instance = [SelfAttention(self.heads, self.layer_norm) for _ in range(self.attention_layers)]
            self.transformer = [
                TransformerBlock(self.heads, self.dropout) for _ in range(self.attention_layers)
            ]
            self.norm = nn.LayerNorm()
        self.weight_hidden, self.weight_output = Linear(self.weight_dim), Linear(1)

    def training_graphs(self, graphs: Graphs, batch: Batch) -> Graphs:
        if not self.hide_targets:
            return graphs
        return graphs | {"intervals": without_targets(graphs["intervals"], batch)}

    @nn.compact
    def encode(self, graphs: Graphs) -> Encoded:
        if len(graphs["intervals"]) != self.intervals:
            raise HgrecError(
                f"SelfGNN has intervals={self.intervals} but got {len(graphs['intervals'])} matrices"
            )
        start, (n_users, n_items) = nn.initializers.normal(0.02), graphs["intervals"][0].shape

        def item_table(t: int) -> jax.Array:
            ids = self.param(f"items_{t}", start, (n_items, self.dim))
            return with_features(self, graphs, ids, f"features_{t}")

        short_users, short_items, shared = [], [], None if self.smoothing is None else item_table(0)
        for t, graph in enumerate(graphs["intervals"]):
            graph = normalize(without_new_items(graphs, graph))
            if self.edge_dropout and self.is_training:
                graph = drop_edges(self.make_rng("dropout"), graph, self.edge_dropout)
            if shared is None:
                users = self.param(f"users_{t}", start, (n_users, self.dim))
                users, items = self._short_term(graph, users, item_table(t))
            else:
                users, items = self._smoothed(graph, shared)
            short_users.append(users)
            short_items.append(items)
        return Encoded(short_users, short_items, self.item_level(short_items))

    def _short_term(self, graph: Matrix, users: jax.Array, items: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Step 2."""
        user_sum, item_sum = users, items
        for _ in range(self.layers):
            users, items = (
                users + nn.leaky_relu(propagate(graph, items), self.slope),
                items + nn.leaky_relu(propagate(graph.T, users), self.slope),
            )
            user_sum, item_sum = user_sum + users, item_sum + items
        return user_sum, item_sum

    def _smoothed(self, graph: Matrix, items: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Step 2 with `smoothing`: linear, and with no table of users."""
        user_sum, item_sum = jnp.zeros((graph.shape[0], self.dim)), items
        items = items * (self.smoothing or 0)
        for _ in range(self.layers):
            items = propagate(graph.T, users := propagate(graph, items))
            user_sum, item_sum = user_sum + users, item_sum + items
        return user_sum, item_sum

    def _long_users(self, encoded: Encoded, users: jax.Array) -> jax.Array:
        return self.user_level([lookup(table, users) for table in encoded.short_users])

    def _long_items(self, encoded: Encoded, items: jax.Array | None) -> jax.Array:
        if encoded.long_items is not None:
            return lookup(encoded.long_items, items)
        return on_flat_nodes(
            lambda rows: self.item_level([lookup(x, rows) for x in encoded.short_items]), items
        )

    def _instance_level(self, encoded: Encoded, queries: Queries) -> jax.Array:
        """Step 4: `ẽ`. Position 0 is the latest item."""
        back = steps_back(queries.history >= 0)
        real = (queries.history >= 0) & (back < self.history)
        sequence = emphasized(self._long_items(encoded, queries.history), queries.weights)
        if not self.instance_level:
            return mean_over(sequence, real)
        if self.causal:
            return latest(self._states(sequence, real), real)
        sequence = dropout(self, sequence + lookup(self.positions, back), self.dropout)
        for attention in self.instance:
            sequence += nn.leaky_relu(attention(sequence, real[:, None]), self.slope)
        return jnp.einsum("rk,rkd->rd", 1.0 * real, sequence)

    def _states(self, events: jax.Array, segments: jax.Array) -> jax.Array:
        """Step 4 with `causal`."""
        events = dropout(self, with_positions(self.positions, events * self.dim**0.5, segments), self.dropout)
        return self.norm(causal_states(self.transformer, events, segments))

    def _combine(self, long_users: jax.Array, users: jax.Array, from_history: jax.Array | int) -> jax.Array:
        """Step 5: `ē_u + ẽ_u`."""
        present = dropout(self, (users >= 0).astype(long_users.dtype), self.user_dropout)[:, None] > 0
        if not self.instance_level:
            from_history *= ~present  # it only stands in for a missing user
        return cosine_scaled(long_users * present + from_history, self.cosine)

    def query_vectors(self, encoded: Encoded, queries: Queries) -> jax.Array:
        from_history = 0 if queries.history is None else self._instance_level(encoded, queries)
        users = jnp.full(len(queries.history), -1) if queries.users is None else queries.users
        return self._combine(self._long_users(encoded, users), users, from_history)

    def item_vectors(self, encoded: Encoded, items: jax.Array | None = None) -> jax.Array:
        return cosine_scaled(self._long_items(encoded, items), self.cosine)

    def batch_vectors(self, encoded: Encoded, batch: Batch, long_users: jax.Array | None = None) -> jax.Array:
        long_users = self._long_users(encoded, batch.owners) if long_users is None else long_users
        if not self._trains_on_lines:
            return self._combine(
                long_users, batch.owners, by_bucket(partial(self._instance_level, encoded), batch)
            )
        lines = batch.queries.history
        events = emphasized(self._long_items(encoded, lines), batch.queries.weights)
        states = self._states(events, jnp.reshape(batch.owners, lines.shape))
        return self._combine(long_users, batch.owners, states.reshape(-1, self.dim))

    def terms(self, encoded: Encoded, batch: Batch) -> dict[str, Term]:
        if _item_rows(batch) < len(encoded.short_items[0]):
            encoded = encoded._replace(long_items=None)
        long_users = self._long_users(encoded, batch.owners)
        vectors = self.batch_vectors(encoded, batch, long_users)
        terms = {
            "rank": self.rank_term(encoded, batch, vectors),
            "denoise": self._denoising(encoded, batch, long_users),
        }
        decayed = ("users_", "items_", "positions", "weight_")
        params = [value for name, value in self.variables["params"].items() if name.startswith(decayed)]
        return terms | {"l2": Term(*(leaf for leaf in jax.tree.leaves(params) if leaf.ndim > 1))}

    def _denoising(self, encoded: Encoded, batch: Batch, long_users: jax.Array) -> Term:
        """Step 6: `d1` and `d2` for each pair of edges."""
        pairs = batch.extras["edge_pairs"]

        def in_interval(tables: list[jax.Array], nodes: jax.Array) -> jax.Array:
            rows = (
                lookup(table, jnp.where(pairs.periods[:, None] == t, nodes, -1))
                for t, table in enumerate(tables)
            )
            return jnp.asarray(sum(rows))

        def likelihood(users: jax.Array, items: jax.Array) -> jax.Array:
            return nn.leaky_relu(users * items, self.slope).sum(axis=-1)

        short_user, long_user = (
            in_interval(encoded.short_users, batch.owners[pairs.rows]),
            long_users[pairs.rows],
        )
        short = likelihood(short_user, in_interval(encoded.short_items, pairs.items))
        long = jax.lax.stop_gradient(likelihood(long_user, self._long_items(encoded, pairs.items)))
        if self.personal_weights:
            hidden = nn.leaky_relu(
                self.weight_hidden(long_user + short_user + long_user * short_user), self.slope
            )
            long *= nn.sigmoid(self.weight_output(hidden))[..., 0]
        return Term(long[:, 0] - long[:, 1], short[:, 0] - short[:, 1], where=pairs.valid)


def _item_rows(batch: Batch) -> float:
    """How many item vectors a batch reads, repeats included."""
    if batch.negatives.items is None:
        return float("inf")
    histories = sum(queries.history.size for queries in batch.query_buckets())
    return histories + batch.extras["edge_pairs"].items.size + batch.targets.size + batch.negatives.items.size
