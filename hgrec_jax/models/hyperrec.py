"""HyperRec (Wang et al., SIGIR 2020): a hypergraph for each period, so that an item's meaning can drift.

The step numbers are those of docs/hyperrec.md. Its training is in presets/, and our changes are in variants/.
"""

from functools import partial
from typing import Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from hgrec_jax.batching.batches import Batch
from hgrec_jax.batching.queries import Queries
from hgrec_jax.batching.samplers import Prefixes, Sampler
from hgrec_jax.data import periods
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.errors import HgrecError
from hgrec_jax.fields import Count, Rate, Size
from hgrec_jax.graphs.features import item_features
from hgrec_jax.graphs.periods import Timeline, active_part, period_hypergraphs
from hgrec_jax.graphs.product import Matrix, propagate
from hgrec_jax.graphs.weights import normalize
from hgrec_jax.layers.arrays import emphasized, lookup, steps_back
from hgrec_jax.layers.attention import Mixture, SelfAttention, TransformerBlock
from hgrec_jax.layers.fast_forms import scores_by_period, scores_of_blocks
from hgrec_jax.layers.modules import Linear, dropout
from hgrec_jax.models.contract import Graphs, candidate_vectors, recent_items
from hgrec_jax.models.presets.hyperrec import HyperRecPresets
from hgrec_jax.models.terms import Term, ranking_term
from hgrec_jax.models.transforms.item_features import if_not_new, known_and_shown

_START = nn.initializers.normal(0.05)


class Encoded(NamedTuple):
    static: jax.Array  # e: [items, d]
    dynamic: Timeline  # x_t
    intents: Timeline  # u_t


class HyperRec(HyperRecPresets):
    """Next-item recommendation with item embeddings that change from period to period.

    `graphs` is `{"periods": [H_0, ..., H_(T-1)]}`: one unnormalised items × users matrix a period. Queries
    use `users`, `history`, `period` and `history_periods`; without periods they come after the last.

    The steps and symbols are those of docs/hyperrec.md.

    Attributes:
        months, periods: a period's length, or the number of periods with equally many events.
        blocks: causal transformer blocks in place of step 6's attention. Events are then scaled by `√dim`.
        dropout, graph_dropout, mixing_dropout: on the events and in the blocks; before each layer of step 3;
            and on the weights of the gate and the fusion.
        warm_epochs: epochs of BPR matrix factorisation that start `e`, with Adagrad at 0.05.
        dynamic: "free" learns a table for each period in place of the hypergraph.
    """

    dim: Size = 100  # d
    layers: Size = 2  # L
    months: Size = 12
    periods: Size | None = None
    history: Size = 50
    heads: Size = 1
    # From the authors' code.
    blocks: Count = 0
    dropout: Rate = 0.0
    graph_dropout: Rate = 0.0
    mixing_dropout: Rate = 0.0
    warm_epochs: Count = 0
    # The paper's ablations.
    dynamic: Literal["hypergraph", "free", "off"] = "hypergraph"
    residual_gate: bool = True
    fuse_dynamic: bool = True
    fuse_intent: bool = True
    score_dynamic: bool = True

    def setup(self) -> None:
        self.gate = Mixture(self.mixing_dropout)
        self.convolutions = [Linear(self.dim, use_bias=False) for _ in range(self.layers)]  # P
        self.intent = Linear(self.dim, use_bias=False)
        self.fusion = Mixture(self.mixing_dropout)
        self.positions = self.param("positions", nn.initializers.normal(0.02), (self.history, self.dim))
        self.attention = SelfAttention(self.heads)
        self.transformer = [TransformerBlock(self.heads, self.dropout) for _ in range(self.blocks)]

    # Step 1: a hypergraph for each period, in which a user is a hyperedge.

    def period_starts(self, train: Interactions) -> np.ndarray:
        times = train.require_times("HyperRec")
        count = self.periods
        cut = periods.calendar(times, self.months) if count is None else periods.equal_count(times, count)
        starts = periods.closed(times, cut)
        if len(starts) == 1 and self.dynamic != "off":
            raise HgrecError(
                "HyperRec learns from earlier periods, and all training events fall in one; "
                "lower model.months, raise model.periods, or set model.dynamic=off"
            )
        return starts

    def graphs(self, train: Interactions) -> Graphs:
        return {"periods": period_hypergraphs(train, self.period_starts(train))} | item_features(train)

    def examples(self, train: Interactions) -> Sampler:
        return Prefixes(train, history=self.history, period_starts=self.period_starts(train))

    @nn.compact
    def encode(self, graphs: Graphs) -> Encoded:
        """Steps 2 to 4, period by period."""
        parts = [active_part(graph) for graph in graphs["periods"]]
        n_items, n_users = parts[0].shape
        known, static = known_and_shown(self, graphs, self.param("items", _START, (n_items, self.dim)))
        dynamic = Timeline.empty(n_items, self.dim)
        intents = Timeline.empty(n_users, self.dim)
        # No training query sees the last period, so a free table for it would stay random.
        for t, part in enumerate({"hypergraph": parts, "free": parts[:-1], "off": []}[self.dynamic]):
            graph = normalize(part.matrix)
            if self.dynamic == "free":
                items = self.param(f"items_{t}", _START, (len(part.rows), self.dim))
            else:
                items = self._entering(lookup(known, part.rows), dynamic.before(t, part.rows))
                for convolution in self.convolutions:
                    items = self._convolved(graph, dropout(self, items, self.graph_dropout), convolution)
            dynamic = dynamic.extended(if_not_new(graphs, part.rows), items)
            if self.fuse_intent:
                intents = intents.extended(part.columns, self._intents(graph, items))
        return Encoded(static, dynamic.joined(), intents.joined())

    # Step 2: the residual gate mixes an item's static embedding with its latest dynamic one.

    def _entering(self, static: jax.Array, earlier: tuple[jax.Array, jax.Array]) -> jax.Array:
        return self.gate(static, earlier) if self.residual_gate else static

    # Step 3: X = ReLU(D^-1/2 H B⁻¹ Hᵀ D^-1/2 X P).

    def _convolved(self, graph: Matrix, items: jax.Array, weights: Linear) -> jax.Array:
        return nn.relu(propagate(graph, propagate(graph.T, weights(items))))

    # Step 4: U_t = ReLU(B^-1/2 Hᵀ D^-1/2 X P).

    def _intents(self, graph: Matrix, items: jax.Array) -> jax.Array:
        return nn.relu(propagate(graph.T, self.intent(items)))

    # Step 5: an event is the fusion of e_i, x_t,i and u_t.

    def _fused(self, encoded: Encoded, queries: Queries, history: jax.Array) -> jax.Array:
        # An event sees its own period, unless that is the target's: the target would leak in.
        horizon = period_of_queries(encoded, queries)[:, None]
        if queries.history_periods is not None:
            horizon = jnp.minimum(queries.history_periods + 1, horizon)
        optional = [encoded.dynamic.before(horizon, history)] if self.fuse_dynamic else []
        if self.fuse_intent and queries.users is not None:
            users = jnp.where(history >= 0, queries.users[:, None], -1)
            optional.append(encoded.intents.before(horizon, users))
        events = lookup(encoded.static, history)
        return self.fusion(events, *optional) if optional and self.dynamic != "off" else events

    # Step 6: attention, with the last event as its query, gives d_u.

    def query_vectors(self, encoded: Encoded, queries: Queries) -> jax.Array:
        history = recent_items(self, queries)
        real = history >= 0
        back = steps_back(real)
        events = emphasized(self._fused(encoded, queries, history), queries.weights)
        if self.blocks:  # they add vectors of unit variance, which would drown the events
            events *= self.dim**0.5
        events = dropout(self, events + lookup(self.positions, back), self.dropout)
        if not self.blocks:
            return self.attention(events, real)
        for block in self.transformer[:-1]:
            events = block(events, real[:, None] & (back[:, None] >= back[..., None]))
        return self.transformer[-1](events, real)

    # Step 7: score(i) = d_u · (x_i + e_i), with the latest x_i from before the query's period.

    def item_vectors(self, encoded: Encoded, items: jax.Array | None = None) -> jax.Array:
        return self._items_in(encoded, items, encoded.dynamic.periods)

    def _items_in(self, encoded: Encoded, items: jax.Array | None, period: jax.Array | int) -> jax.Array:
        items = jnp.arange(len(encoded.static)) if items is None else items
        dynamic, _ = encoded.dynamic.before(period, items)
        return lookup(encoded.static, items) + dynamic * self.score_dynamic

    def score(self, encoded: Encoded, queries: Queries, items: jax.Array | None = None) -> jax.Array:
        vectors = self.query_vectors(encoded, queries)
        return self._scores(encoded, vectors, period_of_queries(encoded, queries), items)

    def _scores(
        self, encoded: Encoded, vectors: jax.Array, asked: jax.Array, items: jax.Array | None, block: int = 0
    ) -> jax.Array:
        """In training, each `block` of rows shares a period, which saves a loop over the periods."""
        items_in = partial(self._items_in, encoded, items)
        scores = scores_of_blocks(vectors, asked, items, items_in, block)
        if scores is not None:
            return scores
        after_all = candidate_vectors(self, encoded, items)
        return scores_by_period(vectors, asked, after_all, items_in, encoded.dynamic.periods)

    def terms(self, encoded: Encoded, batch: Batch) -> dict[str, Term]:
        vectors = self.batch_vectors(encoded, batch)
        asked = period_of_queries(encoded, batch.queries)
        rank = ranking_term(batch, partial(self._scores, encoded, vectors, asked, block=batch.block))
        return {"rank": rank, "l2": Term(*jax.tree.leaves(self.variables["params"]))}

    def item_drift(self, encoded: Encoded, items: jax.Array) -> tuple[jax.Array, jax.Array]:
        """`x_t` as `[periods, items, d]`, and whether each item occurs in each period."""
        return encoded.dynamic.during(items)


def period_of_queries(encoded: Encoded, queries: Queries) -> jax.Array:
    after_all = encoded.dynamic.periods
    if queries.period is None:
        return jnp.full(len(queries.history), after_all)
    return jnp.where(queries.period < 0, after_all, jnp.minimum(queries.period, after_all))
