"""Array functions that models share."""

import jax
import jax.numpy as jnp


def unit_length(x: jax.Array) -> jax.Array:
    """`x / ‖x‖` along the last axis. Zero stays zero, and has a finite gradient.

    >>> print(hg.layers.unit_length(jnp.array([[0.0, 4.0], [0.0, 0.0]])).round(3))
    [[0. 1.]
     [0. 0.]]
    """
    # Clamp the square: a norm's gradient at zero is NaN even when the norm is clamped.
    scale = jax.lax.rsqrt(jnp.maximum(jnp.einsum("...d,...d->...", x, x), 1e-12))
    return jnp.einsum("...d,...->...d", x, scale)


def lookup(table: jax.Array, numbers: jax.Array | None) -> jax.Array:
    """Rows of a table, all of them for None. A number outside it, such as the padding -1, gives zeros."""
    if numbers is None:
        return table
    return jnp.asarray(table).at[numbers].get(mode="fill", fill_value=0, wrap_negative_indices=False)


def dot_scores(queries: jax.Array, items: jax.Array) -> jax.Array:
    """`[queries, d]` against shared items `[n, d]`, or against `[groups, n, d]` for equal runs of queries."""
    if items.ndim == 2:
        return queries @ items.T
    if len(items) == len(queries):
        return jnp.einsum("qd,qnd->qn", queries, items)
    padded = jnp.pad(queries, ((0, -len(queries) % len(items)), (0, 0)))
    scores = jnp.einsum("gqd,gnd->gqn", padded.reshape(len(items), -1, queries.shape[1]), items)
    return scores.reshape(len(padded), -1)[: len(queries)]


def for_each_row(by_group: jax.Array, rows: int) -> jax.Array:
    """From `[groups, ...]` to `[rows, ...]`, with the runs of `dot_scores`."""
    return jnp.repeat(by_group, -(-rows // len(by_group)), axis=0)[:rows]


def steps_back(real: jax.Array) -> jax.Array:
    """For each position of a history, how many real ones follow it. Padding does not move it."""
    return real.sum(axis=-1, keepdims=True) - real.cumsum(axis=-1)


def so_far(segments: jax.Array) -> jax.Array:
    """`[lines, length, length]` flags for what each position may see. Equal `segments` are one sequence."""
    return (segments[:, None] == segments[..., None]) & jnp.tri(segments.shape[1], dtype=bool)


def latest(x: jax.Array, real: jax.Array) -> jax.Array:
    """`x_t` at the last real position `t` of each row of `[rows, length, d]`, and zeros where there is none.

    >>> print(hg.layers.latest(jnp.array([[[1.0], [3.0], [9.0]]]), jnp.array([[True, True, False]])))
    [[3.]]
    """
    last = real.shape[1] - 1 - jnp.argmax(real[:, ::-1], axis=1)
    return x[jnp.arange(len(x)), last] * real.any(axis=1, keepdims=True)


def mean_over(x: jax.Array, real: jax.Array, weights: jax.Array | None = None) -> jax.Array:
    """`Σ w_t x_t / Σ w_t` over the real positions of `[rows, length, d]`, and zeros where there is none.

    >>> print(hg.layers.mean_over(jnp.array([[[1.0], [3.0], [9.0]]]), jnp.array([[True, True, False]])))
    [[2.]]
    """
    if weights is not None:
        weights = real * weights
        return jnp.einsum("rk,rkd->rd", weights / jnp.maximum(weights.sum(axis=1, keepdims=True), 1e-30), x)
    return jnp.einsum("rk,rkd->rd", real / jnp.maximum(real.sum(axis=1, keepdims=True), 1), x)


def emphasized(events: jax.Array, weights: jax.Array | None) -> jax.Array:
    """Each event's vector times `2w / (1 + w)`. That is 1 at weight 1, and no weight can drown the others."""
    return events if weights is None else events * (2 * weights / (1 + weights))[..., None]


def masked_softmax(logits: jax.Array, allowed: jax.Array, axis: int = -1) -> jax.Array:
    return jax.nn.softmax(logits + jnp.where(allowed, 0, -1e30), axis=axis)


def scores_of_items(scores: jax.Array, items: jax.Array | None) -> jax.Array:
    """The columns of `[queries, catalogue]` that `Model.score` is asked for."""
    return scores if items is None else jnp.take_along_axis(scores, jnp.atleast_2d(items), axis=1)


def cosine_scaled(vectors: jax.Array, cosine: float | None) -> jax.Array:
    """Vectors whose dot products are `cosine` times the cosine. With None they stay as they are."""
    return vectors if cosine is None else unit_length(vectors) * cosine**0.5
