"""What a model says, so that the loop, the evaluator and the recommender need not know which one it is."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from hgrec_jax.data.batches import Batch, placeholder_batch
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.queries import Queries
from hgrec_jax.data.samplers import Sampler
from hgrec_jax.errors import HgrecError
from hgrec_jax.layers import dot_scores, for_each_row, mean_over, steps_back, unit_length
from hgrec_jax.models.fields import check_fields

Graphs = dict[str, Any]
Vectors = Callable[[jax.Array], jax.Array]  # from node numbers to their vectors


class Term:
    """The arguments of one loss term: its value is `loss(*arrays, where=where)`."""

    def __init__(self, *arrays: jax.Array, where: jax.Array | None = None) -> None:
        self.arrays, self.where = arrays, where


class Model(nn.Module):
    """A recommender. Its fields are its hyperparameters; `init` and `apply` take `(graphs, queries)`."""

    requires: ClassVar[frozenset[str]] = frozenset()
    """What the data must have: "users" (not anonymous sessions), "time"."""

    tuned_fields: ClassVar[dict[str, Any]] = {}

    def __post_init__(self) -> None:
        if self.parent is not None and not isinstance(self.parent, nn.Module):
            check_fields(self)
        super().__post_init__()

    # On the host, once.

    @classmethod
    def tuned(cls, **fields: Any) -> Self:
        """The model with the fields that we tuned. The class's own defaults follow its paper."""
        return cls(**cls.tuned_fields | fields)

    def recipe(self, train: Interactions) -> dict[str, Any]:
        """The config values that a run uses unless it sets its own.

        "losses" names every term, with None for one that this model's fields switch off.
        """
        return {}

    def graphs(self, train: Interactions) -> Graphs:
        """Sparse matrices and arrays, in dicts and lists, made from the training events alone."""
        raise NotImplementedError

    def examples(self, train: Interactions) -> Sampler | None:
        """The sampler to train on, or None where `graphs` is the whole fit."""
        return None

    def warm_start(self) -> dict[str, Any] | None:
        """The config of an earlier run whose item vectors become this model's first "items" parameter."""
        return None

    def period_starts(self, train: Interactions) -> np.ndarray | None:
        """Where the model's periods start, if its queries should carry periods."""
        return None

    def history_length(self) -> int:
        """How many of a query's latest events the model reads."""
        return getattr(self, "history", 1)

    # On the device.

    def encode(self, graphs: Graphs) -> Any:
        """The whole-graph work: once a step, once an evaluation, once a loaded model."""
        return graphs

    def query_vectors(self, encoded: Any, queries: Queries) -> jax.Array:
        """`[queries, d]`, where the score is a dot product."""
        raise NotImplementedError

    def item_vectors(self, encoded: Any, items: jax.Array | None = None) -> jax.Array:
        """`[*items.shape, d]`, where the score is a dot product. No `items` means all."""
        raise NotImplementedError

    def score(self, encoded: Any, queries: Queries, items: jax.Array | None = None) -> jax.Array:
        """`[queries, candidates]`, for `items` of shape `[n]` or `[queries, n]`, or for all."""
        return dot_scores(self.query_vectors(encoded, queries), self.item_vectors(encoded, items))

    def terms(self, encoded: Any, batch: Batch) -> dict[str, Term]:
        """The arrays of each loss term, by name."""
        return {}

    def training_graphs(self, graphs: Graphs, batch: Batch) -> Graphs:
        """The graphs that a training step encodes, where they depend on its batch."""
        return graphs

    def __call__(self, graphs: Graphs, queries: Queries, items: jax.Array | None = None) -> jax.Array:
        if not isinstance(queries, Queries) or (queries.users is None and queries.history is None):
            raise HgrecError("queries must be hg.Queries(users=...), hg.Queries(history=...), or have both")
        encoded = self.encode(graphs)
        if self.is_initializing():
            # Heads that only training uses need parameters too.
            self.terms(encoded, jax.tree.map(jnp.asarray, placeholder_batch()))
        return self.score(encoded, queries, items)


def by_bucket(encode_queries: Callable[[Queries], Any], batch: Batch) -> Any:
    """`encode_queries(batch.queries)`, without the work on padding."""
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), *map(encode_queries, batch.query_buckets()))


def recent_items(model: Model, queries: Queries) -> jax.Array:
    """The queries' histories, with padding in place of the events that are too old for `model`."""
    if queries.history is None:
        raise HgrecError(f"{type(model).__name__} reads histories; give hg.Queries(history=...)")
    return jnp.where(steps_back(queries.history >= 0) < model.history_length(), queries.history, -1)


def user_or_history(model: Model, queries: Queries, users: Vectors, items: Vectors) -> jax.Array:
    """Each query's user vector. For a query with no user, the mean of its history's item vectors."""
    if queries.history is None:
        return users(queries.users)
    history = recent_items(model, queries)
    stand_in = mean_over(items(history), history >= 0)
    if queries.users is None:
        return stand_in
    return jnp.where(queries.users[:, None] < 0, stand_in, users(queries.users))


def among(scores: jax.Array, items: jax.Array | None) -> jax.Array:
    """The columns of `[queries, catalogue]` that `Model.score` is asked for."""
    return scores if items is None else jnp.take_along_axis(scores, jnp.atleast_2d(items), axis=1)


def cosine_scaled(vectors: jax.Array, cosine: float | None) -> jax.Array:
    """Vectors whose dot products are `cosine` times the cosine. With None they stay as they are."""
    return vectors if cosine is None else unit_length(vectors) * cosine**0.5


def ranking_term(batch: Batch, score: Callable[[jax.Array | None], jax.Array]) -> Term:
    """`(scores, labels)` of a batch's targets against its negatives, from `score(items)`."""
    negatives, targets = batch.negatives, batch.targets[:, None]
    scores = score(negatives.items)
    allowed = jnp.ones(scores.shape, bool)
    if negatives.excluded is not None:
        allowed = jnp.unpackbits(negatives.excluded, axis=1, count=scores.shape[1]) == 0
    if negatives.items is None:
        labels = jnp.arange(scores.shape[1]) == targets
        return Term(scores, labels.astype(scores.dtype), where=(allowed | labels) & batch.valid[:, None])

    positives = score(targets)
    if negatives.log_rates is not None:
        # An item that is drawn more often is pushed down more often: take that back out.
        positives -= negatives.log_rates[targets]
        scores -= for_each_row(jnp.atleast_2d(negatives.log_rates[negatives.items]), len(scores))
    scores = jnp.concatenate([positives, scores], axis=1)
    labels = jnp.broadcast_to(jnp.arange(scores.shape[1]) == 0, scores.shape)
    allowed = jnp.pad(allowed, ((0, 0), (1, 0)), constant_values=True)
    return Term(scores, labels.astype(scores.dtype), where=allowed & batch.valid[:, None])


def batch_vectors_term(batch: Batch, users: jax.Array, items: Vectors) -> Term:
    """Arrays whose squared norm is the mean over rows of a user's, a target's and a mean negative's."""
    weights = (batch.valid / jnp.maximum(batch.valid.sum(), 1))[:, None] ** 0.5
    arrays, negatives = [weights * users, weights * items(batch.targets)], batch.negatives.items
    if negatives is not None:
        share = weights[..., None] if negatives.shape[:-1] == batch.targets.shape else None
        vectors = items(negatives)
        arrays.append(
            vectors / negatives.size**0.5 if share is None else vectors * share / negatives.shape[1] ** 0.5
        )
    return Term(*arrays)
