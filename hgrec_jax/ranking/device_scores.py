"""Scores that stay on a GPU or TPU, which hands the host only each query's best few."""

from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from hgrec_jax.compiling import jit
from hgrec_jax.devices import Devices
from hgrec_jax.ranking.block_scores import BlockScores, CommonScores
from hgrec_jax.ranking.excluded import Excluded
from hgrec_jax.ranking.top_k import Best, Entries, Ties, best_of

# Lengths are rounded up from these, so that another length is seldom another program.
_LEAST_DEPTH, _LEAST_PAIRS = 128, 2**14
_GROUP = 64  # items


@dataclass(frozen=True, eq=False)
class DeviceScores(BlockScores):
    """`scores` is `[queries, items]`."""

    scores: jax.Array
    devices: Devices

    def best(self, k: int, excluded: Excluded, ties: Ties | None) -> Best:
        n_queries, n_items = self.scores.shape
        depth = min(max(_LEAST_DEPTH, 2 ** k.bit_length()), n_items)
        scores, items = self._fetched(leaders(depth, self.scores, excluded.bits()))
        found = Entries(np.repeat(np.arange(n_queries), depth), items.ravel(), scores.ravel())
        best = best_of(found, n_queries, k, ties)
        if ties is None or depth == n_items:
            return best
        # Where equal scores run on past the depth, the host needs the whole row to choose among them.
        lasts = scores[:, -1]
        tied = np.flatnonzero((lasts == scores[:, k - 1]) & (lasts > -np.inf))
        for row in tied:
            whole = Entries(np.full(n_items, row), np.arange(n_items), self._fetched(_row(self.scores, row)))
            whole = whole.take((whole.scores >= lasts[row]) & ~excluded.holds(whole.rows, whole.items))
            alone = whole._replace(rows=np.zeros_like(whole.rows))
            best.items[row], best.scores[row] = best_of(alone, 1, k, Ties(ties.starts[[row]], n_items))
        return best

    def at(self, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        pairs = np.array(np.broadcast_arrays(rows, items), np.int32)
        count = pairs[0].size
        padding = max(_LEAST_PAIRS, 2 ** count.bit_length()) - count
        padded = np.pad(pairs.reshape(2, -1), ((0, 0), (0, padding)))
        return self._fetched(_cells(self.scores, padded))[:count].reshape(pairs.shape[1:])

    def without(self, score: float) -> "DeviceScores":
        return replace(self, scores=_without(self.scores, score))

    def in_place_of(self, score: float, others: CommonScores) -> "DeviceScores":
        return replace(self, scores=_in_place_of(self.scores, score, others.values))

    def _fetched(self, arrays: jax.Array) -> np.ndarray:
        return jax.device_get(self.devices.to_host(arrays))


@partial(jit, n_static=1)
def leaders(depth: int, scores: jax.Array, excluded: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each row's best scores and their items. It sorts only the groups of items with the highest maxima."""
    n_queries, n_items = scores.shape
    allowed = (jnp.unpackbits(excluded, axis=1, count=n_items) == 0) & ~jnp.isnan(scores)
    scores = jnp.where(allowed, scores, -jnp.inf)
    if n_items < 2 * depth * _GROUP:
        return jax.lax.top_k(scores, depth)
    # The items after the last whole group are always looked at, since padding costs more than all the rest.
    whole = n_items - n_items % _GROUP
    maxima = scores[:, :whole].reshape(n_queries, -1, _GROUP).max(axis=2)
    chosen = jnp.sort(jax.lax.top_k(maxima, depth)[1], axis=1)
    inside = (chosen[..., None] * _GROUP + jnp.arange(_GROUP)).reshape(n_queries, -1)
    items = jnp.hstack([inside, jnp.tile(jnp.arange(whole, n_items), (n_queries, 1))])
    best, within = jax.lax.top_k(jnp.take_along_axis(scores, items, axis=1), depth)
    return best, jnp.take_along_axis(items, within, axis=1)


@jit
def _row(scores: jax.Array, row: jax.Array) -> jax.Array:
    return scores[row]


@jit
def _cells(scores: jax.Array, pairs: jax.Array) -> jax.Array:
    return scores[pairs[0], pairs[1]]


@jit
def _without(scores: jax.Array, score: float) -> jax.Array:
    return jnp.where(scores == score, -jnp.inf, scores)


@jit
def _in_place_of(scores: jax.Array, score: float, others: jax.Array) -> jax.Array:
    return jnp.where(scores == score, others, -jnp.inf)
