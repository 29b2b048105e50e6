"""Loss terms: the arrays that a model hands to each of its losses."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from hgrec_jax.batching.batches import Batch
from hgrec_jax.layers.arrays import for_each_row
from hgrec_jax.layers.fast_forms import Vectors


class Term:
    """The arguments of one loss term: `loss(*arrays, where=where)`, with `weights=` if it has any."""

    def __init__(
        self, *arrays: jax.Array, where: jax.Array | None = None, weights: jax.Array | None = None
    ) -> None:
        self.arrays, self.where, self.weights = arrays, where, weights


class FixedCandidates(NamedTuple):
    """Items that each row ranks beside its drawn negatives, with scores of their own."""

    items: jax.Array  # [rows, n], padded with -1
    scores: jax.Array
    are_drawn: jax.Array  # [rows, negatives] flags for the drawn negatives that are among them


def ranking_term(
    batch: Batch, score: Callable[[jax.Array | None], jax.Array], fixed: FixedCandidates | None = None
) -> Term:
    """`(scores, labels)` of a batch's targets against its negatives, from `score(items)`."""
    negatives, targets = batch.negatives, batch.targets[:, None]
    scores = score(negatives.items)
    allowed = jnp.ones(scores.shape, bool)
    if negatives.excluded is not None:
        allowed = jnp.unpackbits(negatives.excluded, axis=1, count=scores.shape[1]) == 0
    if negatives.items is None:
        scores = scores if negatives.log_rates is None else scores - negatives.log_rates
        labels = jnp.arange(scores.shape[1]) == targets
        return _of_valid_rows(batch, scores, labels, allowed | labels)

    positives = score(targets)
    if negatives.log_rates is not None:
        # An item that is drawn more often is pushed down more often: take that back out.
        positives -= negatives.log_rates[targets]
        scores -= for_each_row(jnp.atleast_2d(negatives.log_rates[negatives.items]), len(scores))
    columns = [positives, scores]
    if fixed is not None:
        is_target = fixed.items == targets
        as_fixed = fixed.scores.sum(axis=1, where=is_target, keepdims=True)
        columns = [jnp.where(is_target.any(axis=1, keepdims=True), as_fixed, positives), scores, fixed.scores]
        allowed = jnp.hstack([allowed & ~fixed.are_drawn, (fixed.items >= 0) & ~is_target])
    scores = jnp.hstack(columns)
    labels = jnp.broadcast_to(jnp.arange(scores.shape[1]) == 0, scores.shape)
    allowed = jnp.pad(allowed, ((0, 0), (1, 0)), constant_values=True)
    return _of_valid_rows(batch, scores, labels, allowed)


def _of_valid_rows(batch: Batch, scores: jax.Array, labels: jax.Array, allowed: jax.Array) -> Term:
    weights = batch.weights
    if weights is not None:
        # With a mean of 1, they also suit a loss that divides by its number of rows.
        mean = jnp.where(batch.valid.any(), jnp.mean(weights, where=batch.valid), 1)
        weights = jnp.broadcast_to(weights[:, None] / mean, scores.shape)
    return Term(scores, labels.astype(scores.dtype), where=allowed & batch.valid[:, None], weights=weights)


def first_is_positive(scores: jax.Array, where: jax.Array | None = None) -> Term:
    """`(scores, labels)` for a ranking loss, where each row's first score is its positive's."""
    return Term(scores, jnp.zeros_like(scores).at[:, 0].set(1), where=where)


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
