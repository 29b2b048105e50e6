"""DHCN and S²-DHCN (Xia et al., AAAI 2021): sessions as hyperedges, and as the nodes of a line graph.

The step numbers are those of docs/dhcn.md. Its training is in presets/, and our changes are in variants/.
"""

from functools import partial
from typing import Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from hgrec_jax.batching.batches import Batch
from hgrec_jax.batching.queries import Queries
from hgrec_jax.batching.samplers import Prefixes, Sampler
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.errors import HgrecError
from hgrec_jax.fields import Count, Size
from hgrec_jax.graphs.features import item_features
from hgrec_jax.graphs.hypergraph import (
    Hypergraph,
    hypergraph_convolution,
    in_fast_order,
    node_count,
    session_hypergraph,
)
from hgrec_jax.layers.arrays import dot_scores, emphasized, latest, lookup, mean_over, steps_back
from hgrec_jax.layers.attention import SoftAttention
from hgrec_jax.layers.fast_forms import linear_of_joined
from hgrec_jax.layers.line_graph import line_graph, over_line_graph
from hgrec_jax.layers.modules import Gate, Linear, passing_on, shuffled
from hgrec_jax.models.contract import Graphs, by_bucket, recent_items
from hgrec_jax.models.presets.dhcn import DHCNPresets
from hgrec_jax.models.terms import Term, first_is_positive
from hgrec_jax.models.transforms.item_features import known_and_shown, with_average_neighbors

LINE_BLOCK = 100  # sessions in one line graph, which is the paper's batch


class Encoded(NamedTuple):
    candidates: jax.Array  # [items, d]: X, or X* in the aaai variant
    convolved: jax.Array  # X*
    line_items: jax.Array  # X through the line graph's gate


class DHCN(DHCNPresets):
    """Next-item recommendation in anonymous sessions. A user's whole history counts as one session.

    `graphs` is `{"sessions": H}`: the unnormalised items × sessions matrix. Queries use `history`.

    The steps and symbols are those of docs/dhcn.md.

    Attributes:
        variant: the paper's first version, or its final one.
        positions: whether the readout uses `z_t`. By default only the final version's does.
    """

    dim: Size = 100  # d
    layers: Count = 2  # L
    variant: Literal["dual", "aaai"] = "dual"  # the paper's first version, or its final one
    history: Size = 200
    positions: bool | None = None
    # The paper's ablations.
    hypergraph: bool = True
    line_graph: bool = True
    attention: bool = True

    @nn.nowrap
    def check_fields(self) -> None:
        super().check_fields()
        if not self.hypergraph and not self._line_graph_scores:
            raise HgrecError("DHCN with hypergraph=False needs line_graph=True and variant='dual' to score")

    def setup(self) -> None:
        linear = partial(Linear, self.dim, use_bias=False)
        if self.variant == "dual":
            self.hypergraph_gate = Gate()
            self.line_gate = Gate()
            self.hypergraph_weights = [linear(kernel_init=passing_on) for _ in range(self.layers)]  # P
            self.line_weights = [linear(kernel_init=passing_on) for _ in range(self.layers)]  # Q
        self.position_table = nn.Embed(self.history, self.dim)
        self.position_mix = Linear(self.dim)
        self.soft_attention = SoftAttention()  # W1, W2, c and f
        nn.share_scope(self, self.soft_attention)
        self.output = linear(kernel_init=passing_on)  # W3

    # Step 1: each training session is a hyperedge, and each of its prefixes an example.

    def graphs(self, train: Interactions) -> Graphs:
        return {"sessions": self._hypergraph_of(train)} | item_features(train)

    def _hypergraph_of(self, train: Interactions) -> Hypergraph:
        return session_hypergraph(train)

    def examples(self, train: Interactions) -> Sampler:
        return Prefixes(train, history=self.history)

    # Step 2: each channel has its own gate on the item table X.

    @nn.compact
    def encode(self, graphs: Graphs) -> Encoded:
        start = nn.initializers.normal(0.5 / self.dim**0.5)
        ids = self.param("items", start, (node_count(graphs["sessions"]), self.dim))
        items, shown = known_and_shown(self, graphs, ids)
        convolved = in_fast_order(graphs["sessions"], items, self._convolve) if self.hypergraph else items
        if self.variant == "dual":
            return Encoded(shown, convolved, self.line_gate(items) if self.line_graph else items)
        return Encoded(with_average_neighbors(graphs, convolved, items, shown, self.layers), convolved, items)

    # Step 3: the hypergraph channel gives X*.

    def _convolve(self, sessions: Hypergraph, items: jax.Array) -> jax.Array:
        layer = total = self.hypergraph_gate(items) if self.variant == "dual" else items
        for number in range(self.layers):
            layer = hypergraph_convolution(sessions, layer)
            if self.variant == "dual":
                layer = self.hypergraph_weights[number](layer)
            total += layer
        return total / (self.layers + 1)

    # Step 4: α_t = fᵀ σ(W1 x*_last + W2 x*_t + c), s_g = Σ α_t x*_t and s_h = W3 [x*_last ; s_g].
    # The final paper has the mean in place of x*_last, keys with positions, and s_h = s_g.

    def _read_out(self, encoded: Encoded, queries: Queries) -> jax.Array:
        history = recent_items(self, queries)
        real = history >= 0
        items = self._session_items(lookup(encoded.convolved, history), queries.weights)
        anchor = latest(items, real) if self.variant == "dual" else mean_over(items, real)
        if self.attention:
            summary = self.soft_attention(anchor, self._keys(items, real), items, real)
        else:
            summary = mean_over(items, real)
        return self._with_last_item(anchor, summary) if self.variant == "dual" else summary

    def _keys(self, items: jax.Array, real: jax.Array) -> jax.Array:
        has_positions = self.variant == "aaai" if self.positions is None else self.positions
        if not has_positions:
            return items
        positions = self.position_table.embedding
        return jnp.tanh(linear_of_joined(self.position_mix, positions, steps_back(real), items))

    def _with_last_item(self, last: jax.Array, summary: jax.Array) -> jax.Array:
        return self.output(jnp.hstack([last, summary]))

    def _session_items(self, items: jax.Array, weights: jax.Array | None) -> jax.Array:
        return emphasized(items, weights)

    # Step 5: the line-graph channel gives s_a. Outside training, each session stands alone in its graph.

    def _line_start(self, encoded: Encoded, queries: Queries) -> jax.Array:
        history = recent_items(self, queries)
        return mean_over(lookup(encoded.line_items, history), history >= 0, queries.weights)

    def _line_links(self, batch: Batch) -> jax.Array:
        return line_graph(batch, LINE_BLOCK)

    def _line_channel(self, sessions: jax.Array, links: jax.Array | None = None) -> jax.Array:
        layer = total = sessions
        for number in range(self.layers):
            if links is not None:
                layer = over_line_graph(links, layer)
            if self.variant == "dual":
                layer = self.line_weights[number](layer)
            total += layer
        return total / (self.layers + 1)

    # Step 6: score(i) = (s_h + s_a) · x_i, or s_h · x*_i in the final paper.

    @property
    def _line_graph_scores(self) -> bool:
        return self.line_graph and self.variant == "dual"

    def query_vectors(self, encoded: Encoded, queries: Queries) -> jax.Array:
        from_hypergraph = from_line_graph = jnp.zeros(())
        if self.hypergraph:
            from_hypergraph = self._read_out(encoded, queries)
        if self._line_graph_scores:
            from_line_graph = self._line_channel(self._line_start(encoded, queries))
        return self._combine(from_hypergraph, from_line_graph)

    def _combine(self, from_hypergraph: jax.Array, from_line_graph: jax.Array) -> jax.Array:
        return from_hypergraph + from_line_graph if self._line_graph_scores else from_hypergraph

    def item_vectors(self, encoded: Encoded, items: jax.Array | None = None) -> jax.Array:
        return lookup(encoded.candidates, items)

    def terms(self, encoded: Encoded, batch: Batch) -> dict[str, Term]:
        from_hypergraph = from_line_graph = jnp.zeros(())
        if self.hypergraph:
            from_hypergraph = by_bucket(partial(self._read_out, encoded), batch)
        if self.line_graph:
            starts = by_bucket(partial(self._line_start, encoded), batch)
            from_line_graph = self._line_channel(starts, self._line_links(batch))
        terms = {"rank": self.rank_term(encoded, batch, self._combine(from_hypergraph, from_line_graph))}
        terms["l2"] = Term(*jax.tree.leaves(self.variables["params"]))
        if self.hypergraph and self.line_graph:
            terms["contrast"] = self._contrast(from_hypergraph, from_line_graph, batch.valid)
        return terms

    # Step 7: a session's two views should agree more than one does with a shuffled other.

    def _contrast(self, from_hypergraph: jax.Array, from_line_graph: jax.Array, valid: jax.Array) -> Term:
        others, other_valid = shuffled(self, from_hypergraph, valid)
        scores = dot_scores(from_line_graph, jnp.stack([from_hypergraph, others], axis=1))
        return first_is_positive(scores, where=jnp.stack([valid, valid & other_valid], axis=1))
