"""SHT (Xia, Huang and Zhang, KDD 2022): a local graph, a hypergraph transformer, and the solidity of edges.

The step numbers are those of docs/sht.md. Its training is in presets/, and our changes are in variants/.
"""

from functools import partial
from typing import ClassVar, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from hgrec_jax.batching.batches import Batch
from hgrec_jax.batching.edge_pairs import ONE_EDGE_PAIR, RandomEdgePairs
from hgrec_jax.batching.queries import Queries
from hgrec_jax.batching.samplers import Pairs, Sampler, WithExtras
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.fields import Count, Positive, Rate, Size
from hgrec_jax.graphs.build import user_item_graph
from hgrec_jax.graphs.features import item_features
from hgrec_jax.graphs.weights import normalize
from hgrec_jax.layers.arrays import lookup
from hgrec_jax.layers.attention import linear_attention
from hgrec_jax.layers.convolutions import graph_convolution
from hgrec_jax.layers.fast_forms import on_flat_nodes
from hgrec_jax.layers.modules import Linear
from hgrec_jax.models.contract import Graphs, user_or_history
from hgrec_jax.models.presets.sht import SHTPresets
from hgrec_jax.models.terms import Term
from hgrec_jax.models.transforms.item_features import with_features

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


class SHT(SHTPresets):
    """Top-N recommendation from user and item.

    `graphs` is `{"interactions": A}`: the unnormalised users × items matrix. Queries use `users`, and
    `history` where there is no user.

    The steps and symbols are those of docs/sht.md.

    Attributes:
        layers, local_layers: `L`, and the hops of step 1.
        variant: the authors' code, or their paper.
        solidity_scale: the factor on differences in `s`. By default it is 10, or 1 for "paper".
        edge_share: the share of all edges that a step draws for the solidity term.
        pairs_per_user: an example is a user with up to `n` of their items. By default it is one edge.
    """

    dim: Size = 32  # d
    hyperedges: Size = 128  # K
    heads: Size = 2  # H
    layers: Count = 2  # L
    local_layers: Count = 2
    slope: float = 0.5
    variant: Literal["released", "paper"] = "released"  # the authors' code, or the paper's text
    solidity_scale: Positive | None = None
    edge_share: Rate = 0.1
    pairs_per_user: Size | None = None
    # The paper's ablations.
    hyperedge_mixing: bool = True
    meta_network: bool = True

    def setup(self) -> None:
        dense = partial(Linear, kernel_init=_XAVIER)
        self.meta_weights = dense(self.dim**2)  # V1 and W0
        self.meta_bias = dense(self.dim)  # V2 and b0
        self.fixed_map = dense(self.dim)
        self.solidity_hidden = dense(self.dim)  # T and c
        self.solidity_output = dense(1, use_bias=False)  # d

    # Step 1: the local graph gives ẽ.

    def graphs(self, train: Interactions) -> Graphs:
        return {"interactions": user_item_graph(train)} | item_features(train)

    @nn.compact
    def encode(self, graphs: Graphs) -> Sides:
        graph = normalize(graphs["interactions"])
        raw_users = local_users = users = self.param("users", _XAVIER, (graph.shape[0], self.dim))
        ids = self.param("items", _XAVIER, (graph.shape[1], self.dim))
        raw_items = local_items = items = with_features(self, graphs, ids)
        for _ in range(self.local_layers):
            users, items = graph_convolution(graph, users, items)
            local_users += users
            local_items += items

        user_maps = self._key_and_value("shared" if self.variant == "released" else "users")
        item_maps = user_maps if self.variant == "released" else self._key_and_value("items")
        return Sides(
            self._transformer("users", raw_users, local_users, *user_maps),
            self._transformer("items", raw_items, local_items, *item_maps),
        )

    def _key_and_value(self, owner: str) -> list[jax.Array]:
        return [self.param(f"{owner}_{name}", _XAVIER, (self.dim, self.dim)) for name in ("key", "value")]

    # Steps 2 to 4. A layer's output is `ẽ @ layer`, so a sum over the nodes needs only the Gram matrix of ẽ.

    def _transformer(
        self, name: str, raw: jax.Array, local: jax.Array, key: jax.Array, value: jax.Array
    ) -> Side:
        hyperedges = self.param(f"{name}_hyperedges", _XAVIER, (self.hyperedges, self.dim))
        gram = self._gram(local)
        layer = jnp.eye(self.dim)
        total = layer * (self.variant == "released" or self.layers == 0)
        for number in range(self.layers):
            keys = key if self.variant == "released" else layer @ key
            self._expose_assignments(name, local, keys, hyperedges)
            # Step 2, from nodes to hyperedges: z̃_k = (Σ_i v_i k_iᵀ) q_k.
            edges = linear_attention(hyperedges, keys, gram @ layer @ value, self.heads)
            # Step 3, twice: Z = LeakyReLU(𝓗 Z) + Z.
            for turn in range(2 if self.hyperedge_mixing else 0):
                mixing = self.param(f"mixing_{name}_{number}_{turn}", _XAVIER, (self.hyperedges,) * 2)
                edges += nn.leaky_relu(mixing @ edges, self.slope)
            # Step 4, from hyperedges to nodes: ẽ'_i = (Σ_k V ẑ_k q_kᵀ) k_i.
            layer = self._to_nodes(keys, hyperedges, edges @ value)
            total += layer
        return Side(raw, local, total, key, hyperedges)

    def _gram(self, local: jax.Array) -> jax.Array:
        return local.T @ local

    def _to_nodes(self, keys: jax.Array, hyperedges: jax.Array, values: jax.Array) -> jax.Array:
        return linear_attention(keys, hyperedges, values, self.heads)

    def _expose_assignments(self, name: str, local: jax.Array, keys: jax.Array, queries: jax.Array) -> None:
        if self.is_mutable_collection("intermediates"):  # only then is `k_i · q_k` worth forming
            heads = (x.reshape(len(x), self.heads, -1) for x in (local @ keys, queries))
            self.sow("intermediates", f"{name}_assignments", jnp.einsum("nhc,khc->nhk", *heads))

    # Step 5: score(u, v) = ê_u · ê_v.

    def query_vectors(self, encoded: Sides, queries: Queries) -> jax.Array:
        return user_or_history(self, queries, encoded.users.final, encoded.items.final)

    def item_vectors(self, encoded: Sides, items: jax.Array | None = None) -> jax.Array:
        return encoded.items.final(items)

    # Step 6: the solidity of an edge.

    def solidity(self, encoded: Sides, users: jax.Array, items: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Each edge's solidity `s`, from 0 to 1, and its raw score `ŝ`."""
        shape = users.shape
        users, items = users.ravel(), items.ravel()
        user = on_flat_nodes(partial(self._adapted, encoded.users), users, len(encoded.users.local))
        item = on_flat_nodes(partial(self._adapted, encoded.items), items, len(encoded.items.local))
        hidden = self.solidity_hidden(jnp.concatenate([user, item], axis=-1))
        if self.variant == "released":
            hidden = nn.leaky_relu(hidden, self.slope) + user + item
            scores = jnp.einsum("ed,ed->e", encoded.users.local[users], encoded.items.local[items])
        else:
            hidden = nn.leaky_relu(hidden + user + item, self.slope)
            scores = jnp.einsum("ed,ed->e", encoded.users.raw[users], encoded.items.raw[items])
        return nn.sigmoid(self.solidity_output(hidden)).reshape(shape), scores.reshape(shape)

    def _adapted(self, side: Side, nodes: jax.Array | None) -> jax.Array:
        """`Γ = LeakyReLU(W k + b)`, where the meta network makes `W` and `b` from the mean hyperedge."""
        if not self.meta_network:
            return nn.leaky_relu(self.fixed_map(lookup(side.local, nodes) @ side.key), self.slope)
        mean = side.hyperedges.mean(axis=0)
        weights = side.key @ self.meta_weights(mean).reshape(self.dim, self.dim)
        return nn.leaky_relu(lookup(side.local, nodes) @ weights + self.meta_bias(mean), self.slope)

    # Step 7: the total is ranking + λ1 solidity, on pairs of edges, + λ2 ‖Θ‖².

    extras: ClassVar = {"edge_pairs": ONE_EDGE_PAIR}

    def examples(self, train: Interactions) -> Sampler:
        edge_pairs = RandomEdgePairs(train, share=self.edge_share)
        return WithExtras(Pairs(train, per_user=self.pairs_per_user), edge_pairs=edge_pairs)

    def terms(self, encoded: Sides, batch: Batch) -> dict[str, Term]:
        vectors = self.query_vectors(encoded, batch.queries)
        pairs = batch.extras["edge_pairs"]
        solidity, scores = self.solidity(encoded, pairs.users, pairs.items)
        solidity *= self.solidity_scale or (10 if self.variant == "released" else 1)
        return {
            "rank": self.rank_term(encoded, batch, vectors),
            "solidity": Term(scores[:, 0] - scores[:, 1], solidity[:, 0] - solidity[:, 1], where=pairs.valid),
            "l2": self._regularized(encoded, batch),
        }

    def _regularized(self, encoded: Sides, batch: Batch) -> Term:
        decayed = [x for name, x in self.variables["params"].items() if not name.startswith("mixing")]
        return Term(*(leaf for leaf in jax.tree.leaves(decayed) if leaf.ndim > 1))
