"""The best k items of each row of scores, with masks and fair ties."""

from functools import partial

import jax
import jax.numpy as jnp

from hgrec_jax.data.queries import NONE

_BLOCK = 64


@partial(jax.jit, static_argnames="k")
def masked_top_k(
    scores: jax.Array, excluded: jax.Array, tie_starts: jax.Array, k: int
) -> tuple[jax.Array, jax.Array]:
    """Items and scores `[rows, k]`, best first, with NONE where too few items remain.

    Args:
        excluded: bits, set for the items that a row may not get. A NaN score excludes its item too.
        tie_starts: equal scores rank by item number, counted round from this one. With a random start for
            each row, no item gains from its number and a constant scorer scores at chance.
    """
    n_items = scores.shape[1]
    allowed = (jnp.unpackbits(excluded, axis=1, count=n_items) == 0) & ~jnp.isnan(scores)
    # top_k ranks 0.0 above -0.0, and is only fast in float32.
    scores = jnp.where(allowed, jnp.where(scores == 0, 0, scores.astype(jnp.float32)), -jnp.inf)
    best, positions = _top_k(jax.vmap(jnp.roll)(scores, -tie_starts), k)
    return jnp.where(best > -jnp.inf, (positions + tie_starts[:, None]) % n_items, NONE), best


def _top_k(scores: jax.Array, k: int) -> tuple[jax.Array, jax.Array]:
    """`lax.top_k`, but it looks only inside the k blocks with the highest maxima, which hold the best k."""
    rows, n_items = scores.shape
    if n_items < 2 * k * _BLOCK:
        return jax.lax.top_k(scores, k)
    blocks = jnp.pad(scores, ((0, 0), (0, -n_items % _BLOCK)), constant_values=-jnp.inf).reshape(
        rows, -1, _BLOCK
    )
    chosen = jnp.sort(jax.lax.top_k(blocks.max(axis=2), k)[1], axis=1)
    best, within = jax.lax.top_k(jnp.take_along_axis(blocks, chosen[..., None], axis=1).reshape(rows, -1), k)
    return best, jnp.take_along_axis(chosen, within // _BLOCK, axis=1) * _BLOCK + within % _BLOCK
