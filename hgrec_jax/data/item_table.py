"""What is known of each item beside its events, typed once for features and rules alike."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from hgrec_jax.data.ids import NONE, find_ids
from hgrec_jax.errors import HgrecError

Kind = Literal["text", "several", "numbers", "dates", "truth", "vectors"]
BETWEEN_VALUES = "|"


@dataclass(frozen=True, eq=False)
class ItemColumn:
    """Each array has a row for each item.

    Attributes:
        cells: the text as it was written, with "" for a blank. Vectors are `[rows, d]` float32, with NaN.
        plain: each value in one spelling, whatever the file's format. Several have BETWEEN_VALUES.
        numbers: what `<` compares, or NaN. A date is microseconds since 1970, and true is 1.
    """

    kind: Kind
    cells: np.ndarray
    plain: np.ndarray
    numbers: np.ndarray

    @classmethod
    def of(cls, kind: Kind, cells: np.ndarray, plain: Any = None, numbers: Any = None) -> "ItemColumn":
        if plain is None:
            plain = np.full(len(cells), "", object) if kind == "vectors" else cells
        return cls(kind, cells, plain, np.full(len(cells), np.nan) if numbers is None else numbers)

    def take(self, rows: np.ndarray) -> "ItemColumn":
        """A row of NONE is blank."""
        cells, plain, numbers = self.cells[rows], self.plain[rows], self.numbers[rows]
        cells[rows == NONE] = np.nan if self.kind == "vectors" else ""
        plain[rows == NONE] = ""
        numbers[rows == NONE] = np.nan
        return ItemColumn(self.kind, cells, plain, numbers)


@dataclass(frozen=True, eq=False)
class ItemTable:
    """A row for each of `ids`, which are sorted raw ids.

    Attributes:
        id_column, decimal: how it was read, for a later table to be read in the same way.
        embed, embedder: the column whose text a sentence model has turned into vectors, and that model.
    """

    ids: np.ndarray
    columns: dict[str, ItemColumn]
    id_column: str | None = None
    decimal: str | None = None
    embed: str | None = None
    embedder: str | None = None

    @property
    def column_of_meanings(self) -> str | None:
        return None if self.embed is None else f"{self.embed} (meaning)"

    def rows_of(self, ids: np.ndarray) -> "ItemTable":
        """The rows of these sorted ids, which are blank for an id that it lacks."""
        rows = find_ids(self.ids, ids)
        return replace(self, ids=ids, columns={name: own.take(rows) for name, own in self.columns.items()})

    def with_rows(self, newer: "ItemTable") -> "ItemTable":
        """Also the items of `newer`, with their cells in those columns that both have."""
        table = self.rows_of(np.union1d(self.ids, newer.ids))
        rows = find_ids(table.ids, newer.ids)
        for name in table.columns.keys() & newer.columns.keys():
            own, added = table.columns[name], newer.columns[name]
            if own.cells.shape[1:] != added.cells.shape[1:]:
                raise HgrecError(
                    f"column {name!r} of the item table holds {_described(added)}, and the model's holds "
                    f"{_described(own)}; fill it as in training"
                )
            own.cells[rows] = added.cells
            own.plain[rows] = added.cells if own.kind == "text" else added.plain
            own.numbers[rows] = added.numbers
        return table

    def without_vectors(self) -> "ItemTable":
        return replace(
            self, columns={name: own for name, own in self.columns.items() if own.kind != "vectors"}
        )


def _described(column: ItemColumn) -> str:
    return f"vectors of length {column.cells.shape[1]}" if column.kind == "vectors" else "text or numbers"
