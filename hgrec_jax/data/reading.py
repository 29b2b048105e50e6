"""Read an event log from a file, a DataFrame or a sparse matrix."""

import csv
import glob
import logging
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import duckdb
import numpy as np
import pandas as pd
from scipy import sparse

from hgrec_jax.data import sources
from hgrec_jax.data.columns import choose_columns
from hgrec_jax.data.interactions import Interactions, from_columns
from hgrec_jax.data.item_sets import binary_matrix
from hgrec_jax.data.layout import find_layout
from hgrec_jax.data.times import read_times
from hgrec_jax.errors import HgrecError

logger = logging.getLogger("hgrec_jax")

Table: TypeAlias = str | os.PathLike[str] | pd.DataFrame
_PARQUET = (".parquet", ".pq")


def read_interactions(
    source: Table | sparse.sparray | sparse.spmatrix | Interactions,
    *,
    user: str | int | None = None,
    item: str | int | None = None,
    time: str | int | None = None,
    session: str | int | None = None,
    time_format: str | None = None,
) -> Interactions:
    """Read a log with one event a row. Ids stay text, and row order breaks ties in time.

    Args:
        source: a CSV or TSV file (plain or `.gz`), a `.parquet` or RecBole `.inter` file, or a DataFrame.
            Or a users x items SciPy sparse matrix or BCOO, with an event for each cell that is not zero,
            and row and column numbers as ids. A log passes through.
        user, item, time, session: a column's name, in any letter case, or its position from 0. Usual names
            are found without these. With a session and no user, each session is an anonymous user.
        time_format: a strptime format, for dates that are ambiguous or unusual. No offset means UTC.
    """
    if isinstance(source, Interactions):
        return source
    asked = {"user": user, "item": item, "time": time, "session": session}
    if sparse.issparse(source) or any(kind.__name__ == "BCOO" for kind in type(source).__mro__):
        if any(value is not None for value in (*asked.values(), time_format)):
            raise HgrecError("a matrix is users x items and has no columns to name; pass it alone")
        return _from_matrix(source)
    with _copied(source, asked) as events:
        return _build(events, asked, time_format)


def read_pairs(source: Table, names: tuple[str, str], first_ids: np.ndarray) -> np.ndarray:
    """`[rows, 2]` raw ids from a table of two columns. A row that starts with one of `first_ids` is data."""
    asked = {"user": 0, "item": 1}
    expected = f"it needs rows of two columns, {names[0]} and {names[1]}"
    if isinstance(source, pd.DataFrame) and (source.empty or source.shape[1] != 2):
        raise HgrecError(f"the DataFrame's shape is {source.shape}; {expected}")
    with _copied(source, asked) as events:
        header, width = None, 2
        if not isinstance(source, pd.DataFrame):
            path = Path(source).expanduser()
            if path.suffix.lower() in _PARQUET:
                width = len(events.db.read_parquet(glob.escape(str(path)), hive_partitioning=False).columns)
            else:
                layout = find_layout(path, {})
                header, width = layout.header, layout.width
        if width != 2:  # the second could be a title, and pass for a category
            raise HgrecError(f"it has {width} columns; {expected}")
        for role, name in zip(asked, names, strict=True):
            if (row := events.first(f'"{role}" IS NULL')) is not None:
                raise HgrecError(f"{events.place_of(row)} has no {name}; mend or remove it")
        pairs = np.stack(list(events.db.execute("FROM events").fetchnumpy().values()), axis=1).astype(object)
        if header is not None and header[0] in first_ids:  # a category such as "book" looks like a name
            pairs = np.concatenate([np.array([header], object), pairs])
        if len(pairs) == 0:
            raise HgrecError(f"it has no rows; {expected}")
        return pairs


@contextmanager
def _copied(source: Table, asked: sources.Asked) -> Iterator[sources.Events]:
    """The asked columns in DuckDB. Errors from inside the block name the file too."""
    if isinstance(source, pd.DataFrame):
        with sources.connect() as db:
            yield sources.copy_frame(db, source, asked)
        return
    if not isinstance(source, str | os.PathLike):
        raise HgrecError(f"cannot read a {type(source).__name__}; give a file's path or a pandas DataFrame")
    path = Path(source).expanduser()
    copy = sources.copy_parquet if path.suffix.lower() in _PARQUET else sources.copy_text
    try:
        if not path.is_file():
            raise HgrecError("this is a folder; name the file in it" if path.is_dir() else "no such file")
        with sources.connect() as db:
            yield copy(db, path, _typed_names(path, asked) if path.suffix.lower() == ".inter" else asked)
    except HgrecError as error:
        raise HgrecError(f"{path}: {error}") from None
    except UnicodeDecodeError as error:
        raise HgrecError(f"{path}: not UTF-8 text; save it as CSV in UTF-8") from error
    except (OSError, EOFError, zlib.error, csv.Error, duckdb.Error) as error:
        cause = str(error).splitlines()[0]
        if "state machine" in cause:  # DuckDB's words for it
            cause = "it mixes line endings (CRLF and LF); save it with one kind"
        raise HgrecError(f"{path}: cannot be read: {cause}") from error


def _typed_names(path: Path, asked: sources.Asked) -> sources.Asked:
    """The columns of a RecBole file by their whole names, such as `user_id:token`."""
    with path.open(encoding="utf-8-sig") as file:
        header = re.findall(r"[^\s,;]+", file.readline())
    if not header or not all(re.fullmatch(r".+:(token|float)(_seq)?", name) for name in header):
        raise HgrecError("a RecBole file must start with a typed header, such as user_id:token item_id:token")
    if "item_id_list:token_seq" in header:
        raise HgrecError(
            "its rows are prefixes (item_id_list), not events; use the file with one event a row"
        )
    plain = {role: name.split(":")[0] if isinstance(name, str) else name for role, name in asked.items()}
    chosen = choose_columns([name.split(":")[0] for name in header], len(header), plain)
    return {role: header[at] for role, at in chosen.items()}


def _from_matrix(matrix: Any) -> Interactions:
    if matrix.ndim != 2 or getattr(matrix, "n_sparse", 2) != 2:
        raise HgrecError(
            f"a matrix must be users x items and sparse on both axes; its shape is {matrix.shape}"
        )
    if sparse.issparse(matrix):
        entries = matrix.tocoo()
        rows, columns, values = entries.row, entries.col, entries.data
    else:
        (rows, columns), values = np.asarray(matrix.indices).T, np.asarray(matrix.data)
    if not np.isfinite(values).all():
        raise HgrecError("the matrix holds NaN or infinity; store 0 or nothing where there is no event")
    # A BCOO pads with indices beyond its shape.
    keep = (values != 0) & (rows < matrix.shape[0]) & (columns < matrix.shape[1])
    return from_columns(*binary_matrix(rows[keep], columns[keep], matrix.shape).nonzero())[0]


def _build(events: sources.Events, asked: sources.Asked, time_format: str | None) -> Interactions:
    if events.first("true") is None:
        raise HgrecError("the log has no events; it needs at least one row of user and item")
    roles = _usable_roles(events, asked)
    if time_format is not None and "time" not in roles:
        raise HgrecError("a time format is given but no time column was found; name it with time= or --time")
    for role in roles:
        if (row := events.first(f'"{role}" IS NULL')) is not None:
            raise HgrecError(f"{events.place_of(row)} has no {role}; mend or remove it")
    anonymous = "user" not in roles
    log, _ = from_columns(
        _ids(events, "session" if anonymous else "user"),
        _ids(events, "item"),
        read_times(events, time_format) if "time" in roles else None,
        sessions=_ids(events, "session") if "session" in roles and not anonymous else None,
        anonymous=anonymous,
    )
    return log


def _usable_roles(events: sources.Events, asked: sources.Asked) -> list[str]:
    """Of user and session, leave out one that was only guessed and has gaps."""
    roles = list(events.roles)
    if "user" not in roles or "session" not in roles:
        return roles
    for role, other, outcome in (
        ("user", "session", "the log is read as anonymous sessions"),
        ("session", "user", "the session column is not used"),
    ):
        gap = events.first(f"coalesce(upper(\"{role}\"), '') IN ('', 'NA', 'N/A', 'NAN', 'NULL', '\\N')")
        if asked[role] is None and gap is not None and events.first(f'"{other}" IS NULL') is None:
            logger.warning("%s has no %s, so %s", events.place_of(gap), role, outcome)
            roles.remove(role)
            break
    return roles


def _ids(events: sources.Events, role: str) -> pd.Series:
    """A column as a Categorical, so that Python holds each id once."""
    events.db.execute(f'CREATE TYPE {role}_id AS ENUM (SELECT DISTINCT "{role}" FROM events)')
    return events.db.execute(f'SELECT "{role}"::{role}_id AS id FROM events').df()["id"]
