"""A set of items for each row, as a SciPy matrix on the host or as bits for the device."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
import scipy.sparse

from hgrec_jax.data.ids import NONE

ItemSets: TypeAlias = scipy.sparse.csr_array


def binary_matrix(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> ItemSets:
    """True at each (row, column), with each row's columns distinct and sorted."""
    return scipy.sparse.coo_array((np.ones(len(rows), bool), (rows, columns)), shape=shape).tocsr()


def looked_up(sets: ItemSets, lists: np.ndarray) -> np.ndarray:
    """The value that each row of `sets` has for each item of that row's list, and 0 for NONE."""
    rows = np.repeat(np.arange(len(lists)), lists.shape[1])
    return sets[rows, lists.ravel()].reshape(lists.shape) * (lists != NONE)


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


def held_in_groups(
    sets: ItemSets, rows: np.ndarray, row_groups: np.ndarray, columns: np.ndarray, column_groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Every `i` and `j` of one group for which the set `rows[i]` holds `columns[j]`.

    The time grows with the sizes of those sets, and not with the number of pairs.
    """
    held, width = sets[rows], sets.shape[1] | 1
    wanted = column_groups * width + columns
    # Few pairs are wanted. A table of their keys' last bits turns most others away before the search.
    possible = np.zeros(2 ** (32 * len(wanted)).bit_length(), bool)
    possible[wanted & (len(possible) - 1)] = True
    last_bits = np.repeat((row_groups * width).astype(np.int32), np.diff(held.indptr))
    last_bits += held.indices
    last_bits &= len(possible) - 1
    entries = np.flatnonzero(possible.take(last_bits))
    owners = np.searchsorted(held.indptr, entries.astype(held.indptr.dtype), "right") - 1
    ordered, order = sorted_with_places(wanted)
    keys, key_order = sorted_with_places(
        row_groups[owners] * width + held.indices[entries]
    )  # in order, a search is fast
    found, places = spans(np.searchsorted(ordered, keys), np.searchsorted(ordered, keys, "right"))
    return owners[key_order[found]], order[places]


def sorted_with_places(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The keys in order, and their positions. Sorting with those in the low bits is faster than argsort."""
    bits = len(keys).bit_length()
    packed = keys.astype(np.int64)
    packed <<= bits
    packed |= np.arange(len(keys))
    packed.sort()
    places = packed & (2**bits - 1)
    packed >>= bits
    return packed, places


@dataclass(frozen=True, eq=False)
class Cells:
    """Some cells of a matrix, as their rising flat positions. They are quick to make and to search."""

    positions: np.ndarray
    shape: tuple[int, int]

    @classmethod
    def of(cls, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> "Cells":
        """Each once."""
        positions = np.sort(rows.astype(np.int64, copy=False) * shape[1] + columns)
        return cls(positions[np.diff(positions, prepend=-1) != 0], shape)

    @classmethod
    def ordered(
        cls, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]
    ) -> tuple["Cells", np.ndarray]:
        """Each as often as it is given, and where it was among them."""
        positions, order = sorted_with_places(rows.astype(np.int64, copy=False) * shape[1] + columns)
        return cls(positions, shape), order

    def __len__(self) -> int:
        return len(self.positions)

    @cached_property
    def rows_and_columns(self) -> tuple[np.ndarray, np.ndarray]:
        rows = self.positions // self.shape[1]
        return rows, self.positions - rows * self.shape[1]

    def find(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's place among these, and whether it is one of them."""
        wanted = rows.astype(np.int64, copy=False) * self.shape[1] + columns
        places = np.searchsorted(self.positions, wanted)
        if len(self) == 0:
            return places, np.zeros(places.shape, bool)
        return places, self.positions.take(places, mode="clip") == wanted

    def holds(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.find(rows, columns)[1]


class Membership:
    """Tells whether sets hold items. A bit for each pair's hash answers most cases with no search."""

    def __init__(self, sets: ItemSets) -> None:
        self._sets, self._bits = sets, np.zeros((1, 2 ** (8 * sets.nnz).bit_length()), np.uint8)
        set_bits(self._bits, np.zeros(1, int), self._hashes(*sets.nonzero()))

    def _hashes(self, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        return (rows.astype(np.int64) * 0x9E3779B1 + items) & (8 * self._bits.size - 1)

    def held(self, rows: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every `i` and `j` for which the set `rows[i]` holds `items[i, j]`."""
        hashes = self._hashes(rows[:, None], items).ravel()
        possible = self._bits.take(hashes >> 3) << (hashes.astype(np.uint8) & 7) >= 128
        i, j = np.divmod(np.flatnonzero(possible), items.shape[1])
        held = self._sets[rows[i], items[i, j]] if len(i) else np.zeros(0, bool)
        return i[held], j[held]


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
