"""Incidence matrices from a log, built on the host."""

import numpy as np
from numpy.typing import ArrayLike

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.item_sets import binary_matrix
from hgrec_jax.errors import HgrecError
from hgrec_jax.graphs.product import Matrix, Prepared, prepare, to_bcoo


def incidence(rows: ArrayLike, columns: ArrayLike, shape: tuple[int, int]) -> Matrix:
    """A BCOO with a 1 at each (row, column), however often the pair is listed."""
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
    return to_bcoo(binary_matrix(rows.astype(np.int64), columns.astype(np.int64), shape).astype(np.float32))


def user_item_graph(log: Interactions, events: np.ndarray | slice = slice(None)) -> Prepared:
    """The users × items matrix of a log, or of some of its events."""
    return prepare(log.take(events).weighted_matrix())
