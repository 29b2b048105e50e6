"""HyperRec (Wang et al., SIGIR 2020): a hypergraph for each period, so that an item's meaning can drift.

The step numbers are those of docs/hyperrec.md.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd

from hgrec_jax import losses
from hgrec_jax.batching.batches import Batch
from hgrec_jax.batching.queries import Queries
from hgrec_jax.batching.samplers import Prefixes, Sampler
from hgrec_jax.data import periods
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.errors import HgrecError
from hgrec_jax.fields import Count, Positive, Rate, Size, Weight
from hgrec_jax.graphs.features import item_features
from hgrec_jax.graphs.periods import FADES, Timeline, active_part, period_hypergraphs, trends_before
from hgrec_jax.graphs.product import propagate
from hgrec_jax.graphs.weights import normalize
from hgrec_jax.layers.arrays import (
    cosine_scaled,
    dot_scores,
    emphasized,
    lookup,
    masked_softmax,
    steps_back,
)
from hgrec_jax.layers.fast_forms import scores_by_period, scores_in_short_groups
from hgrec_jax.layers.item_encoder import known_and_shown, new_items
from hgrec_jax.layers.modules import Linear, SelfAttention, TransformerBlock, dropout, expose
from hgrec_jax.models.baselines.matrix_factorization import MatrixFactorization
from hgrec_jax.models.contract import Graphs, Model, Trained, by_bucket, check_heads, recent_items
from hgrec_jax.models.recipes import softmax_recipe
from hgrec_jax.models.terms import Term, ranking_term

# Trends are small in an item's vector and large in a query's, so that they hardly change item cosines.
_TREND_SCALE = 0.05


class Encoded(NamedTuple):
    static: jax.Array  # e: [items, d]
    dynamic: Timeline  # x_t
    intents: Timeline  # u_t
    trends: jax.Array | None  # [periods + 1, items, 4]


class Mixture(nn.Module):
    """A sum of the vectors that are present, with the softmax of `zᵀ tanh(W ·)` as weights."""

    @nn.compact
    def __call__(self, always: jax.Array, *optional: tuple[jax.Array, jax.Array]) -> jax.Array:
        hidden = Linear(always.shape[-1], use_bias=False, name="hidden")
        output = Linear(1, use_bias=False, name="output")
        parts = [(always, jnp.ones(always.shape[:-1], bool)), *optional]
        logits = jnp.stack([output(jnp.tanh(hidden(vectors)))[..., 0] for vectors, _ in parts])
        weights = masked_softmax(logits, jnp.stack([present for _, present in parts]), axis=0)
        expose(self, "attention", jnp.moveaxis(weights, 0, -1))
        return jnp.asarray(sum(weights[n, ..., None] * vectors for n, (vectors, _) in enumerate(parts)))


def _drift_table(trained: Trained, items: np.ndarray) -> pd.DataFrame:
    vectors, active = trained.apply("item_drift", items)
    rows, periods = np.nonzero(np.asarray(active).T)
    ends = pd.to_datetime(trained.period_starts[periods], unit="us", utc=True)
    index = pd.MultiIndex.from_arrays([trained.item_ids[items[rows]], ends], names=["item", "until"])
    return pd.DataFrame(np.asarray(vectors)[periods, rows], index)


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
    # Our own changes to steps 3 and 7.
    smoothing: Positive | None = None
    trend: bool = False
    # Scoring only.
    popularity_prior: Weight = 0.0

    requires: ClassVar = frozenset({"time"})
    reads_features: ClassVar = True
    repeated: ClassVar = ("layers", "periods", "blocks")
    tuned_fields: ClassVar = {
        "dim": 64,
        "layers": 1,
        "periods": 6,
        "history": 10,
        "blocks": 1,
        "cosine": 12.0,
        "dropout": 0.35,
        "smoothing": 1.5,
        "trend": True,
        "popularity_prior": 0.3,
    }
    earlier_tuned_fields: ClassVar = {
        "periods": 4,
        "dropout": 0.4,
        "smoothing": None,
        "trend": False,
        "popularity_prior": 0.0,
    }
    ablations: ClassVar = {
        "static embeddings only": {"model.dynamic": "off"},
        "free embeddings for each period": {"model.dynamic": "free"},
        "no residual gate": {"model.residual_gate": False},
        "no dynamic item in the fusion": {"model.fuse_dynamic": False},
        "no intent in the fusion": {"model.fuse_intent": False},
        "no dynamic item in the score": {"model.score_dynamic": False},
    }
    serves: ClassVar = {"item_drift": _drift_table}

    @nn.nowrap
    def check_fields(self) -> None:
        super().check_fields()
        check_heads(self)

    def recipe(self, train: Interactions) -> dict[str, Any]:
        return softmax_recipe(
            train,
            steps=600 if self.smoothing is None else 750,
            learning_rate=0.005 if self.smoothing is None else 0.01,
            graph_passes=96,
            losses={"l2": losses.squared_norm},
            loss_weights={"l2": 0.0},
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
        return {"periods": period_hypergraphs(train, self.period_starts(train))} | item_features(train)

    def examples(self, train: Interactions) -> Sampler:
        return Prefixes(train, history=self.history, period_starts=self.period_starts(train))

    def warm_start(self, params: Any, item_vectors_of: Callable[[dict[str, Any]], jax.Array]) -> Any:
        if not self.warm_epochs:
            return params
        config = {
            "model": MatrixFactorization(dim=self.dim, parent=None),
            "losses": {"rank": losses.bpr},
            "loss_weights": {"l2": 0.0},
            "negatives": 1,
            # The released code's Adagrad, whose loss is a sum over 512 pairs.
            "optimizer": optax.chain(optax.scale(512), optax.adagrad(0.05)),
            "batch_size": 512,
            "epochs": self.warm_epochs,
        }
        return {"params": params["params"] | {"items": item_vectors_of(config)}}

    def setup(self) -> None:
        self.gate, self.fusion = Mixture(), Mixture()
        self.convolutions = [Linear(self.dim, use_bias=False) for _ in range(self.layers)]
        self.intent = Linear(self.dim, use_bias=False)
        self.positions = self.param("positions", nn.initializers.normal(0.02), (self.history, self.dim))
        self.trend_weights = Linear(len(FADES), kernel_init=nn.initializers.zeros)
        self.attention = SelfAttention(self.heads)
        self.transformer = [TransformerBlock(self.heads, self.dropout) for _ in range(self.blocks)]

    @nn.compact
    def encode(self, graphs: Graphs) -> Encoded:
        parts = [active_part(graph) for graph in graphs["periods"]]
        (n_items, n_users), start = parts[0].shape, nn.initializers.normal(0.05)
        known, static = known_and_shown(self, graphs, self.param("items", start, (n_items, self.dim)))
        new = new_items(graphs)
        dynamic, intents = Timeline.empty(n_items, self.dim), Timeline.empty(n_users, self.dim)
        # No training query sees the last period, so a free table for it would stay random.
        for t, part in enumerate({"hypergraph": parts, "free": parts[:-1], "off": []}[self.dynamic]):
            graph = normalize(part.matrix)
            if self.dynamic == "free":
                items = self.param(f"items_{t}", start, (len(part.rows), self.dim))
            else:
                items = lookup(known, part.rows)
                if self.residual_gate:  # step 2
                    items = self.gate(items, dynamic.before(t, part.rows))
                for convolution in self.convolutions:  # step 3
                    items = dropout(self, items, self.graph_dropout)
                    if self.smoothing is None:
                        items = nn.relu(propagate(graph, propagate(graph.T, convolution(items))))
                    else:
                        items = self.smoothing * propagate(graph, propagate(graph.T, items))
            shown = part.rows if new is None else jnp.where(new[part.rows], -1, part.rows)
            dynamic = dynamic.extended(shown, items)
            if self.fuse_intent:  # step 4
                intents = intents.extended(part.columns, nn.relu(propagate(graph.T, self.intent(items))))
        trends = trends_before(parts) if self.trend else None
        if trends is not None and new is not None:
            trends = jnp.where(new[:, None], 0, trends)
        return Encoded(static, dynamic.joined(), intents.joined(), trends)

    def query_vectors(self, encoded: Encoded, queries: Queries) -> jax.Array:
        """Training memorises rare targets, and so gives the trends too little weight."""
        vectors = self._trained_vectors(encoded, queries)
        return vectors.at[:, self.dim :].add(self.popularity_prior / len(FADES) / _TREND_SCALE)

    def batch_vectors(self, encoded: Encoded, batch: Batch) -> jax.Array:
        return by_bucket(partial(self._trained_vectors, encoded), batch)

    def _trained_vectors(self, encoded: Encoded, queries: Queries) -> jax.Array:
        vectors = self._preference(encoded, queries)
        if not self.trend:
            return vectors
        return jnp.hstack([vectors, self.trend_weights(vectors) / _TREND_SCALE])

    def _preference(self, encoded: Encoded, queries: Queries) -> jax.Array:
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
        events = emphasized(events, queries.weights) * (self.dim**0.5 if self.blocks else 1)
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
        vectors = cosine_scaled(lookup(encoded.static, items) + dynamic * self.score_dynamic, self.cosine)
        if encoded.trends is None:
            return vectors
        return jnp.concatenate([vectors, _TREND_SCALE * encoded.trends[period, items]], axis=-1)

    def item_drift(self, encoded: Encoded, items: jax.Array) -> tuple[jax.Array, jax.Array]:
        """`x_t` as `[periods, items, d]`, and whether each item occurs in each period."""
        return encoded.dynamic.during(items)

    def score(self, encoded: Encoded, queries: Queries, items: jax.Array | None = None) -> jax.Array:
        return self._scores(encoded, self.query_vectors(encoded, queries), _period(encoded, queries), items)

    def _scores(
        self, encoded: Encoded, vectors: jax.Array, asked: jax.Array, items: Any, block: int = 0
    ) -> jax.Array:
        """Each query against the items of its period. In training, each `block` of rows shares a period."""
        items_in = partial(self.item_vectors, encoded, items)
        shared = items is None or items.ndim == 1
        run = block if shared else -(-len(asked) // len(items))  # how many rows have the same items
        if run == 1 or (shared and block):
            return dot_scores(vectors, items_in(asked[::run, None]))
        if 0 < run <= block:
            return scores_in_short_groups(vectors, jnp.repeat(asked[::block], block), items_in, len(items))
        after_all = self.candidate_vectors(encoded, items)
        return scores_by_period(vectors, asked, after_all, items_in, encoded.dynamic.periods)

    def terms(self, encoded: Encoded, batch: Batch) -> dict[str, Term]:
        vectors = self.batch_vectors(encoded, batch)
        score = partial(self._scores, encoded, vectors, _period(encoded, batch.queries), block=batch.block)
        return {"rank": ranking_term(batch, score), "l2": Term(*jax.tree.leaves(self.variables["params"]))}


def _period(encoded: Encoded, queries: Queries) -> jax.Array:
    after_all = encoded.dynamic.periods
    if queries.period is None:
        return jnp.full(len(queries.history), after_all)
    return jnp.where(queries.period < 0, after_all, jnp.minimum(queries.period, after_all))
