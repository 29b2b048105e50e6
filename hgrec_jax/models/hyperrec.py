"""HyperRec (Wang et al., SIGIR 2020): a hypergraph for each period, so that an item's meaning can drift.

The step numbers are those of docs/hyperrec.md.
"""

from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from hgrec_jax import losses
from hgrec_jax.data import periods
from hgrec_jax.data.batches import Batch
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.queries import Queries
from hgrec_jax.data.samplers import Prefixes, Sampler
from hgrec_jax.errors import HgrecError
from hgrec_jax.graphs.periods import Timeline, active_part, period_hypergraphs
from hgrec_jax.graphs.product import propagate
from hgrec_jax.graphs.weights import normalize
from hgrec_jax.layers import (
    Linear,
    SelfAttention,
    TransformerBlock,
    dot_scores,
    dropout,
    for_each_row,
    lookup,
    masked_softmax,
    steps_back,
)
from hgrec_jax.models.baselines.matrix_factorization import MatrixFactorization
from hgrec_jax.models.contract import (
    Graphs,
    Model,
    Term,
    by_bucket,
    cosine_scaled,
    ranking_term,
    recent_items,
)
from hgrec_jax.models.fields import Count, Positive, Rate, Size
from hgrec_jax.models.recipes import softmax_recipe


class Encoded(NamedTuple):
    static: jax.Array  # e: [items, d]
    dynamic: Timeline  # x_t
    intents: Timeline  # u_t


class Mixture(nn.Module):
    """A sum of the vectors that are present, with the softmax of `zᵀ tanh(W ·)` as weights."""

    @nn.compact
    def __call__(self, always: jax.Array, *optional: tuple[jax.Array, jax.Array]) -> jax.Array:
        hidden = Linear(always.shape[-1], use_bias=False, name="hidden")
        output = Linear(1, use_bias=False, name="output")
        parts = [(always, jnp.ones(always.shape[:-1], bool)), *optional]
        logits = jnp.stack([output(jnp.tanh(hidden(vectors)))[..., 0] for vectors, _ in parts])
        weights = masked_softmax(logits, jnp.stack([present for _, present in parts]), axis=0)
        return jnp.asarray(sum(weights[n, ..., None] * vectors for n, (vectors, _) in enumerate(parts)))


class HyperRec(Model):
    """Next-item recommendation with item embeddings that change from period to period.

    `graphs` is `{"periods": [H_0, ..., H_(T-1)]}`: one unnormalised items × users matrix a period.
    Queries use `users`, `history`, `period` and `history_periods`; without periods they come after the last.
    The fields are described in docs/hyperrec.md.
    """

    dim: Size = 100
    layers: Size = 2
    months: Size = 12
    periods: Size | None = None
    history: Size = 50
    blocks: Count = 0
    heads: Size = 1
    cosine: Positive | None = None
    # Ablations.
    dynamic: Literal["hypergraph", "free", "off"] = "hypergraph"
    residual_gate: bool = True
    fuse_dynamic: bool = True
    fuse_intent: bool = True
    score_dynamic: bool = True
    # Training only.
    dropout: Rate = 0.0
    graph_dropout: Rate = 0.0
    warm_epochs: Count = 0

    requires: ClassVar = frozenset({"time"})
    tuned_fields: ClassVar = {
        "dim": 64,
        "layers": 1,
        "periods": 4,
        "history": 10,
        "blocks": 1,
        "cosine": 12.0,
        "dropout": 0.4,
    }

    def recipe(self, train: Interactions) -> dict[str, Any]:
        return softmax_recipe(
            train, steps=600, graph_passes=96, losses={"l2": losses.squared_norm}, loss_weights={"l2": 0.0}
        )

    def period_starts(self, train: Interactions) -> np.ndarray:
        """Step 1."""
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
        return {"periods": period_hypergraphs(train, self.period_starts(train))}

    def examples(self, train: Interactions) -> Sampler:
        return Prefixes(train, history=self.history, period_starts=self.period_starts(train))

    def warm_start(self) -> dict[str, Any] | None:
        if not self.warm_epochs:
            return None
        return {
            "model": MatrixFactorization(dim=self.dim, parent=None),
            "losses": {"rank": losses.bpr},
            "loss_weights": {"l2": 0.0},
            "negatives": 1,
            # The released code's Adagrad, whose loss is a sum over 512 pairs.
            "optimizer": optax.chain(optax.scale(512), optax.adagrad(0.05)),
            "batch_size": 512,
            "epochs": self.warm_epochs,
        }

    def setup(self) -> None:
        self.gate, self.fusion = Mixture(), Mixture()
        self.convolutions = [Linear(self.dim, use_bias=False) for _ in range(self.layers)]
        self.intent = Linear(self.dim, use_bias=False)
        self.positions = self.param("positions", nn.initializers.normal(0.02), (self.history, self.dim))
        self.attention = SelfAttention(self.heads)
        self.transformer = [TransformerBlock(self.heads, self.dropout) for _ in range(self.blocks)]

    @nn.compact
    def encode(self, graphs: Graphs) -> Encoded:
        parts = [active_part(graph) for graph in graphs["periods"]]
        (n_items, n_users), start = parts[0].shape, nn.initializers.normal(0.05)
        static = self.param("items", start, (n_items, self.dim))
        dynamic, intents = Timeline.empty(n_items, self.dim), Timeline.empty(n_users, self.dim)
        # No training query sees the last period, so a free table for it would stay random.
        for t, part in enumerate({"hypergraph": parts, "free": parts[:-1], "off": []}[self.dynamic]):
            graph = normalize(part.matrix)
            if self.dynamic == "free":
                items = self.param(f"items_{t}", start, (len(part.rows), self.dim))
            else:
                items = lookup(static, part.rows)
                if self.residual_gate:  # step 2
                    items = self.gate(items, dynamic.before(t, part.rows))
                for convolution in self.convolutions:  # step 3
                    items = dropout(self, items, self.graph_dropout)
                    items = nn.relu(propagate(graph, propagate(graph.T, convolution(items))))
            dynamic = dynamic.extended(part.rows, items)
            if self.fuse_intent:  # step 4
                intents = intents.extended(part.columns, nn.relu(propagate(graph.T, self.intent(items))))
        return Encoded(static, dynamic.joined(), intents.joined())

    def query_vectors(self, encoded: Encoded, queries: Queries) -> jax.Array:
        """Steps 5 and 6: `d_u`."""
        history = recent_items(self, queries)
        real = history >= 0
        # An event sees its own period, unless that is the target's: the target would leak in.
        horizon = _period(encoded, queries)[:, None]
        if queries.history_periods is not None:
            horizon = jnp.minimum(queries.history_periods + 1, horizon)
        optional = [encoded.dynamic.before(horizon, history)] if self.fuse_dynamic else []
        if self.fuse_intent and queries.users is not None:
            optional.append(encoded.intents.before(horizon, jnp.where(real, queries.users[:, None], -1)))
        events = lookup(encoded.static, history)
        if optional and self.dynamic != "off":
            events = self.fusion(events, *optional)

        back = steps_back(real)
        # Transformer blocks add vectors of unit variance, which would drown the events.
        events *= self.dim**0.5 if self.blocks else 1
        events = dropout(self, events + lookup(self.positions, back), self.dropout)
        if not self.blocks:
            return cosine_scaled(self.attention(events, real), self.cosine)
        for block in self.transformer[:-1]:
            events = block(events, real[:, None] & (back[:, None] >= back[..., None]))
        return cosine_scaled(self.transformer[-1](events, real), self.cosine)

    def item_vectors(self, encoded: Encoded, items: jax.Array | None = None, period: Any = None) -> jax.Array:
        """Step 7: `x_i + e_i`, as a query in `period` sees them."""
        items = jnp.arange(len(encoded.static)) if items is None else items
        period = encoded.dynamic.periods if period is None else period
        dynamic, _ = encoded.dynamic.before(period, items)
        return cosine_scaled(lookup(encoded.static, items) + dynamic * self.score_dynamic, self.cosine)

    def item_drift(self, encoded: Encoded, items: jax.Array) -> tuple[jax.Array, jax.Array]:
        """`x_t` as `[periods, items, d]`, and whether each item occurs in each period."""
        return encoded.dynamic.during(items)

    def score(self, encoded: Encoded, queries: Queries, items: jax.Array | None = None) -> jax.Array:
        return self._score_at(encoded, self.query_vectors(encoded, queries), _period(encoded, queries), items)

    def _score_at(self, encoded: Encoded, vectors: jax.Array, asked: jax.Array, items: Any) -> jax.Array:
        """Each query against the items as they are in its period."""
        if items is not None and items.shape[:-1] == asked.shape:
            return dot_scores(vectors, self.item_vectors(encoded, items, asked[:, None]))

        def add_period(scores: jax.Array, period: jax.Array) -> tuple[jax.Array, None]:
            def added() -> jax.Array:
                in_period = dot_scores(vectors, self.item_vectors(encoded, items, period))
                return jnp.where(asked[:, None] == period, in_period, scores)

            return jax.lax.cond((asked == period).any(), added, lambda: scores), None

        empty = jnp.zeros(
            (len(vectors), len(encoded.static) if items is None else items.shape[-1]), vectors.dtype
        )
        return jax.lax.scan(add_period, empty, jnp.arange(encoded.dynamic.periods + 1))[0]

    def _score_groups(
        self, encoded: Encoded, vectors: jax.Array, by_block: jax.Array, items: jax.Array
    ) -> jax.Array:
        """A group of rows that is no longer than a block has only its first and its last row's periods."""
        rows, asked = len(vectors), jnp.repeat(by_block, len(vectors) // len(by_block))
        firsts = (size := -(-rows // len(items))) * jnp.arange(len(items))
        first, last = (asked[jnp.minimum(ends, rows - 1), None] for ends in (firsts, firsts + size - 1))
        early, late = (dot_scores(vectors, self.item_vectors(encoded, items, at)) for at in (first, last))
        return jnp.where(asked[:, None] == for_each_row(first, rows), early, late)

    def terms(self, encoded: Encoded, batch: Batch) -> dict[str, Term]:
        vectors = by_bucket(partial(self.query_vectors, encoded), batch)
        asked = _period(encoded, batch.queries)

        def score(items: jax.Array | None) -> jax.Array:
            if items is not None and items.ndim == 2:
                if 1 < -(-len(vectors) // len(items)) <= batch.block:
                    return self._score_groups(encoded, vectors, asked[:: batch.block], items)
                return self._score_at(encoded, vectors, asked, items)
            by_period = self.item_vectors(encoded, items, jnp.arange(encoded.dynamic.periods + 1)[:, None])
            by_block = by_period[asked[:: batch.block]]
            blocks = vectors.reshape(-1, batch.block, self.dim)
            return jnp.einsum("brd,bnd->brn", blocks, by_block).reshape(len(vectors), -1)

        return {"rank": ranking_term(batch, score), "l2": Term(*jax.tree.leaves(self.variables["params"]))}


def _period(encoded: Encoded, queries: Queries) -> jax.Array:
    after_all = encoded.dynamic.periods
    if queries.period is None:
        return jnp.full(len(queries.history), after_all)
    return jnp.where(queries.period < 0, after_all, jnp.minimum(queries.period, after_all))
