"""One step of propagation among users, or among items, along their relations."""

from collections.abc import Mapping
from typing import Literal

import jax
import jax.numpy as jnp

from hgrec_jax.graphs.product import Matrix, propagate
from hgrec_jax.graphs.weights import degree_power

USER_RELATIONS, ITEM_RELATIONS = ("friends",), ("related_items", "categories")


def spread(relations: Mapping[str, Matrix], x: jax.Array, by: Literal["symmetric", "column"]) -> jax.Array:
    """The mean over the relations of `A x`, with `A` normalised `by` its degrees.

    A symmetric matrix `M` gives `A = M + I`. Categories `C` give `A = C B⁻¹ Cᵀ`, which is never formed,
    and an item with no category links to itself.
    """
    total = jnp.zeros_like(x)
    for name, matrix in relations.items():
        degrees = degree_power(matrix, 1)[:, None]
        loops = degrees == 0 if name == "categories" else 1
        scale = (degrees + loops) ** (-0.5 if by == "symmetric" else -1)
        scaled = scale * x
        if name == "categories":
            linked = propagate(matrix, degree_power(matrix.T, -1)[:, None] * propagate(matrix.T, scaled))
        else:
            linked = propagate(matrix, scaled)
        total += (linked + loops * scaled) * (scale if by == "symmetric" else 1)
    return total / len(relations)
