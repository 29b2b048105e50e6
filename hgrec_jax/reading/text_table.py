"""The DuckDB table `events`, which holds the chosen columns of a source as text and in order.

Its columns are named by role ("user", "item", ...), so no text of the caller's is ever part of a statement.
"""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from hgrec_jax.data.ids import id_text
from hgrec_jax.reading.columns import Column

FIRST_ROWS = 200
_BYTES_A_THREAD, _LEAST_THREADS = 500_000_000, 4  # DuckDB would take most of the memory


@dataclass(frozen=True, kw_only=True)
class TextTable:
    """The table `events`.

    Attributes:
        columns: for each role, the name or position of its column in the source.
        header, width: the source's column names, if it has any, and their number.
        first_cells: for each of the source's columns, what its first rows hold, as text and with no blanks.
        title_rows: how many rows above the table were skipped.
        place_of: a row's place in the source, from its `rowid`.
        typed_numbers: the roles whose source holds numbers as such, so that a point marks their decimals.
        unparsed, first_unparsed: how many rows never reached the table, and what is wrong with the first.
    """

    db: duckdb.DuckDBPyConnection
    columns: dict[str, Column]
    header: Sequence[str] | None
    width: int
    place_of: Callable[[int], str]
    first_cells: Sequence[Sequence[str]]
    header_is_guessed: bool = False
    title_rows: int = 0
    typed_numbers: frozenset[str] = frozenset()
    unparsed: int = 0
    first_unparsed: str = ""

    def first(self, condition: str, *parameters: object) -> int | None:
        """The first row that meets an SQL condition."""
        return self._value(f"SELECT min(rowid) FROM events WHERE {condition}", parameters)

    def count(self, condition: str = "true") -> int:
        return self._value(f"SELECT count(*) FROM events WHERE {condition}", ())

    def delete(self, condition: str, *parameters: object) -> int:
        """The other rows keep their `rowid`."""
        return self._value(f"DELETE FROM events WHERE {condition}", parameters)

    def cell(self, role: str, row: int) -> str | None:
        return self._value(f'SELECT "{role}" FROM events WHERE rowid = ?', [row])

    def column(self, expression: str, *parameters: object) -> np.ndarray:
        """An SQL expression for every row, masked where it is NULL."""
        result = self.db.execute(f"SELECT {expression} AS result FROM events", parameters).fetchnumpy()
        return np.ma.asarray(result["result"])

    def distinct(self, role: str) -> list[str | None]:
        statement = f'SELECT DISTINCT "{role}" FROM events ORDER BY 1'
        return [cell for (cell,) in self.db.execute(statement).fetchall()]

    def categories(self, role: str) -> pd.Categorical:
        """A column in which Python holds each distinct text once."""
        column = self.db.cursor().table("events").select(f'"{role}"').to_arrow_table().column(0)
        return column.dictionary_encode().to_pandas().array

    def _value(self, statement: str, parameters: Sequence[object]) -> Any:
        return self.db.execute(statement, parameters).fetchall()[0][0]


def by_column(rows: Iterable[Sequence[Any]]) -> list[list[str]]:
    """The `first_cells` of these rows."""
    columns = ([id_text(cell) for cell in cells if cell is not None] for cells in zip_longest(*rows))
    return [[text for text in texts if text not in ("", "nan")] for texts in columns]


def as_number(role: str) -> str:
    """SQL for a column as a number, with a point or a comma."""
    return f"""TRY_CAST(replace("{role}", ',', '.') AS DOUBLE)"""


@contextmanager
def connect() -> Iterator[duckdb.DuckDBPyConnection]:
    """A database that stays off the network and ignores the machine's zone and calendar.

    What does not fit its memory goes to a private temporary folder.
    """
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with (
        tempfile.TemporaryDirectory() as overflow,
        duckdb.connect(config=offline | {"temp_directory": overflow}) as db,
    ):
        db.execute("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'; SET enable_progress_bar = false")
        own = "SELECT parse_formatted_bytes(current_setting('memory_limit')), current_setting('threads')"
        ((most, threads),) = db.execute(own).fetchall()
        db.execute(f"SET memory_limit = '{min(most, _BYTES_A_THREAD * max(threads, _LEAST_THREADS))} bytes'")
        yield db
    pa.default_memory_pool().release_unused()
