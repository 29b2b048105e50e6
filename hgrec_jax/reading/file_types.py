"""For each type of file or table, a function that copies its chosen columns into a `TextTable`."""

import glob
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import compress, islice
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pandas as pd
import pyarrow.dataset

from hgrec_jax.data.ids import id_text
from hgrec_jax.data.interactions import NO_EVENTS
from hgrec_jax.errors import HgrecError
from hgrec_jax.reading.columns import OPTIONAL_ROLES, Asked, Column, has_time_name
from hgrec_jax.reading.csv_layout import Layout, find_layout
from hgrec_jax.reading.text_files import ENCODING_FIX, open_text
from hgrec_jax.reading.text_table import FIRST_ROWS, TextTable, by_column


def copy_text(db: duckdb.DuckDBPyConnection, path: Path, asked: Asked) -> TextTable:
    layout = find_layout(path, asked)
    chosen = asked.chosen(layout.header, layout.width)
    names = [f"c{at}" for at in range(layout.width)]
    cells = ", ".join(f"nullif(trim(c{at}), '') AS \"{role}\"" for role, at in chosen.items())
    spanning = " ".join(f"WHEN contains({name}, chr(10)) THEN {name}" for name in names)
    db.execute("DROP TABLE IF EXISTS reject_errors; DROP TABLE IF EXISTS reject_scans")
    db.execute(
        f"""CREATE TABLE events AS SELECT {cells}, CASE {spanning} END AS spanning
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
    _refuse_stray_quotes(db, layout)
    db.execute("ALTER TABLE events DROP spanning")
    unparsed, first_unparsed = _rejected_rows(db, layout)
    return TextTable(
        db=db,
        columns={role: layout.header[at] if layout.header else at for role, at in chosen.items()},
        header=layout.header,
        width=layout.width,
        place_of=lambda row: f"line {layout.line_of(row)}",
        first_cells=by_column(layout.first_rows),
        header_is_guessed=True,
        title_rows=layout.title_rows,
        unparsed=unparsed,
        first_unparsed=first_unparsed,
    )


def _refuse_stray_quotes(db: duckdb.DuckDBPyConnection, layout: Layout) -> None:
    """Between two stray quotes, each line break comes with a row's separators. In prose that is rare."""
    ((cells, like_rows, row),) = db.execute(
        """SELECT count(*), count(*) FILTER (is_like_rows), min(number) FILTER (is_like_rows) FROM (
            SELECT rowid AS number, len(split(spanning, $separator)) - 1
                >= $separators * (len(regexp_split_to_array(spanning, '\n+')) - 1) AS is_like_rows
            FROM (SELECT rowid, replace(spanning, $in_prose, '') AS spanning FROM events)
            WHERE spanning IS NOT NULL
        )""",
        {
            "separator": layout.separator,
            "separators": max(1, layout.width - 1),
            "in_prose": f"{layout.separator} " if layout.separator in ",;" else "",
        },
    ).fetchall()
    if like_rows > cells / 2:
        raise HgrecError(
            f"line {layout.line_of(row)} has a stray quote, which swallows the rows below it; "
            'remove it, or put the cell in quotes and write each " in it twice'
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


def copy_json(db: duckdb.DuckDBPyConnection, path: Path, asked: Asked) -> TextTable:
    """One object a line, or an array of objects. A line that is no object becomes a row with no cells."""
    with open_text(path) as text:
        is_array = re.match(r"\s*\[\s*\{", text.read(1000)) is not None
    layout = "format = 'array'" if is_array else "format = 'newline_delimited', ignore_errors = true"
    objects = f"read_json_objects($path, {layout}, hive_partitioning = false)"
    file = {"path": _literal(path)}
    statement = f"SELECT json_keys(json), json ->> '$.*' FROM {objects} LIMIT {FIRST_ROWS}"
    first_rows = [
        dict(zip(keys, values, strict=False))
        for keys, values in db.execute(statement, file).fetchall()
        if keys
    ]
    all_keys = db.execute(f"SELECT DISTINCT unnest(json_keys(json)) FROM {objects} ORDER BY 1", file)
    keys = list(dict.fromkeys([*next(iter(first_rows), ()), *(key for (key,) in all_keys.fetchall())]))
    if not keys:
        raise HgrecError('it holds no JSON objects; save one a line, as in {"user": "a", "item": "b"}')
    chosen = asked.chosen(keys, len(keys))
    pointers = ["/" + keys[at].replace("~", "~0").replace("/", "~1") for at in chosen.values()]
    values = {role: f"texts[{number}]" for number, role in enumerate(chosen, start=1)}
    rows = f"(SELECT json -> $pointers AS texts FROM {objects})"
    cells = ", ".join(
        f'{_json_text(value, asked.every_column)} AS "{role}"' for role, value in values.items()
    )
    db.execute(f"CREATE TABLE events AS SELECT {cells} FROM {rows}", file | {"pointers": pointers})
    typed_numbers: frozenset[str] = frozenset()
    if asked.every_column:
        tests = ", ".join(f"bool_or(json_type({value}) = 'DOUBLE')" for value in values.values())
        (found,) = db.execute(f"SELECT {tests} FROM {rows}", file | {"pointers": pointers}).fetchall()
        typed_numbers = frozenset(compress(values, found))

    def place_of(row: int) -> str:
        if is_array:
            return f"object {row + 1}"
        with open_text(path, errors="replace") as lines:
            numbers = (number for number, line in enumerate(lines, start=1) if line.strip())
            return f"line {next(islice(numbers, row, None), row + 1)}"

    return TextTable(
        db=db,
        columns={role: keys[at] for role, at in chosen.items()},
        header=keys,
        width=len(keys),
        place_of=place_of,
        first_cells=by_column([row.get(key) for key in keys] for row in first_rows),
        typed_numbers=typed_numbers,
    )


def _json_text(value: str, with_lists: bool) -> str:
    """SQL for a JSON value as text. Without `with_lists`, a list or an object is no value."""
    return f"""CASE WHEN json_type({value}) = 'DOUBLE' AND regexp_matches({value}::VARCHAR, '[.eE]')
            THEN {_float_text(f"{value}::DOUBLE", "double")}
        WHEN {with_lists} OR json_type({value}) NOT IN ('ARRAY', 'OBJECT')
            THEN nullif({value} ->> '$', '') END"""


def _float_text(cell: str, kind: str) -> str:
    """`id_text` in SQL, for the columns that Python never holds."""
    exact = 2 ** {"float": 24, "double": 53}[kind]
    return f"""CASE WHEN isnan({cell}) THEN NULL
        WHEN isinf({cell}) OR {cell} <> trunc({cell}) THEN {cell}::VARCHAR
        WHEN abs({cell}) < {exact} THEN {cell}::BIGINT::VARCHAR
        ELSE printf('%.17e', {cell}::DOUBLE) END"""


def copy_parquet(db: duckdb.DuckDBPyConnection, path: Path, asked: Asked) -> TextTable:
    """A file with no time column takes its date from a folder above it named like `date=2024-03-25`."""
    table = db.read_parquet(_literal(path), hive_partitioning=False)
    folder = re.search(r"/(\w+)=(\d{4}-\d\d-\d\d)/", path.absolute().as_posix())
    if folder and "time" in asked.columns and not has_time_name(table.columns):
        table = table.project(duckdb.StarExpression(), duckdb.ConstantExpression(folder[2]).alias(folder[1]))
    chosen = asked.chosen(table.columns, len(table.columns))
    first_rows = table.limit(FIRST_ROWS).project("COLUMNS(*)::VARCHAR").fetchall()
    return _copy_typed(
        db,
        table.project(", ".join(f"#{at + 1}" for at in chosen.values())),
        table.columns,
        chosen,
        first_rows,
        asked,
    )


def copy_arrow(db: duckdb.DuckDBPyConnection, source: pyarrow.dataset.Dataset, asked: Asked) -> TextTable:
    """A table in memory, or Parquet files of one schema."""
    header = source.schema.names
    chosen = asked.chosen(header, len(header))
    taken = source.to_table({role: pyarrow.dataset.field(at) for role, at in chosen.items()})
    first_rows = list(zip(*(column.to_pylist() for column in source.head(FIRST_ROWS).columns), strict=True))
    return _copy_typed(db, db.from_arrow(taken), header, chosen, first_rows, asked)


def copy_frame(db: duckdb.DuckDBPyConnection, frame: pd.DataFrame, asked: Asked) -> TextTable:
    header = [str(name).strip() for name in frame.columns]
    chosen = asked.chosen(header, len(header))
    if frame.empty:
        raise HgrecError("the table has no rows" if asked.every_column else NO_EVENTS)
    columns = {role: frame.iloc[:, at] for role, at in chosen.items()}
    uniform = {role: _one_type(column, _may_hold_lists(role, asked)) for role, column in columns.items()}
    table = _copy_typed(
        db,
        db.from_df(pd.DataFrame(uniform)),
        header,
        chosen,
        frame[:FIRST_ROWS].to_numpy(object).tolist(),
        asked,
    )
    if not asked.every_column:
        return table
    return replace(table, typed_numbers=frozenset(role for role in columns if holds_floats(columns[role])))


def holds_floats(cells: Iterable[object]) -> bool:
    return any(isinstance(cell, float | np.floating | Decimal) and cell == cell for cell in cells)


def _may_hold_lists(role: str, asked: Asked) -> bool:
    return asked.every_column or role in OPTIONAL_ROLES


def _copy_typed(
    db: duckdb.DuckDBPyConnection,
    table: duckdb.DuckDBPyRelation,
    header: list[str],
    chosen: dict[str, int],
    first_rows: Sequence[Sequence[Any]],
    asked: Asked,
) -> TextTable:
    """`table` holds the chosen columns alone, in their order."""

    kinds = {role: kind.id for role, kind in zip(chosen, table.types, strict=True)}

    def as_text(cell: str, role: str) -> str:
        if kinds[role] in ("float", "double"):
            return _float_text(cell, kinds[role])
        if kinds[role] not in ("list", "array", "struct", "map"):
            return f"nullif({cell}::VARCHAR, '')"
        if not _may_hold_lists(role, asked):
            raise HgrecError(f"column {header[chosen[role]]!r} holds lists or records; give each event a row")
        return f"to_json({cell})::VARCHAR"

    cells = [f'{as_text(f"#{number}", role)} AS "{role}"' for number, role in enumerate(chosen, start=1)]
    table.project(", ".join(cells)).create("events")
    columns: dict[str, Column] = {role: header[at] for role, at in chosen.items()}
    return TextTable(
        db=db,
        columns=columns,
        header=header,
        width=len(header),
        place_of=lambda row: f"row {row} (from 0)",
        first_cells=by_column(first_rows),
        typed_numbers=frozenset(role for role in kinds if kinds[role] in ("float", "double", "decimal")),
    )


def _one_type(column: pd.Series, with_lists: bool) -> pd.Series:
    """Numbers and datetimes as they are, and the rest as text: DuckDB types objects from a sample."""
    column = column.reset_index(drop=True)
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        return column.dt.tz_convert(None)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuM":
        return column
    if pd.api.types.is_float_dtype(column.dtype):
        return column.astype(np.float64 if column.dtype.itemsize == 8 else np.float32)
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
    if not isinstance(cell, np.ndarray | list | tuple | set | dict):
        return cell
    cell = sorted(cell, key=str) if isinstance(cell, set) else cell
    return json.dumps(
        cell, ensure_ascii=False, default=lambda x: x.tolist() if hasattr(x, "tolist") else str(x)
    )


def _literal(path: Path) -> str:
    """DuckDB would read `*` or `[` in a name as a pattern."""
    return glob.escape(str(path.absolute()))
