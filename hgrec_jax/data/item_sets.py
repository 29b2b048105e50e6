"""A set of items for each row, as a SciPy matrix on the host or as bits for the device."""

from typing import TypeAlias

import numpy as np
import scipy.sparse

ItemSets: TypeAlias = scipy.sparse.csr_array


def binary_matrix(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> ItemSets:
    """True at each (row, column), with each row's columns distinct and sorted."""
    return scipy.sparse.coo_array((np.ones(len(rows), bool), (rows, columns)), shape=shape).tocsr()


def to_bits(sets: ItemSets) -> np.ndarray:
    """Eight columns to a byte, as `np.packbits` gives: a fixed shape, and no dense matrix on the way."""
    bits = np.zeros((sets.shape[0], -(-sets.shape[1] // 8)), np.uint8)
    set_bits(bits, *sets.nonzero())
    return bits


def set_bits(bits: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> None:
    places = rows.astype(np.int64) * bits.shape[1] + (columns >> 3)
    np.bitwise_or.at(bits.reshape(-1), places, (128 >> (columns & 7)).astype(np.uint8))


def spans(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every position of the ranges `starts[i]:stops[i]`, as the range `i` that it is in and the position."""
    lengths = stops - starts
    ranges = np.repeat(np.arange(len(starts)), lengths)
    return ranges, np.arange(len(ranges)) + (stops - np.cumsum(lengths))[ranges]


class Complement:
    """The items that are not in each row's set. A random `n` for `nth` draws a negative with no rejection."""

    def __init__(self, sets: ItemSets) -> None:
        self._starts, self._width = sets.indptr, sets.shape[1] + 1
        rows = np.repeat(np.arange(sets.shape[0], dtype=np.int64), np.diff(sets.indptr))
        outside_before = sets.indices - (np.arange(sets.nnz) - sets.indptr[rows])
        self._keys = rows * self._width + outside_before
        self.counts = sets.shape[1] - np.diff(sets.indptr)

    def nth(self, rows: np.ndarray, n: np.ndarray) -> np.ndarray:
        inside_before = np.searchsorted(self._keys, rows.astype(np.int64) * self._width + n, side="right")
        return (n + inside_before - self._starts[rows]).astype(np.int32)
