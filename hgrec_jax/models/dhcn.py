"""DHCN and S²-DHCN (Xia et al., AAAI 2021): sessions as hyperedges, and as the nodes of a line graph.

The step numbers are those of docs/dhcn.md.
"""

from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from hgrec_jax import losses
from hgrec_jax.batching.batches import Batch
from hgrec_jax.batching.queries import Queries
from hgrec_jax.batching.samplers import Prefixes, Sampler
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.errors import HgrecError
from hgrec_jax.fields import Count, Positive, Rate, Size
from hgrec_jax.graphs.build import user_item_graph
from hgrec_jax.graphs.features import item_features
from hgrec_jax.graphs.hypergraph import Hypergraph, in_fast_order, node_count, session_hypergraph, smooth
from hgrec_jax.graphs.weights import hide_columns
from hgrec_jax.layers.arrays import (
    cosine_scaled,
    dot_scores,
    emphasized,
    latest,
    lookup,
    mean_over,
    steps_back,
)
from hgrec_jax.layers.fast_forms import jaccard, linear_of_joined
from hgrec_jax.layers.item_encoder import known_and_shown, new_items
from hgrec_jax.layers.modules import Gate, Linear, dropout, expose, shuffled
from hgrec_jax.models.contract import Graphs, by_bucket, recent_items
from hgrec_jax.models.recipes import softmax_recipe
from hgrec_jax.models.repeats import ModelWithRepeats, RepeatBonus
from hgrec_jax.models.terms import Term


class Encoded(NamedTuple):
    candidates: jax.Array  # [items, d]: X, or X* in the aaai variant
    convolved: jax.Array  # X*
    line_items: jax.Array  # X through the line graph's gate


class DHCN(ModelWithRepeats):
    """Next-item recommendation in anonymous sessions. A user's whole history counts as one session.

    `graphs` is `{"sessions": H}`: the unnormalised items × sessions matrix. Queries use `history`.
    The fields are described in docs/dhcn.md.
    """

    dim: Size = 100
    layers: Count = 2
    variant: Literal["dual", "aaai"] = "dual"
    history: Size = 200
    positions: bool | None = None
    cosine: Positive | None = None
    # Ablations.
    hypergraph: bool = True
    line_graph: bool = True
    attention: bool = True
    # Training only.
    line_block: Size = 100
    dropout: Rate = 0.0
    hide_targets: bool = False

    reads_features: ClassVar = True
    repeated: ClassVar = ("layers",)
    tuned_fields: ClassVar = {
        "variant": "aaai",
        "dim": 96,
        "history": 24,
        "positions": True,
        "cosine": 14.0,
        "dropout": 0.2,
        "hide_targets": True,
        "repeats": True,
        "trend_prior": 0.5,
    }
    earlier_tuned_fields: ClassVar = {
        "history": 16,
        "hide_targets": False,
        "repeats": False,
        "trend_prior": 0.0,
    }
    ablations: ClassVar = {
        "no self-supervision": {"loss_weights.contrast": 0},
        "hypergraph only": {"model.line_graph": False},
        # Only in this variant does the line graph score.
        "line graph only": {"model.hypergraph": False, "model.variant": "dual"},
        "mean in place of attention": {"model.attention": False},
    }

    @nn.nowrap
    def check_fields(self) -> None:
        super().check_fields()
        if not self.hypergraph and not self._line_graph_scores:
            raise HgrecError("DHCN with hypergraph=False needs line_graph=True and variant='dual' to score")

    @property
    def _line_graph_scores(self) -> bool:
        return self.line_graph and self.variant == "dual"

    def recipe(self, train: Interactions) -> dict[str, Any]:
        contrast = losses.binary_cross_entropy if self.hypergraph and self.line_graph else None
        return softmax_recipe(
            train,
            steps=500 if self.hide_targets else 800,
            graph_passes=64,
            weight_decay=0.0,
            negatives={"shared": 2048, "popularity": 0.5},
            losses={"contrast": contrast, "l2": losses.squared_norm},
            loss_weights={"contrast": 0.01, "l2": 0.0},
        )

    def graphs(self, train: Interactions) -> Graphs:
        """Step 1."""
        sessions = user_item_graph(train).T if self.hide_targets else session_hypergraph(train)
        return {"sessions": sessions} | item_features(train) | self.prior_graphs(train)

    def training_graphs(self, graphs: Graphs, batch: Batch) -> Graphs:
        """A test session is no hyperedge, so a training step can leave out its own sessions."""
        if not self.hide_targets:
            return graphs
        most = graphs["sessions"].shape[1] // 2  # or a small log would have no hypergraph left
        return graphs | {"sessions": hide_columns(graphs["sessions"], batch.owners[:most])}

    def examples(self, train: Interactions) -> Sampler:
        return Prefixes(train, history=self.history)

    def setup(self) -> None:
        linear = partial(Linear, self.dim, use_bias=False)
        if self.variant == "dual":
            self.hypergraph_gate, self.line_gate = Gate(), Gate()
            self.hypergraph_weights = [linear(kernel_init=_identity) for _ in range(self.layers)]
            self.line_weights = [linear(kernel_init=_identity) for _ in range(self.layers)]
        self.position_table = nn.Embed(self.history, self.dim)
        self.position_mix, self.repeat_bonus = Linear(self.dim), RepeatBonus()
        self.from_anchor, self.from_item = linear(), Linear(self.dim)
        self.attention_vector, self.output = Linear(1, use_bias=False), linear(kernel_init=_identity)

    @nn.compact
    def encode(self, graphs: Graphs) -> Encoded:
        start = nn.initializers.normal(0.5 / self.dim**0.5)
        items = self.param("items", start, (node_count(graphs["sessions"]), self.dim))
        # A session's vector is a sum of its items', so hidden ids there would make all sessions alike.
        items, shown = known_and_shown(self, graphs, items)
        convolved = in_fast_order(graphs["sessions"], items, self._convolve) if self.hypergraph else items
        candidates = shown if self.variant == "dual" else convolved
        if self.variant == "aaai" and (new := new_items(graphs)) is not None:
            # A new item is in no session, and gets an average one.
            from_sessions = jnp.mean(convolved - items / (self.layers + 1), axis=0, where=~new[:, None])
            candidates = jnp.where(new[:, None], shown / (self.layers + 1) + from_sessions, convolved)
        return Encoded(candidates, convolved, self.line_gate(items) if self._line_graph_scores else items)

    def _convolve(self, sessions: Hypergraph, items: jax.Array) -> jax.Array:
        """Steps 2 and 3: `X*`."""
        layer = total = self.hypergraph_gate(items) if self.variant == "dual" else items
        for number in range(self.layers):
            layer = smooth(sessions, layer)
            if self.variant == "dual":
                layer = self.hypergraph_weights[number](layer)
            total += layer
        return total / (self.layers + 1)

    def _read_out(self, encoded: Encoded, queries: Queries) -> jax.Array:
        """Step 4: `s_h`."""
        history = recent_items(self, queries)
        real = history >= 0
        items = emphasized(cosine_scaled(lookup(encoded.convolved, history), self.cosine), queries.weights)
        items = keys = dropout(self, items, self.dropout)
        if not self.attention:
            return mean_over(items, real)
        if self.variant == "aaai" if self.positions is None else self.positions:
            positions = self.position_table.embedding
            keys = jnp.tanh(linear_of_joined(self.position_mix, positions, steps_back(real), items))
        anchor = latest(items, real) if self.variant == "dual" else mean_over(items, real)
        weights = self.attention_vector(nn.sigmoid(self.from_anchor(anchor)[:, None] + self.from_item(keys)))
        summary = jnp.einsum("rk,rkd->rd", expose(self, "attention", weights[..., 0] * real), items)
        return self.output(jnp.hstack([anchor, summary])) if self.variant == "dual" else summary

    def _line_start(self, encoded: Encoded, queries: Queries) -> jax.Array:
        history = recent_items(self, queries)
        return mean_over(lookup(encoded.line_items, history), history >= 0, queries.weights)

    def _line_channel(self, sessions: jax.Array, links: jax.Array | None = None) -> jax.Array:
        """Step 5: `s_a`. With no `links`, each session stands alone."""
        layer = total = sessions
        for number in range(self.layers):
            if links is not None:
                layer = _from_blocks(links @ _in_blocks(layer, len(links), 0), len(layer))
            if self.variant == "dual":
                layer = self.line_weights[number](layer)
            total += layer
        return total / (self.layers + 1)

    def _combine(self, from_hypergraph: Any, from_line_graph: Any) -> jax.Array:
        """Step 6."""
        vectors = from_hypergraph + from_line_graph if self._line_graph_scores else from_hypergraph
        return cosine_scaled(vectors, self.cosine)

    def query_vectors(self, encoded: Encoded, queries: Queries) -> jax.Array:
        return self._combine(
            self._read_out(encoded, queries) if self.hypergraph else 0,
            self._line_channel(self._line_start(encoded, queries)) if self._line_graph_scores else 0,
        )

    def item_vectors(self, encoded: Encoded, items: jax.Array | None = None) -> jax.Array:
        return cosine_scaled(lookup(encoded.candidates, items), self.cosine)

    def terms(self, encoded: Encoded, batch: Batch) -> dict[str, Term]:
        from_hypergraph = by_bucket(partial(self._read_out, encoded), batch) if self.hypergraph else 0
        from_line_graph: Any = 0
        if self.line_graph:
            starts = by_bucket(partial(self._line_start, encoded), batch)
            from_line_graph = self._line_channel(starts, line_graph(batch, self.line_block))
        vectors = self._combine(from_hypergraph, from_line_graph)
        histories = [queries.history for queries in batch.query_buckets()]
        terms = {
            "rank": self.rank_with_repeats(encoded, batch, vectors, histories, len(encoded.candidates)),
            "l2": Term(*jax.tree.leaves(self.variables["params"])),
        }
        if self.hypergraph and self.line_graph:
            terms["contrast"] = self._contrast(from_hypergraph, from_line_graph, batch.valid)
        return terms

    def _contrast(self, from_hypergraph: Any, from_line_graph: jax.Array, valid: jax.Array) -> Term:
        """Step 7: a session's two views should agree more than one does with a shuffled other."""
        others, other_valid = shuffled(self, from_hypergraph, valid)
        scores = dot_scores(from_line_graph, jnp.stack([from_hypergraph, others], axis=1))
        labels = jnp.zeros_like(scores).at[:, 0].set(1)
        return Term(scores, labels, where=jnp.stack([valid, valid & other_valid], axis=1))


def line_graph(batch: Batch, block: int) -> jax.Array:
    """`D̂⁻¹ Â` for each block of about `block` rows.

    A session with several prefixes in a block sends nothing. A longer one holds a shorter one's answer,
    which could reach it directly or by way of a third session.
    """

    def links(history: jax.Array, owners: jax.Array) -> jax.Array:
        alone, itself = (owners[:, None] == owners).sum(axis=0) == 1, jnp.eye(len(history), dtype=bool)
        adjacency = jnp.where(itself, 1, jaccard(history) * alone)
        return adjacency / adjacency.sum(axis=1, keepdims=True)

    count = max(1, round(len(batch.owners) / block))
    return jax.vmap(links)(
        _in_blocks(batch.queries.history, count, -1),
        _in_blocks(jnp.where(batch.valid, batch.owners, -1), count, -1),
    )


def _in_blocks(rows: jax.Array, count: int, padding: int) -> jax.Array:
    """Row `r` goes to block `r % count`, because neighbouring rows have histories of like length."""
    widths = [(0, -len(rows) % count)] + [(0, 0)] * (rows.ndim - 1)
    return jnp.pad(rows, widths, constant_values=padding).reshape(-1, count, *rows.shape[1:]).swapaxes(0, 1)


def _from_blocks(blocks: jax.Array, rows: int) -> jax.Array:
    return blocks.swapaxes(0, 1).reshape(-1, blocks.shape[-1])[:rows]


def _identity(key: jax.Array, shape: Any, dtype: Any = jnp.float32) -> jax.Array:
    """A start that passes vectors on, and adds up a concatenation. A random one would scramble them."""
    return jnp.tile(jnp.eye(shape[1], dtype=dtype), (shape[0] // shape[1], 1))
