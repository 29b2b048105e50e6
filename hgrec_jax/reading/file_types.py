"""For each type of file or table, a function that copies its chosen columns into a `TextTable`."""

import glob
import logging
import re
from collections.abc import Sequence
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pandas as pd
import pyarrow.dataset

from hgrec_jax.data.ids import id_text
from hgrec_jax.data.interactions import NO_EVENTS
from hgrec_jax.errors import HgrecError
from hgrec_jax.reading.columns import Asked, Column, has_time_name
from hgrec_jax.reading.csv_layout import Layout, find_layout
from hgrec_jax.reading.text_files import ENCODING_FIX, open_text
from hgrec_jax.reading.text_table import TextTable

logger = logging.getLogger("hgrec_jax")

_ROWS_FOR_KEYS = 1000


def copy_text(db: duckdb.DuckDBPyConnection, path: Path, asked: Asked) -> TextTable:
    layout = find_layout(path, asked)
    chosen = asked.chosen(layout.header, layout.width)
    names = [f"c{at}" for at in range(layout.width)]
    cells = ", ".join(f"nullif(trim(c{at}), '') AS \"{role}\"" for role, at in chosen.items())
    spans_lines = " OR ".join(f"contains({name}, chr(10))" for name in names)
    db.execute("DROP TABLE IF EXISTS reject_errors; DROP TABLE IF EXISTS reject_scans")
    db.execute(
        f"""CREATE TABLE events AS SELECT {cells}, {spans_lines} AS spans_lines
        FROM read_csv($path, delim = $separator, skip = $skip, columns = $columns, header = false,
            auto_detect = false, quote = '"', escape = '"', hive_partitioning = false, store_rejects = true)
        WHERE "item" IS NOT NULL OR trim(concat({", ".join(names)})) <> ''""",
        {
            "path": _literal(path),
            "separator": layout.separator,
            "skip": layout.skip,
            "columns": dict.fromkeys(names, "VARCHAR"),
        },
    )
    ((count, row),) = db.execute("SELECT count(*), min(rowid) FROM events WHERE spans_lines").fetchall()
    if count:
        logger.warning(
            "%s rows have a quoted cell that spans lines, first at line %d; if a quote there is stray, "
            "the events inside it are lost",
            *(f"{count:,}", layout.line_of(row)),
        )
    db.execute("ALTER TABLE events DROP spans_lines")
    unparsed, first_unparsed = _rejected_rows(db, layout)
    return TextTable(
        db=db,
        columns={role: layout.header[at] if layout.header else at for role, at in chosen.items()},
        header=layout.header,
        width=layout.width,
        place_of=lambda row: f"line {layout.line_of(row)}",
        first_row=[next(filter(None, cells), "") for cells in zip_longest(*layout.first_rows)],
        header_is_guessed=True,
        title_rows=layout.title_rows,
        unparsed=unparsed,
        first_unparsed=first_unparsed,
    )


def _rejected_rows(db: duckdb.DuckDBPyConnection, layout: Layout) -> tuple[int, str]:
    """DuckDB also rejects rows of only spaces and separators, which are empty and not broken."""
    ((count, line, kind, open_quote),) = db.execute(
        """SELECT count(DISTINCT line), min(line), arg_min(error_type, line),
            min(line) FILTER (error_type = 'UNQUOTED VALUE' AND regexp_matches(trim(csv_line, $2), '[\r\n]'))
        FROM reject_errors WHERE trim(csv_line, $1) <> ''""",
        [layout.separator + " \t\r\n", "\r\n"],
    ).fetchall()
    if count == 0:
        return 0, ""
    if open_quote is not None:  # it swallows the rows below it, so they cannot even be counted
        raise HgrecError(f"line {open_quote} has a quote that is not closed; mend or remove it")
    if kind in ("MISSING COLUMNS", "TOO MANY COLUMNS"):
        line = layout.line_of_record(line - 1)
    causes = {
        "MISSING COLUMNS": f"has fewer than {layout.width} columns",
        "TOO MANY COLUMNS": f"has more than {layout.width} columns",
        "UNQUOTED VALUE": "has a quote that is not closed",
        "INVALID ENCODING": f"is not UTF-8 text ({ENCODING_FIX})",
    }
    return count, f"line {line} {causes.get(kind, 'cannot be parsed')}"


def copy_json_lines(db: duckdb.DuckDBPyConnection, path: Path, asked: Asked) -> TextTable:
    """A line that is not a JSON object becomes a row with no cells."""
    objects, file = (
        "read_ndjson_objects($path, ignore_errors = true, hive_partitioning = false)",
        {"path": _literal(path)},
    )
    rows = db.execute(
        f"SELECT json_keys(json), json ->> '$.*' FROM {objects} LIMIT {_ROWS_FOR_KEYS}", file
    ).fetchall()
    keys = list(dict.fromkeys(key for row, _ in rows for key in row or []))
    if not keys:
        raise HgrecError('it is not JSON lines; save one object a line, as in {"user": "a", "item": "b"}')
    chosen = asked.chosen(keys, len(keys))
    pointers = ["/" + keys[at].replace("~", "~0").replace("/", "~1") for at in chosen.values()]
    cells = ", ".join(
        f'{_json_text(f"texts[{n}]", asked.every_column)} AS "{role}"'
        for n, role in enumerate(chosen, start=1)
    )
    db.execute(
        f"CREATE TABLE events AS SELECT {cells} FROM (SELECT json -> $pointers AS texts FROM {objects})",
        file | {"pointers": pointers},
    )

    def place_of(row: int) -> str:
        with open_text(path, errors="replace") as lines:
            numbers = (number for number, line in enumerate(lines, start=1) if line.strip())
            return f"line {next(islice(numbers, row, None), row + 1)}"

    columns: dict[str, Column] = {role: keys[at] for role, at in chosen.items()}
    return TextTable(
        db=db, columns=columns, header=keys, width=len(keys), place_of=place_of, first_row=rows[0][1] or []
    )


def _json_text(value: str, with_lists: bool) -> str:
    """SQL for a JSON value as text. Without `with_lists`, a list or an object is no value."""
    return f"""CASE WHEN json_type({value}) = 'DOUBLE' AND contains({value}::VARCHAR, '.')
            THEN {_float_text(f"{value}::DOUBLE")}
        WHEN {with_lists} OR json_type({value}) NOT IN ('ARRAY', 'OBJECT')
            THEN nullif({value} ->> '$', '') END"""


def _float_text(cell: str) -> str:
    """`id_text` in SQL, for the columns that Python never holds."""
    whole = f"CASE WHEN {cell} = trunc({cell}) THEN TRY_CAST({cell} AS HUGEINT)::VARCHAR END"
    return f"CASE WHEN NOT isnan({cell}) THEN coalesce({whole}, {cell}::VARCHAR) END"


def copy_parquet(db: duckdb.DuckDBPyConnection, path: Path, asked: Asked) -> TextTable:
    """A file with no time column takes its date from a folder above it named like `date=2024-03-25`."""
    table = db.read_parquet(_literal(path), hive_partitioning=False)
    folder = re.search(r"/(\w+)=(\d{4}-\d\d-\d\d)/", path.absolute().as_posix())
    if folder and "time" in asked.columns and not has_time_name(table.columns):
        table = table.project(duckdb.StarExpression(), duckdb.ConstantExpression(folder[2]).alias(folder[1]))
    chosen = asked.chosen(table.columns, len(table.columns))
    first_row: Sequence[Any] = next(iter(table.limit(1).project("COLUMNS(*)::VARCHAR").fetchall()), [])
    return _copy_typed(
        db,
        table.project(", ".join(f"#{at + 1}" for at in chosen.values())),
        table.columns,
        chosen,
        first_row,
        asked,
    )


def copy_arrow(db: duckdb.DuckDBPyConnection, source: pyarrow.dataset.Dataset, asked: Asked) -> TextTable:
    """A table in memory, or a folder of Parquet files."""
    header = source.schema.names
    chosen = asked.chosen(header, len(header))
    taken = source.to_table({role: pyarrow.dataset.field(at) for role, at in chosen.items()})
    first_row = [column[0] for column in source.head(1).columns if len(column)]
    return _copy_typed(db, db.from_arrow(taken), header, chosen, first_row, asked)


def copy_frame(db: duckdb.DuckDBPyConnection, frame: pd.DataFrame, asked: Asked) -> TextTable:
    header = [str(name).strip() for name in frame.columns]
    chosen = asked.chosen(header, len(header))
    if frame.empty:
        raise HgrecError("the table has no rows" if asked.every_column else NO_EVENTS)
    columns = {role: _one_type(frame.iloc[:, at], asked.every_column) for role, at in chosen.items()}
    return _copy_typed(db, db.from_df(pd.DataFrame(columns)), header, chosen, list(frame.iloc[0]), asked)


def _copy_typed(
    db: duckdb.DuckDBPyConnection,
    table: duckdb.DuckDBPyRelation,
    header: list[str],
    chosen: dict[str, int],
    first_row: Sequence[Any],
    asked: Asked,
) -> TextTable:
    """`table` holds the chosen columns alone, in their order."""

    def as_text(at: int, role: str) -> str:
        cell = f"#{at + 1}"
        if table.types[at].id in ("list", "array", "struct", "map") and not asked.every_column:
            raise HgrecError(f"column {header[chosen[role]]!r} holds lists or records; give each event a row")
        return (
            _float_text(cell) if table.types[at].id in ("float", "double") else f"nullif({cell}::VARCHAR, '')"
        )

    table.project(", ".join(f'{as_text(at, role)} AS "{role}"' for at, role in enumerate(chosen))).create(
        "events"
    )
    columns: dict[str, Column] = {role: header[at] for role, at in chosen.items()}
    return TextTable(
        db=db,
        columns=columns,
        header=header,
        width=len(header),
        place_of=lambda row: f"row {row} (from 0)",
        first_row=first_row,
    )


def _one_type(column: pd.Series, with_lists: bool) -> pd.Series:
    """Numbers and datetimes as they are, and the rest as text: DuckDB types objects from a sample."""
    column = column.reset_index(drop=True)
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        return column.dt.tz_convert(None)
    if isinstance(column.dtype, np.dtype) and (column.dtype.kind in "iuM" or column.dtype == np.float64):
        return column
    if with_lists:
        column = pd.Series([*map(_list_as_text, column)], dtype=object, name=column.name)
    try:
        rows, distinct = pd.factorize(column)
    except TypeError as error:
        raise HgrecError(f"column {column.name!r} holds lists or records; give each event a row") from error
    return pd.Series(
        np.array([*map(id_text, distinct), None], object)[rows], dtype=object
    )  # row -1 is missing


def _list_as_text(cell: Any) -> Any:
    cell = cell.tolist() if isinstance(cell, np.ndarray) else cell
    return f"[{', '.join(map(str, cell))}]" if isinstance(cell, list | tuple | set | dict) else cell


def _literal(path: Path) -> str:
    """DuckDB would read `*` or `[` in a name as a pattern."""
    return glob.escape(str(path.absolute()))
