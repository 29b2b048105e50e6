"""A learned bonus for the items that a history already holds, which a dot product cannot single out."""

from collections.abc import Sequence
from dataclasses import field
from functools import reduce
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from hgrec_jax.batching.batches import Batch
from hgrec_jax.batching.queries import Queries
from hgrec_jax.layers.arrays import dot_scores, for_each_row, steps_back
from hgrec_jax.layers.modules import Linear
from hgrec_jax.models.contract import recent_items
from hgrec_jax.models.priors import ModelWithPrior
from hgrec_jax.models.terms import FixedCandidates, Term, ranking_term

_GAIN = 10  # a short run's small steps could not otherwise reach a bonus of several logits
# Training memorises a history's items, so their scores are higher there than for a new history. An own item
# keeps only a share of its score's distance from a typical one, and is lifted once training is over.
_KEPT_SHARE, _TYPICAL_SCORE, _LIFT = 0.3, 10, 1


class RepeatBonus(nn.Module):
    """A small network of an item's count and latest place, and of the history's length and variety."""

    @nn.compact
    def __call__(self, history: jax.Array, scores: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The history with each item at its latest place alone, and the bonus there."""
        real = history >= 0
        same, back = history[..., None] == history[:, None], steps_back(real)
        is_latest = real & ~jnp.triu(same, 1).any(axis=-1)
        length, distinct = (jnp.log1p(flags.sum(axis=1, keepdims=True)) for flags in (real, is_latest))
        facts = distinct, back == 0, jnp.log1p(back), jnp.log(same.sum(axis=-1)), length
        hidden = jnp.tanh(Linear(16, name="hidden")(jnp.stack(jnp.broadcast_arrays(*facts), axis=-1)))
        bonus = _GAIN * Linear(1, kernel_init=nn.initializers.zeros, name="output")(hidden)[..., 0]
        return jnp.where(is_latest, history, -1), bonus + (1 - _KEPT_SHARE) * (_TYPICAL_SCORE - scores)


class ModelWithRepeats(ModelWithPrior):
    """With `repeats`, its `setup` makes a `repeat_bonus`, which is added to the dot products."""

    repeats: bool = field(default=False, kw_only=True)

    def score(self, encoded: Any, queries: Queries, items: jax.Array | None = None) -> jax.Array:
        if not self.repeats:
            return super().score(encoded, queries, items)
        vectors, history = self.query_vectors(encoded, queries), recent_items(self, queries)
        own, bonus = self.repeat_bonus(history, dot_scores(vectors, self.candidate_vectors(encoded, history)))
        scores = dot_scores(vectors, self.candidate_vectors(encoded, items))
        return _with_bonus(scores, items, own, bonus + _LIFT)

    def rank_with_repeats(
        self, encoded: Any, batch: Batch, vectors: jax.Array, histories: Sequence[jax.Array], n_items: int
    ) -> Term:
        """The ranking term. `histories` has those of the batch's rows, in runs that may differ in width.

        Drawn negatives would seldom be a row's own items, so those are always among its negatives.
        """
        if not self.repeats:
            return self.rank_term(encoded, batch, vectors)
        drawn, width, start = batch.negatives.items, max(x.shape[1] for x in histories), 0
        runs: list[Any] = []
        for history in histories:
            rows = slice(start, start := start + len(history))
            scores = dot_scores(vectors[rows], self.item_vectors(encoded, history))
            runs.append((rows, scores, *self.repeat_bonus(history, scores)))

        if drawn is None:
            everything = [
                _with_bonus(dot_scores(vectors[rows], self.item_vectors(encoded)), None, own, bonus)
                for rows, _, own, bonus in runs
            ]
            return ranking_term(batch, lambda _: jnp.concatenate(everything))

        def as_candidates(
            rows: slice, scores: jax.Array, own: jax.Array, bonus: jax.Array
        ) -> FixedCandidates:
            # A drawn item stands for many that were not drawn, and an own item for itself alone.
            scores += bonus + jnp.log(drawn.shape[-1] / n_items)
            of_rows = drawn if drawn.ndim == 1 else for_each_row(drawn, len(vectors))[rows]
            are_drawn = reduce(jnp.logical_or, _matches(of_rows, own))
            padding = ((0, 0), (0, width - own.shape[1]))
            return FixedCandidates(
                jnp.pad(own, padding, constant_values=-1), jnp.pad(scores, padding), are_drawn
            )

        fixed = jax.tree.map(lambda *parts: jnp.concatenate(parts), *(as_candidates(*run) for run in runs))
        return ranking_term(
            batch, lambda items: dot_scores(vectors, self.item_vectors(encoded, items)), fixed
        )


def _matches(items: jax.Array, own: jax.Array) -> list[jax.Array]:
    """For each place of `own`, `[rows, n]` flags for the candidates that are its item."""
    items = items if items.ndim == 1 else for_each_row(items, len(own))
    return [(items == column[:, None]) & (column[:, None] >= 0) for column in own.T]


def _with_bonus(scores: jax.Array, items: jax.Array | None, own: jax.Array, bonus: jax.Array) -> jax.Array:
    if items is None:
        cells = scores.at[jnp.arange(len(own))[:, None], own]
        return cells.add(bonus, mode="drop", wrap_negative_indices=False)
    return scores + sum(
        flags * column[:, None] for flags, column in zip(_matches(items, own), bonus.T, strict=True)
    )
