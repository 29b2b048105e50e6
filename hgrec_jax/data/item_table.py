"""What is known of each item beside its events: names, categories, numbers and vectors."""

from dataclasses import dataclass

import numpy as np

from hgrec_jax.data.ids import NONE, find_ids
from hgrec_jax.errors import HgrecError


@dataclass(frozen=True, eq=False)
class ItemTable:
    """A row for each of `ids`, which are sorted raw ids.

    Attributes:
        columns: by name, `[rows]` text with "" for a blank, or `[rows, d]` float32 with NaN for one.
    """

    ids: np.ndarray
    columns: dict[str, np.ndarray]

    def rows_of(self, ids: np.ndarray) -> "ItemTable":
        """The rows of these sorted ids, which are blank for an id that it lacks."""
        rows = find_ids(self.ids, ids)
        columns = {name: column[rows] for name, column in self.columns.items()}
        for column in columns.values():
            column[rows == NONE] = "" if column.ndim == 1 else np.nan
        return ItemTable(ids, columns)

    def updated(self, newer: "ItemTable") -> "ItemTable":
        """The items and columns of both tables. Where both have a cell, the newer one's holds."""
        ids = np.union1d(self.ids, newer.ids)
        columns, rows = newer.rows_of(ids).columns | self.rows_of(ids).columns, find_ids(ids, newer.ids)
        for name, column in newer.columns.items():
            if column.shape[1:] != columns[name].shape[1:]:
                raise HgrecError(
                    f"column {name!r} of the item table holds {_kind(column)}, and the model's holds "
                    f"{_kind(columns[name])}; fill it as in training"
                )
            columns[name][rows] = column
        return ItemTable(ids, columns)

    def without_vectors(self) -> "ItemTable":
        return ItemTable(self.ids, {name: cells for name, cells in self.columns.items() if cells.ndim == 1})


def _kind(column: np.ndarray) -> str:
    return "text or numbers" if column.ndim == 1 else f"vectors of length {column.shape[1]}"
