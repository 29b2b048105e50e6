"""The items that each query of a block may not get."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hgrec_jax.data.item_sets import Cells, set_bits


@dataclass(frozen=True, eq=False)
class Excluded:
    """A history holds few items and a rule may name most, so the two are kept apart.

    Attributes:
        seen: a row for each query.
        ruled_out: bits as `np.packbits` gives them, in a row for each query or in one for all.
    """

    seen: Cells
    ruled_out: np.ndarray | None = None

    def holds(self, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self.seen.holds(rows, items) | self.rules_out(rows, items)

    def rules_out(self, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        if self.ruled_out is None:
            return np.zeros(len(items), bool)
        return _is_set(self.ruled_out[rows if len(self.ruled_out) > 1 else 0, items >> 3], items)

    def open_among(self, items: np.ndarray) -> np.ndarray:
        """Those of `items` that the rules leave to any query."""
        return items if self.ruled_out is None else items[~_is_set(self._for_all[items >> 3], items)]

    def open_items(self) -> np.ndarray:
        """All that the rules leave to any query."""
        n_items = self.seen.shape[1]
        if self.ruled_out is None:
            return np.arange(n_items)
        return np.flatnonzero(np.unpackbits(~self._for_all, count=n_items).view(bool))

    def bits(self) -> np.ndarray:
        """Both kinds, in a row for each query."""
        n_queries, n_items = self.seen.shape
        bits = np.zeros((n_queries, -(-n_items // 8)), np.uint8)
        set_bits(bits, *self.seen.rows_and_columns)
        return bits if self.ruled_out is None else bits | self.ruled_out

    @cached_property
    def _for_all(self) -> np.ndarray:
        assert self.ruled_out is not None
        return np.bitwise_and.reduce(self.ruled_out, axis=0)


def _is_set(own_bytes: np.ndarray, items: np.ndarray) -> np.ndarray:
    return own_bytes << (items.astype(np.uint8) & 7) >= 128
