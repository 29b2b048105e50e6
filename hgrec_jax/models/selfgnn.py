"""SelfGNN (Liu, Xia and Huang, SIGIR 2024): short-term graphs, two levels of attention, and denoising.

The step numbers are those of docs/selfgnn.md. Its training is in presets/, and our changes are in variants/.
"""

from functools import partial
from typing import ClassVar, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from hgrec_jax.batching.batches import Batch
from hgrec_jax.batching.edge_pairs import ONE_EDGE_PAIR, UsersEdgePairs
from hgrec_jax.batching.queries import Queries
from hgrec_jax.batching.samplers import Prefixes, Sampler, WithExtras
from hgrec_jax.data import periods
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.errors import HgrecError
from hgrec_jax.fields import Count, Rate, Size
from hgrec_jax.graphs.build import user_item_graph
from hgrec_jax.graphs.features import item_features
from hgrec_jax.graphs.product import Matrix, propagate
from hgrec_jax.graphs.weights import drop_edges, normalize
from hgrec_jax.layers.arrays import emphasized, lookup, mean_over, steps_back
from hgrec_jax.layers.attention import SelfAttention
from hgrec_jax.layers.fast_forms import on_flat_nodes, summed_attention
from hgrec_jax.layers.modules import Linear, expose
from hgrec_jax.models.contract import Graphs, by_bucket
from hgrec_jax.models.presets.selfgnn import SelfGNNPresets
from hgrec_jax.models.terms import Term
from hgrec_jax.models.transforms.item_features import with_features

_START = nn.initializers.normal(0.02)


class Encoded(NamedTuple):
    short_users: list[jax.Array]  # e_t: [users, d] for each interval
    short_items: list[jax.Array]
    long_items: jax.Array | None  # ē: [items, d], or None to work it out for the rows that are asked for


class SelfGNN(SelfGNNPresets):
    """Next-item recommendation from user, item and time.

    `graphs` is `{"intervals": [A_1, ..., A_T]}`: one unnormalised users × items matrix an interval. Queries
    use `users` and `history`.

    The steps and symbols are those of docs/selfgnn.md.

    Attributes:
        intervals, layers, attention_layers, history: `T`, `L`, `L_a` and `M`.
        equal: whether intervals have equal lengths or equal numbers of events.
        weight_dim, slope: the width of `W1`, and LeakyReLU's slope.
        layer_norm: a layer norm before each attention, as in the authors' code.
        last_targets: an epoch takes one of each user's last `n` events. By default it takes all.
        edge_pairs: the most denoising pairs for each of a batch's users and each interval.
    """

    dim: Size = 64  # d
    intervals: Size = 3  # T
    equal: Literal["width", "count"] = "width"
    layers: Count = 2  # L
    attention_layers: Count = 1  # L_a
    heads: Size = 16
    history: Size = 200  # M
    weight_dim: Size = 48
    slope: float = 0.5
    layer_norm: bool = False
    edge_dropout: Rate = 0.5
    last_targets: Size | None = None
    edge_pairs: Size = 40
    # The paper's ablations.
    gru: bool = True
    interval_attention: bool = True
    instance_level: bool = True
    personal_weights: bool = True

    def setup(self) -> None:
        self.user_level = self._interval_level()
        self.item_level = self._interval_level()
        if self.instance_level:
            shape = self.history, self.dim
            self.positions = self.param("positions", nn.initializers.xavier_uniform(), shape)
            self.instance = [SelfAttention(self.heads, self.layer_norm) for _ in range(self.attention_layers)]
        self.weight_hidden = Linear(self.weight_dim)
        self.weight_output = Linear(1)

    # Step 1: a graph for each interval.

    def graphs(self, train: Interactions) -> Graphs:
        interval = self._interval_of_events(train)
        intervals = [user_item_graph(train, interval == t) for t in range(self.intervals)]
        return {"intervals": intervals} | item_features(train)

    def _interval_of_events(self, train: Interactions) -> np.ndarray:
        times = train.require_times("SelfGNN")
        cut = periods.equal_width if self.equal == "width" else periods.equal_count
        return periods.period_of(times, cut(times, self.intervals))

    # Step 2: the short-term vectors e_t.

    @nn.compact
    def encode(self, graphs: Graphs) -> Encoded:
        if len(graphs["intervals"]) != self.intervals:
            raise HgrecError(
                f"SelfGNN has intervals={self.intervals} but got {len(graphs['intervals'])} matrices"
            )
        matrices = [normalize(matrix) for matrix in graphs["intervals"]]
        if self.edge_dropout and self.is_training:
            matrices = [drop_edges(self.make_rng("dropout"), x, self.edge_dropout) for x in matrices]
        short_users, short_items = map(list, zip(*self._short_term(graphs, matrices), strict=True))
        return Encoded(short_users, short_items, self.item_level(short_items))

    def _short_term(self, graphs: Graphs, matrices: list[Matrix]) -> list[tuple[jax.Array, jax.Array]]:
        sums = []
        for t, matrix in enumerate(matrices):
            users = user_sum = self.param(f"users_{t}", _START, (matrix.shape[0], self.dim))
            items = item_sum = self._item_table(graphs, t)
            for _ in range(self.layers):
                from_items = nn.leaky_relu(propagate(matrix, items), self.slope)
                from_users = nn.leaky_relu(propagate(matrix.T, users), self.slope)
                users += from_items
                items += from_users
                user_sum += users
                item_sum += items
            sums.append((user_sum, item_sum))
        return sums

    def _item_table(self, graphs: Graphs, t: int) -> jax.Array:
        ids = self.param(f"items_{t}", _START, (graphs["intervals"][t].shape[1], self.dim))
        return with_features(self, graphs, ids, f"features_{t}")

    # Step 3: the interval level gives the long-term vectors ē. Its equations are at the end of the file.

    @nn.nowrap
    def _interval_level(self) -> "IntervalLevel":
        return IntervalLevel(self.heads, self.gru, self.interval_attention, self.layer_norm)

    def _long_users(self, encoded: Encoded, users: jax.Array) -> jax.Array:
        return self.user_level([lookup(table, users) for table in encoded.short_users])

    def _long_items(self, encoded: Encoded, items: jax.Array | None) -> jax.Array:
        if encoded.long_items is not None:
            return lookup(encoded.long_items, items)
        return on_flat_nodes(
            lambda rows: self.item_level([lookup(table, rows) for table in encoded.short_items]), items
        )

    # Step 4: the instance level gives ẽ. Position 0 is the latest item.

    def _instance_level(self, encoded: Encoded, queries: Queries) -> jax.Array:
        back = steps_back(queries.history >= 0)
        real = (queries.history >= 0) & (back < self.history)
        events = emphasized(self._long_items(encoded, queries.history), queries.weights)
        return self._attended(events, back, real) if self.instance_level else mean_over(events, real)

    def _attended(self, events: jax.Array, back: jax.Array, real: jax.Array) -> jax.Array:
        sequence = self._placed(events, back)
        for attention in self.instance:
            sequence += nn.leaky_relu(attention(sequence, real[:, None]), self.slope)
        return jnp.einsum("rk,rkd->rd", 1.0 * real, sequence)

    def _placed(self, events: jax.Array, back: jax.Array) -> jax.Array:
        return events + lookup(self.positions, back)

    # Step 5: score(u, v) = (ē_u + ẽ_u) · ē_v.

    def query_vectors(self, encoded: Encoded, queries: Queries) -> jax.Array:
        from_history = 0 if queries.history is None else self._instance_level(encoded, queries)
        users = jnp.full(len(queries.history), -1) if queries.users is None else queries.users
        long_users = self._long_users(encoded, users)
        self._expose_stability(encoded, users, long_users)
        return self._combine(long_users, users >= 0, from_history)

    def _combine(
        self, long_users: jax.Array, has_user: jax.Array, from_history: jax.Array | int
    ) -> jax.Array:
        if not self.instance_level:
            from_history *= ~has_user[:, None]  # it only stands in for a missing user
        return long_users * has_user[:, None] + from_history

    def item_vectors(self, encoded: Encoded, items: jax.Array | None = None) -> jax.Array:
        return self._long_items(encoded, items)

    # Step 6: denoising compares d1 and d2, on pairs of edges from one interval.

    extras: ClassVar = {"edge_pairs": ONE_EDGE_PAIR}

    def examples(self, train: Interactions) -> Sampler:
        edge_pairs = UsersEdgePairs(train, periods=self._interval_of_events(train), pairs=self.edge_pairs)
        return WithExtras(self._targets(train), edge_pairs=edge_pairs)

    def _targets(self, train: Interactions) -> Sampler:
        return Prefixes(train, history=self.history, last=self.last_targets)

    def _denoising(self, encoded: Encoded, batch: Batch, long_users: jax.Array) -> Term:
        pairs = batch.extras["edge_pairs"]

        def in_interval(tables: list[jax.Array], nodes: jax.Array) -> jax.Array:
            rows = (
                lookup(table, jnp.where(pairs.periods[:, None] == t, nodes, -1))
                for t, table in enumerate(tables)
            )
            return jnp.asarray(sum(rows))

        def likelihood(users: jax.Array, items: jax.Array) -> jax.Array:
            return nn.leaky_relu(users * items, self.slope).sum(axis=-1)

        short_user = in_interval(encoded.short_users, batch.owners[pairs.rows])
        long_user = long_users[pairs.rows]
        short = likelihood(short_user, in_interval(encoded.short_items, pairs.items))
        long = jax.lax.stop_gradient(likelihood(long_user, self._long_items(encoded, pairs.items)))
        if self.personal_weights:
            long *= self._stability(long_user, short_user)
        return Term(long[:, 0] - long[:, 1], short[:, 0] - short[:, 1], where=pairs.valid)

    def _stability(self, long_users: jax.Array, short_users: jax.Array) -> jax.Array:
        hidden = self.weight_hidden(long_users + short_users + long_users * short_users)
        return nn.sigmoid(self.weight_output(nn.leaky_relu(hidden, self.slope)))[..., 0]

    def _expose_stability(self, encoded: Encoded, users: jax.Array, long_users: jax.Array) -> None:
        if self.personal_weights and self.is_mutable_collection("intermediates"):  # no score needs them
            short_users = jnp.stack([lookup(table, users) for table in encoded.short_users], axis=1)
            expose(self, "stability", self._stability(long_users[:, None], short_users))

    # Step 7: the total is ranking + λ1 denoising + λ2 ‖Θ‖².

    def terms(self, encoded: Encoded, batch: Batch) -> dict[str, Term]:
        if _item_rows(batch) < len(encoded.short_items[0]):
            encoded = encoded._replace(long_items=None)
        long_users = self._long_users(encoded, batch.owners)
        vectors = self._combine(long_users, batch.owners >= 0, self._instances_of(encoded, batch))
        rank = self.rank_term(encoded, batch, vectors)
        denoise = self._denoising(encoded, batch, long_users)
        decayed = ("users_", "items_", "positions", "weight_")
        params = [value for name, value in self.variables["params"].items() if name.startswith(decayed)]
        matrices = [leaf for leaf in jax.tree.leaves(params) if leaf.ndim > 1]
        return {"rank": rank, "denoise": denoise, "l2": Term(*matrices)}

    def _instances_of(self, encoded: Encoded, batch: Batch) -> jax.Array:
        return by_bucket(partial(self._instance_level, encoded), batch)


class IntervalLevel(nn.Module):
    """Step 3: a GRU over `e_1..e_T`, each `[nodes, d]`, then self-attention, summed into `ē`."""

    heads: int
    gru: bool
    attention: bool
    layer_norm: bool

    @nn.compact
    def __call__(self, short: list[jax.Array]) -> jax.Array:
        dim = short[0].shape[-1]
        states = short
        if self.gru:
            cell = nn.GRUCell(dim, name="gru")
            state = jnp.zeros_like(short[0])
            states = []
            for vectors in short:
                state, _ = cell(state, vectors)
                states.append(state)
        if not self.attention:
            return jnp.asarray(sum(states))
        if self.layer_norm:
            states = list(map(nn.LayerNorm(name="norm"), states))
        linear = partial(Linear, dim, use_bias=False)
        queries, keys, values = (list(map(linear(name=name), states)) for name in ("query", "key", "value"))
        long, weights = summed_attention(queries, keys, values, self.heads)
        expose(self, "attention", jnp.stack(weights, axis=-1))
        return long


def _item_rows(batch: Batch) -> float:
    """How many item vectors a batch reads, repeats included. If they are few, only those are worked out."""
    if batch.negatives.items is None:
        return float("inf")
    histories = sum(queries.history.size for queries in batch.query_buckets())
    return histories + batch.extras["edge_pairs"].items.size + batch.targets.size + batch.negatives.items.size
