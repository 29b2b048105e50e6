"""Incidence matrices from a log, built on the host."""

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.item_sets import binary_matrix
from hgrec_jax.errors import HgrecError
from hgrec_jax.graphs.product import Matrix, Prepared, from_edges, prepare, to_bcoo


def incidence(
    rows: ArrayLike, columns: ArrayLike, shape: tuple[int, int], values: ArrayLike | None = None
) -> Matrix:
    """A BCOO with a 1 at each (row, column), however often the pair is listed.

    Args:
        values: a weight for each listed pair, in place of the 1. Those of a repeated pair add up. They may
            be traced, so they can be learned.
    """
    rows, columns = np.asarray(rows), np.asarray(columns)
    if rows.ndim != 1 or rows.shape != columns.shape:
        raise HgrecError(
            f"rows and columns must be flat and of the same length, not {rows.shape} and {columns.shape}"
        )
    for name, numbers, size in (("row", rows, shape[0]), ("column", columns, shape[1])):
        if len(numbers) and numbers.dtype.kind not in "iu":
            raise HgrecError(f"{name}s must be whole numbers from 0, not of type {numbers.dtype}")
        outside = numbers[(numbers < 0) | (numbers >= size)]
        if len(outside):
            raise HgrecError(f"{name} {outside[0]} is outside a matrix of shape {shape}; number them from 0")
    if values is None:
        return to_bcoo(binary_matrix(rows.astype(np.int64), columns.astype(np.int64), shape))
    weights = jnp.asarray(values) * 1.0
    if weights.shape != rows.shape:
        raise HgrecError(
            f"values must have one weight for each of the {len(rows)} pairs, not {weights.shape}"
        )
    return from_edges(weights, rows, columns, shape)


def user_item_graph(log: Interactions, events: np.ndarray | slice = slice(None)) -> Prepared:
    """The users × items matrix of a log, or of some of its events."""
    return prepare(log.take(events).weighted_matrix())
