"""A learned bonus for the items that a history already holds, which a dot product cannot single out."""

from dataclasses import field
from functools import reduce
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from hgrec_jax.batching.batches import Batch
from hgrec_jax.batching.queries import Queries
from hgrec_jax.errors import HgrecError
from hgrec_jax.layers.arrays import dot_scores, for_each_row, so_far, steps_back
from hgrec_jax.layers.modules import Linear
from hgrec_jax.models.contract import Model, candidate_vectors, recent_items
from hgrec_jax.models.terms import FixedCandidates, Term, ranking_term

_GAIN = 10  # a short run's small steps could not otherwise reach a bonus of several logits
# Training memorises a history's items, so their scores are higher there than for a new history. An own item
# keeps only a share of its score's distance from a typical one, and is lifted once training is over.
_KEPT_SHARE = 0.3
_TYPICAL_SCORE = 10
_LIFT = 1


class RepeatBonus(nn.Module):
    """A small network of an item's count and latest place, and of the history's length and variety."""

    @nn.compact
    def __call__(self, history: jax.Array, scores: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The history with each item at its latest place alone, and the bonus there."""
        real = history >= 0
        same = history[..., None] == history[:, None]
        back = steps_back(real)
        is_latest = real & ~jnp.triu(same, 1).any(axis=-1)
        length, distinct = (jnp.log1p(flags.sum(axis=1, keepdims=True)) for flags in (real, is_latest))
        facts = distinct, back == 0, jnp.log1p(back), jnp.log(same.sum(axis=-1)), length
        hidden = jnp.tanh(Linear(16, name="hidden")(jnp.stack(jnp.broadcast_arrays(*facts), axis=-1)))
        bonus = _GAIN * Linear(1, kernel_init=nn.initializers.zeros, name="output")(hidden)[..., 0]
        return jnp.where(is_latest, history, -1), bonus + (1 - _KEPT_SHARE) * (_TYPICAL_SCORE - scores)


class _OwnItems(NamedTuple):
    """For some `rows` of a batch, each `[rows, length]`: their histories' items, scores and bonuses."""

    rows: slice
    scores: jax.Array
    items: jax.Array
    bonus: jax.Array


class WithRepeats(Model):
    """Put it before the class of a model that trains on histories through `rank_term`.

    With `repeats`, the score `s` of an item in the history becomes `0.3 s + 7 + 10 (w · tanh(W f + b) + c)`.
    `f` holds its count and latest place, and the history's length and variety. Training memorises a session's
    items, so little of `s` is kept, and scoring adds 1 more. A row's own items are always among its
    negatives, since a draw would seldom find them.
    """

    repeats: bool = field(default=False, kw_only=True)

    def setup(self) -> None:
        super().setup()
        self.repeat_bonus = RepeatBonus()

    def score(self, encoded: Any, queries: Queries, items: jax.Array | None = None) -> jax.Array:
        if not self.repeats:
            return super().score(encoded, queries, items)
        vectors = self.query_vectors(encoded, queries)
        history = recent_items(self, queries)
        own, bonus = self.repeat_bonus(
            history, dot_scores(vectors, candidate_vectors(self, encoded, history))
        )
        scores = dot_scores(vectors, candidate_vectors(self, encoded, items))
        return _with_bonus(scores, items, own, bonus + _LIFT)

    def rank_term(self, encoded: Any, batch: Batch, vectors: jax.Array) -> Term:
        """Drawn negatives would seldom be a row's own items, so those are always among its negatives."""
        if not self.repeats:
            return super().rank_term(encoded, batch, vectors)
        runs = []
        start = 0
        for history in _histories_of_rows(batch):
            rows = slice(start, start + len(history))
            scores = dot_scores(vectors[rows], self.item_vectors(encoded, history))
            runs.append(_OwnItems(rows, scores, *self.repeat_bonus(history, scores)))
            start = rows.stop

        all_items = self.item_vectors(encoded)
        if batch.negatives.items is None:
            parts = [
                _with_bonus(dot_scores(vectors[own.rows], all_items), None, own.items, own.bonus)
                for own in runs
            ]
            return ranking_term(batch, lambda _: jnp.concatenate(parts))
        fixed = _as_candidates(runs, batch.negatives.items, len(all_items))
        return ranking_term(
            batch, lambda items: dot_scores(vectors, self.item_vectors(encoded, items)), fixed
        )


def _histories_of_rows(batch: Batch) -> list[jax.Array]:
    """In runs of rows that may differ in width."""
    lines = batch.queries.history
    if lines is None:
        raise HgrecError("repeats=True needs a model whose examples have histories; leave it out")
    if len(lines) == len(batch.targets):
        return [queries.history for queries in batch.query_buckets()]
    is_earlier = so_far(jnp.reshape(batch.owners, lines.shape))  # each position of a line is a row
    return [jnp.where(is_earlier, lines[:, None], -1).reshape(len(batch.targets), -1)]


def _as_candidates(runs: list[_OwnItems], drawn: jax.Array, n_items: int) -> FixedCandidates:
    width = max(own.items.shape[1] for own in runs)
    parts = []
    for own in runs:
        # A drawn item stands for many that were not drawn, and an own item for itself alone.
        scores = own.scores + (own.bonus + jnp.log(drawn.shape[-1] / n_items))
        of_rows = drawn if drawn.ndim == 1 else for_each_row(drawn, runs[-1].rows.stop)[own.rows]
        are_drawn = reduce(jnp.logical_or, _matches(of_rows, own.items))
        padding = ((0, 0), (0, width - own.items.shape[1]))
        items = jnp.pad(own.items, padding, constant_values=-1)
        parts.append(FixedCandidates(items, jnp.pad(scores, padding), are_drawn))
    return jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *parts)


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
