"""New weights for a graph's edges: normalisation and dropout. All of it runs on the device."""

from typing import Literal

import jax
import jax.numpy as jnp

from hgrec_jax import noise
from hgrec_jax.errors import unknown_name
from hgrec_jax.graphs.product import Matrix, reweight, row_sums

_DEGREE_POWERS = {"symmetric": (-0.5, -0.5), "row": (-1.0, 0.0), "column": (0.0, -1.0)}


def normalize(matrix: Matrix, by: Literal["symmetric", "row", "column"] = "symmetric") -> Matrix:
    """`D_row^-1/2 A D_col^-1/2`, `D_row^-1 A` or `A D_col^-1`. A node of degree 0 gets weight 0."""
    if by not in _DEGREE_POWERS:
        raise unknown_name("normalisation", by, _DEGREE_POWERS)
    row_power, column_power = _DEGREE_POWERS[by]
    left, right = degree_power(matrix, row_power), degree_power(matrix.T, column_power)
    return reweight(matrix, lambda values, rows, columns: values * left[rows] * right[columns])


def degree_power(matrix: Matrix, power: float) -> jax.Array:
    """Each row's sum raised to `power`, and 0 for an empty row."""
    if power == 0:
        return jnp.ones(matrix.shape[0])
    degrees = row_sums(matrix)
    return jnp.where(degrees > 0, jnp.where(degrees > 0, degrees, 1) ** power, 0)


def drop_edges(key: jax.Array, matrix: Matrix, rate: float) -> Matrix:
    """Zero a random share `rate` of the edges and scale the rest by `1 / (1 - rate)`."""
    return reweight(matrix, lambda values, rows, columns: noise.drop(key, rate, values, rows, columns))


def hide_edges(matrix: Matrix, rows: jax.Array, columns: jax.Array) -> Matrix:
    """Zero the listed edges. They are looked up by hash, so about 1 in 256 of the others goes too."""
    if len(rows) == 0:
        return matrix
    size = 256 * len(rows)

    def slot(rows: jax.Array, columns: jax.Array) -> jax.Array:
        return noise.hash_of(jnp.uint32(0), rows, columns) % size

    listed = jnp.zeros(size, bool).at[slot(rows, columns)].set(True)
    return reweight(matrix, lambda values, rows, columns: jnp.where(listed[slot(rows, columns)], 0, values))


def hide_columns(matrix: Matrix, hidden: jax.Array) -> Matrix:
    """Zero all the edges of the listed columns."""
    listed = jnp.zeros(matrix.shape[1], bool).at[hidden].set(True)
    return reweight(matrix, lambda values, _, columns: jnp.where(listed[columns], 0, values))
