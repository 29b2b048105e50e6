"""SHT (Xia, Huang and Zhang, KDD 2022): a local graph, a hypergraph transformer, and the solidity of edges.

The step numbers are those of docs/sht.md.
"""

from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from hgrec_jax import losses
from hgrec_jax.batching.batches import Batch
from hgrec_jax.batching.edge_pairs import ONE_EDGE_PAIR, RandomEdgePairs
from hgrec_jax.batching.queries import Queries
from hgrec_jax.batching.samplers import Pairs, Sampler, WithExtras
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.fields import Count, Positive, Rate, Size
from hgrec_jax.graphs.build import user_item_graph
from hgrec_jax.graphs.features import item_features
from hgrec_jax.graphs.product import propagate, to_scipy
from hgrec_jax.graphs.weights import normalize
from hgrec_jax.layers.arrays import cosine_scaled, lookup
from hgrec_jax.layers.fast_forms import on_flat_nodes
from hgrec_jax.layers.item_encoder import with_features, without_new_items
from hgrec_jax.layers.modules import Linear
from hgrec_jax.models.contract import Graphs, Model, Trained, check_heads, user_or_history
from hgrec_jax.models.hidden_targets import can_be_hidden, graphs_without_targets
from hgrec_jax.models.recipes import dot_product_recipe
from hgrec_jax.models.terms import Term, batch_vectors_term

_XAVIER = nn.initializers.xavier_uniform()


class Side(NamedTuple):
    """The users or the items. The transformer is linear in a node's vector, so `ê = ẽ @ transform`."""

    raw: jax.Array  # e: [nodes, d]
    local: jax.Array  # ẽ
    transform: jax.Array  # [d, d]
    key: jax.Array  # K: [d, d]
    hyperedges: jax.Array  # Z: [hyperedges, d]

    def final(self, nodes: jax.Array | None) -> jax.Array:
        return on_flat_nodes(lambda rows: lookup(self.local, rows) @ self.transform, nodes)


class Sides(NamedTuple):
    users: Side
    items: Side


def _solidity_table(trained: Trained) -> pd.DataFrame:
    users, items = to_scipy(trained.graphs["interactions"]).nonzero()
    blocks = [slice(start, start + 2**16) for start in range(0, len(users), 2**16)]
    solidity, scores = np.hstack([trained.apply("solidity", users[block], items[block]) for block in blocks])
    ids = {"user": trained.user_ids[users], "item": trained.item_ids[items]}
    return pd.DataFrame(ids | {"solidity": solidity, "score": scores})


class SHT(Model):
    """Top-N recommendation from user and item.

    `graphs` is `{"interactions": A}`: the unnormalised users × items matrix. Queries use `users`, and
    `history` where there is no user. The fields are described in docs/sht.md.
    """

    dim: Size = 32
    hyperedges: Size = 128
    heads: Size = 2
    layers: Count = 2
    local_layers: Count = 2
    slope: float = 0.5
    variant: Literal["released", "paper"] = "released"
    history: Size = 50
    cosine: Positive | None = None
    unit_sums: bool = False
    layer_bound: Positive | None = None
    # Ablations.
    hyperedge_mixing: bool = True
    meta_network: bool = True
    # Training only.
    solidity_scale: Positive | None = None
    edge_share: Rate = 0.1
    pairs_per_user: Size | None = None
    l2_on: Literal["parameters", "batch"] = "parameters"
    hide_targets: bool = False

    requires: ClassVar = frozenset({"users"})
    reads_features: ClassVar = True
    repeated: ClassVar = ("layers", "local_layers")
    tuned_fields: ClassVar = {
        "dim": 64,
        "local_layers": 3,
        "unit_sums": True,
        "layer_bound": 0.5,
        "l2_on": "batch",
        "edge_share": 0.005,
        "hide_targets": True,
    }
    earlier_tuned_fields: ClassVar = {"hide_targets": False}
    ablations: ClassVar = {
        "no solidity loss": {"loss_weights.solidity": 0},
        "no local graph": {"model.local_layers": 0},
        "no transformer": {"model.layers": 0},
        "no hyperedge mixing": {"model.hyperedge_mixing": False},
        "one layer": {"model.layers": 1},
        "no meta network": {"model.meta_network": False},
    }
    extras: ClassVar = {"edge_pairs": ONE_EDGE_PAIR}
    serves: ClassVar = {"solidity": _solidity_table}

    @nn.nowrap
    def check_fields(self) -> None:
        super().check_fields()
        check_heads(self)

    def recipe(self, train: Interactions) -> dict[str, Any]:
        on_batch = self.l2_on == "batch"
        return dot_product_recipe(
            train,
            learning_rate=0.025 if on_batch else 0.003,
            by_user=self.pairs_per_user is not None,
            losses={
                "solidity": losses.agreement,
                "l2": losses.squared_norm,
            },
            loss_weights={
                "solidity": 1e-5,
                "l2": 0.128 if on_batch else 5e-6,
            },
        )

    def graphs(self, train: Interactions) -> Graphs:
        return {"interactions": user_item_graph(train)} | item_features(train)

    def examples(self, train: Interactions) -> Sampler:
        edge_pairs = RandomEdgePairs(train, share=self.edge_share)
        among = can_be_hidden(train) if self.hide_targets and self.pairs_per_user is None else None
        return WithExtras(Pairs(train, per_user=self.pairs_per_user, among=among), edge_pairs=edge_pairs)

    def training_graphs(self, graphs: Graphs, batch: Batch) -> Graphs:
        return graphs_without_targets(graphs, batch) if self.hide_targets else graphs

    def setup(self) -> None:
        dense = partial(Linear, kernel_init=_XAVIER)
        self.meta_weights, self.meta_bias = dense(self.dim**2), dense(self.dim)
        self.fixed_map = dense(self.dim)
        self.solidity_hidden, self.solidity_output = dense(self.dim), dense(1, use_bias=False)

    @nn.compact
    def encode(self, graphs: Graphs) -> Sides:
        graph = normalize(without_new_items(graphs, graphs["interactions"]))
        raw_users = local_users = users = self.param("users", _XAVIER, (graph.shape[0], self.dim))
        ids = self.param("items", _XAVIER, (graph.shape[1], self.dim))
        raw_items = local_items = items = with_features(self, graphs, ids)
        for _ in range(self.local_layers):  # step 1
            users, items = propagate(graph, items), propagate(graph.T, users)
            local_users, local_items = local_users + users, local_items + items

        def maps(owner: str) -> list[jax.Array]:
            return [self.param(f"{owner}_{name}", _XAVIER, (self.dim, self.dim)) for name in ("key", "value")]

        user_maps, item_maps = (
            [maps("shared")] * 2 if self.variant == "released" else map(maps, Sides._fields)
        )
        user_side = self._side("users", raw_users, local_users, *user_maps)
        return Sides(user_side, self._side("items", raw_items, local_items, *item_maps))

    def _side(self, name: str, raw: jax.Array, local: jax.Array, key: jax.Array, value: jax.Array) -> Side:
        """Steps 2 to 4. A layer's output is `local @ layer`, so sums over nodes need only the Gram matrix."""
        hyperedges = self.param(f"{name}_hyperedges", _XAVIER, (self.hyperedges, self.dim))
        same_head = jnp.kron(jnp.eye(self.heads), jnp.ones((self.dim // self.heads,) * 2))
        gram = local.T @ local
        if self.unit_sums:
            gram /= jnp.maximum(jnp.trace(gram), 1e-12)
        layer = jnp.eye(self.dim)
        total = layer * (self.variant == "released" or self.layers == 0)
        for number in range(self.layers):
            keys = key if self.variant == "released" else layer @ key
            if self.is_mutable_collection("intermediates"):  # only then is it worth forming
                heads = (x.reshape(len(x), self.heads, -1) for x in (local @ keys, hyperedges))
                self.sow("intermediates", f"{name}_assignments", jnp.einsum("nhc,khc->nhk", *heads))
            edges = hyperedges @ (same_head * (keys.T @ gram @ layer @ value))
            for round_ in range(2 * self.hyperedge_mixing):
                mixing = self.param(f"mixing_{name}_{number}_{round_}", _XAVIER, (self.hyperedges,) * 2)
                edges += nn.leaky_relu(mixing @ edges, self.slope)
            layer = keys @ (same_head * (hyperedges.T @ edges @ value))
            if self.layer_bound is not None:
                layer *= jax.lax.rsqrt(1 + jnp.square(layer).sum() / self.layer_bound**2)
            total += layer
        return Side(raw, local, total, key, hyperedges)

    def query_vectors(self, encoded: Sides, queries: Queries) -> jax.Array:
        users, items = (side.final for side in encoded)
        return cosine_scaled(user_or_history(self, queries, users, items), self.cosine)

    def item_vectors(self, encoded: Sides, items: jax.Array | None = None) -> jax.Array:
        return cosine_scaled(encoded.items.final(items), self.cosine)

    def solidity(self, encoded: Sides, users: jax.Array, items: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Step 6: each edge's solidity `s`, from 0 to 1, and its raw score `ŝ`."""

        def adapted(side: Side, nodes: jax.Array | None) -> jax.Array:
            if not self.meta_network:
                return nn.leaky_relu(self.fixed_map(lookup(side.local, nodes) @ side.key), self.slope)
            mean = side.hyperedges.mean(axis=0)
            weights = side.key @ self.meta_weights(mean).reshape(self.dim, self.dim)
            return nn.leaky_relu(lookup(side.local, nodes) @ weights + self.meta_bias(mean), self.slope)

        shape, users, items = users.shape, users.ravel(), items.ravel()
        user, item = (
            on_flat_nodes(partial(adapted, side), nodes, len(side.local))
            for side, nodes in zip(encoded, (users, items), strict=True)
        )
        hidden = self.solidity_hidden(jnp.concatenate([user, item], axis=-1))
        if self.variant == "released":
            hidden = nn.leaky_relu(hidden, self.slope) + user + item
        else:
            hidden = nn.leaky_relu(hidden + user + item, self.slope)
        tables = [side.local if self.variant == "released" else side.raw for side in encoded]
        scores = jnp.einsum("ed,ed->e", tables[0][users], tables[1][items])
        return nn.sigmoid(self.solidity_output(hidden)).reshape(shape), scores.reshape(shape)

    def terms(self, encoded: Sides, batch: Batch) -> dict[str, Term]:
        vectors, pairs = self.query_vectors(encoded, batch.queries), batch.extras["edge_pairs"]
        solidity, scores = self.solidity(encoded, pairs.users, pairs.items)
        solidity *= self.solidity_scale or (10 if self.variant == "released" else 1)
        return {
            "rank": self.rank_term(encoded, batch, vectors),
            "solidity": Term(scores[:, 0] - scores[:, 1], solidity[:, 0] - solidity[:, 1], where=pairs.valid),
            "l2": self._regularized(encoded, batch),
        }

    def _regularized(self, encoded: Sides, batch: Batch) -> Term:
        if self.l2_on == "batch":
            return batch_vectors_term(
                batch, encoded.users.raw[batch.owners], partial(lookup, encoded.items.raw)
            )
        decayed = [x for name, x in self.variables["params"].items() if not name.startswith("mixing")]
        return Term(*(leaf for leaf in jax.tree.leaves(decayed) if leaf.ndim > 1))
