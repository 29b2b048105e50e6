"""Copy the chosen columns of a file or a DataFrame, as text and in order, into the DuckDB table `events`.

Its columns are named by role ("user", "item", ...), so no text of the caller's is ever part of a statement.
"""

import glob
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd

from hgrec_jax.data.columns import Column, choose_columns
from hgrec_jax.data.layout import Layout, find_layout, is_gzip
from hgrec_jax.errors import HgrecError

Asked = Mapping[str, Column | None]


@dataclass(frozen=True)
class Events:
    """The table `events`, with the roles that it has and each row's place in the source."""

    db: duckdb.DuckDBPyConnection
    roles: tuple[str, ...]
    place_of: Callable[[int], str]

    def first(self, condition: str, *parameters: object) -> int | None:
        """The first row that meets an SQL condition."""
        return self.db.execute(f"SELECT min(rowid) FROM events WHERE {condition}", parameters).fetchall()[0][
            0
        ]

    def cell(self, role: str, row: int) -> str | None:
        return self.db.execute(f'SELECT "{role}" FROM events WHERE rowid = ?', [row]).fetchall()[0][0]


def connect() -> duckdb.DuckDBPyConnection:
    """A database in memory that stays off the network and ignores the machine's zone and calendar."""
    db = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": "",
        }
    )
    db.execute("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'; SET enable_progress_bar = false")
    return db


def copy_text(db: duckdb.DuckDBPyConnection, path: Path, asked: Asked) -> Events:
    layout = find_layout(path, asked)
    chosen = choose_columns(layout.header, layout.width, asked)
    names = [f"c{at}" for at in range(layout.width)]
    cells = ", ".join(f"nullif(trim(c{at}), '') AS \"{role}\"" for role, at in chosen.items())
    db.execute(
        f"""CREATE TABLE events AS SELECT {cells}
        FROM read_csv($path, delim = $separator, skip = $skip, columns = $columns, compression = $compression,
            header = false, auto_detect = false, quote = '"', escape = '"', hive_partitioning = false,
            store_rejects = true)
        WHERE "item" IS NOT NULL OR trim(concat({", ".join(names)})) <> ''""",
        {
            "path": _literal(path),
            "separator": layout.separator,
            "skip": layout.skip,
            "columns": dict.fromkeys(names, "VARCHAR"),
            "compression": "gzip" if is_gzip(path) else "none",
        },
    )
    _refuse_broken_rows(db, layout)
    events = Events(db, tuple(chosen), lambda row: f"line {layout.line_of(row)}")
    if layout.header is not None:
        is_header = " AND ".join(f'"{role}" = ?' for role in chosen)
        if (row := events.first(is_header, *(layout.header[at] for at in chosen.values()))) is not None:
            raise HgrecError(f"{events.place_of(row)} repeats the header; remove it")
    return events


def _refuse_broken_rows(db: duckdb.DuckDBPyConnection, layout: Layout) -> None:
    """DuckDB also rejects rows of only spaces and separators, which are empty and not broken."""
    broken = db.execute(
        "SELECT line, error_type FROM reject_errors WHERE trim(csv_line, ?) <> '' ORDER BY line LIMIT 1",
        [layout.separator + " \t\r\n"],
    ).fetchone()
    if broken is None:
        return
    line, kind = broken
    if kind in ("MISSING COLUMNS", "TOO MANY COLUMNS"):
        line = layout.line_of_record(line - 1)
    causes = {
        "MISSING COLUMNS": f"has fewer than {layout.width} columns",
        "TOO MANY COLUMNS": f"has more than {layout.width} columns",
        "UNQUOTED VALUE": "has a quote that is not closed",
        "INVALID ENCODING": "is not UTF-8 text",
    }
    raise HgrecError(f"line {line} {causes.get(kind, 'cannot be parsed')}; mend or remove it")


def copy_parquet(db: duckdb.DuckDBPyConnection, path: Path, asked: Asked) -> Events:
    table = db.read_parquet(_literal(path), hive_partitioning=False)
    return _copy_typed(db, table, choose_columns(table.columns, len(table.columns), asked))


def copy_frame(db: duckdb.DuckDBPyConnection, frame: pd.DataFrame, asked: Asked) -> Events:
    chosen = choose_columns([str(name).strip() for name in frame.columns], frame.shape[1], asked)
    if frame.empty:
        raise HgrecError("the log has no events; it needs at least one row of user and item")
    columns = {role: _one_type(frame.iloc[:, at]) for role, at in chosen.items()}
    return _copy_typed(db, db.from_df(pd.DataFrame(columns)), {role: at for at, role in enumerate(chosen)})


def _copy_typed(
    db: duckdb.DuckDBPyConnection, table: duckdb.DuckDBPyRelation, chosen: dict[str, int]
) -> Events:
    def as_text(at: int) -> str:
        cell = f"#{at + 1}"
        if str(table.types[at]) not in ("FLOAT", "DOUBLE"):
            return f"nullif({cell}::VARCHAR, '')"
        # One missing value turns a column of whole numbers into floats; 7.0 is still the id 7.
        whole = f"CASE WHEN {cell} = trunc({cell}) THEN TRY_CAST({cell} AS HUGEINT)::VARCHAR END"
        return f"CASE WHEN NOT isnan({cell}) THEN coalesce({whole}, {cell}::VARCHAR) END"

    table.project(", ".join(f'{as_text(at)} AS "{role}"' for role, at in chosen.items())).create("events")
    return Events(db, tuple(chosen), lambda row: f"row {row} (from 0)")


def _one_type(column: pd.Series) -> pd.Series:
    """Numbers and datetimes as they are, and the rest as text: DuckDB types objects from a sample."""
    column = column.reset_index(drop=True)
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        return column.dt.tz_convert(None)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuM":
        return column
    if column.dtype == np.float64:
        return column
    try:
        rows, distinct = pd.factorize(column)
    except TypeError as error:
        raise HgrecError(f"column {column.name!r} holds lists or records; give each event a row") from error
    texts = [
        str(int(value) if isinstance(value, float | np.floating) and value.is_integer() else value)
        for value in distinct
    ]
    return pd.Series(np.array([*texts, None], object)[rows], dtype=object)  # a missing value is row -1


def _literal(path: Path) -> str:
    """DuckDB would read `*` or `[` in a name as a pattern."""
    return glob.escape(str(path.absolute()))
