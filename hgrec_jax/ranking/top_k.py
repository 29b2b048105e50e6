"""The best k items of each row of scores, or the rank of one, with masks and fair ties."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from hgrec_jax.compiling import jit
from hgrec_jax.data.ids import NONE

_BLOCK = 64


@partial(jit, static_keywords=("n_items", "k"))
def masked_top_k(
    scores: jax.Array,
    excluded: jax.Array,
    tie_starts: jax.Array,
    candidates: jax.Array | None = None,
    *,
    n_items: int,
    k: int,
) -> tuple[jax.Array, jax.Array]:
    """Items and scores `[rows, k]`, best first, with NONE where too few items remain.

    Args:
        excluded: bits, set for the columns that a row may not get. A score of NaN or -inf excludes too.
        tie_starts: equal scores rank in one fixed shuffle of the items, counted round from this place in it.
            With a random start for each row, a constant scorer scores at chance.
        candidates: the item of each score. The default is all `n_items`, in order.
    """
    scores = masked(scores, excluded)

    def with_fair_cut() -> jax.Array:
        last = best[:, k - 1, None]
        claims = jnp.where(
            scores == last, -_turns(candidates, tie_starts, n_items).astype(jnp.float32), -jnp.inf
        )
        return top_k(jnp.where(scores > last, jnp.inf, claims), k)[1]

    # The barrier keeps XLA from merging our slices into top_k, which would turn it into a full sort.
    best, columns = jax.lax.optimization_barrier(top_k(scores, min(k + 1, scores.shape[1])))
    # Only a tie across the end of a list needs a second pass over all the scores.
    tied = (best[:, k:] == best[:, k - 1, None]) & (best[:, k:] > -jnp.inf)
    columns = jax.lax.cond(tied.any(), with_fair_cut, lambda: columns[:, :k])
    best = jnp.take_along_axis(scores, columns, axis=1, fill_value=-np.inf)
    items = columns if candidates is None else jnp.take_along_axis(candidates, columns, axis=1)
    negated, _, items = jax.lax.sort((-best, _turns(items, tie_starts, n_items), items), num_keys=2)
    return jnp.where(negated < jnp.inf, items, NONE), -negated


@partial(jit, static_keywords=("n_items",))
def target_ranks(
    scores: jax.Array,
    excluded: jax.Array,
    tie_starts: jax.Array,
    candidates: jax.Array | None = None,
    *,
    targets: jax.Array,
    n_items: int,
    filling: tuple[jax.Array, jax.Array] | None = None,
) -> jax.Array:
    """How many items `masked_top_k` would list before each row's target, or NONE if it has no place.

    Args:
        filling: a score that says nothing, and each item's popularity, by which those with that score rank.
    """
    scores, targets = masked(scores, excluded), targets[:, None]
    if candidates is None:
        own = jnp.take_along_axis(scores, targets, axis=1)
    else:
        own = scores.max(axis=1, keepdims=True, where=candidates == targets, initial=-jnp.inf)
    earlier = _turns(candidates, tie_starts, n_items) < _turns(targets, tie_starts, n_items)
    if filling is not None:
        no_evidence, popularity = filling
        others = popularity if candidates is None else popularity[candidates]
        by_popularity = (others > popularity[targets]) | ((others == popularity[targets]) & earlier)
        earlier = jnp.where(own == no_evidence, by_popularity, earlier)
    ranks = ((scores > own) | ((scores == own) & earlier)).sum(axis=1)
    return jnp.where(((targets != NONE) & (own > -jnp.inf))[:, 0], ranks, NONE)


def masked(scores: jax.Array, excluded: jax.Array) -> jax.Array:
    allowed = (jnp.unpackbits(excluded, axis=1, count=scores.shape[1]) == 0) & ~jnp.isnan(scores)
    return jnp.where(allowed, scores.astype(jnp.float32), -jnp.inf)  # top_k is only fast in float32


def _turns(items: jax.Array | None, tie_starts: jax.Array, n_items: int) -> jax.Array:
    """Each item's place among equal scores. No `items` means all."""
    # In the items' own order, one just after a run of seen items (the next of a series) would win too often.
    # RandomState gives the same shuffle in every version of NumPy.
    places = jnp.asarray(np.random.RandomState(0).permutation(n_items), jnp.int32)
    steps = (places if items is None else places[items]) - tie_starts[:, None]
    return jnp.where(steps < 0, steps + n_items, steps)


def top_k(scores: jax.Array, k: int) -> tuple[jax.Array, jax.Array]:
    """`lax.top_k`, but it looks only inside the k blocks with the highest maxima, which hold the best k."""
    rows, n_items = scores.shape
    if n_items < 2 * k * _BLOCK:
        return jax.lax.top_k(scores, k)
    # The items after the last whole block are always looked at, since padding costs more than all the rest.
    scores, whole = jax.lax.optimization_barrier(scores), n_items - n_items % _BLOCK
    maxima = scores[:, :whole].reshape(rows, -1, _BLOCK).max(axis=2)
    chosen = jnp.sort(jax.lax.top_k(maxima, k)[1], axis=1)
    inside = (chosen[..., None] * _BLOCK + jnp.arange(_BLOCK)).reshape(rows, -1)
    items = jnp.hstack([inside, jnp.tile(jnp.arange(whole, n_items), (rows, 1))])
    best, within = jax.lax.top_k(jnp.take_along_axis(scores, items, axis=1), k)
    return best, jnp.take_along_axis(items, within, axis=1)
