"""From whatever names a table (a path, a pattern, a list of paths, a frame) to one `TextTable`."""

import bisect
import csv
import glob
import itertools
import os
import re
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, Protocol, TypeAlias, cast

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.dataset

from hgrec_jax.errors import HgrecError, OutOfRoom
from hgrec_jax.files import NO_ROOM, as_path, cannot_write
from hgrec_jax.reading import file_types
from hgrec_jax.reading.columns import OPTIONAL_ROLES, Asked, choose_columns
from hgrec_jax.reading.text_files import COMPRESSIONS, ENCODING_FIX, plain_copy
from hgrec_jax.reading.text_table import TextTable, connect
from hgrec_jax.reading.workbooks import copy_workbook


class ArrowTable(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Table: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | pd.DataFrame | ArrowTable
MOVIELENS_RATINGS = ("u.data", "ratings.dat", "ratings.csv")


@contextmanager
def opened(source: Table, asked: Asked) -> Iterator[TextTable]:
    """The asked columns in DuckDB. Errors from inside the block name the file too."""
    with ExitStack() as stack:
        db = stack.enter_context(connect())
        if isinstance(source, pd.DataFrame):
            yield file_types.copy_frame(db, source, asked)
        elif hasattr(source, "__arrow_c_stream__"):
            with naming("the table"):
                events = file_types.copy_arrow(db, pyarrow.dataset.dataset(pa.table(source)), asked)
            yield events
        elif len(parts := [part for path in paths_of(source) for part in _parts_of(path)]) == 1:
            with naming(parts[0].path, asked.encoding):
                yield _copy_part(db, parts[0], asked, stack)
        else:
            yield _copy_parts(db, parts, asked, stack)


def paths_of(source: Any) -> list[Path]:
    """A pattern stands for its files in the order of their names, unless a file has that very name."""
    names = source if isinstance(source, list | tuple) else [source]
    if not names or not all(isinstance(name, str | os.PathLike) for name in names):
        raise HgrecError(
            f"cannot read a {type(source).__name__}; give a file's path, or a pandas, Polars or Arrow table"
        )
    paths = []
    for path in map(as_path, names):
        with naming(path):
            # Brackets are first taken as part of a name, as in "exports [2024]/*.csv".
            patterns = [] if path.exists() else [str(path).replace("[", "[[]"), str(path)]
            matches = next(filter(None, (glob.glob(text, recursive=True) for text in patterns)), [])  # noqa: PTH207
            paths += [Path(match) for match in sorted(matches) if Path(match).is_file()] or [path]
    return list(dict.fromkeys(paths))


@contextmanager
def naming(source: object, encoding: str | None = None) -> Iterator[None]:
    try:
        yield
    except HgrecError as error:
        raise type(error)(f"{source}: {error}") from None
    except UnicodeError as error:
        raise HgrecError(f"{source}: not {encoding or 'UTF-8'} text; {ENCODING_FIX}") from error
    except duckdb.OutOfMemoryException as error:
        raise OutOfRoom(f"{source}: it does not fit in memory; read a shorter span of the log") from error
    except (
        OSError,
        EOFError,
        zlib.error,
        csv.Error,
        zipfile.BadZipFile,
        duckdb.Error,
        pa.ArrowException,
    ) as error:
        if isinstance(error.__cause__, KeyboardInterrupt):
            raise error.__cause__ from None
        if isinstance(error, duckdb.InterruptException):
            raise KeyboardInterrupt from error
        if getattr(error, "errno", None) in NO_ROOM:
            raise cannot_write(tempfile.gettempdir(), cast(OSError, error)) from error
        cause = getattr(error, "strerror", None) or str(error).splitlines()[0]
        raise HgrecError(f"{source}: cannot be read: {cause}") from error


class _Part(NamedTuple):
    """A file, or those of a folder's Parquet files that share a schema."""

    path: Path
    dataset: pyarrow.dataset.Dataset | None = None


def _parts_of(path: Path) -> list[_Part]:
    with naming(path):
        if not path.is_dir():
            return [_Part(path)]
        if not any(path.rglob("*.parquet")):
            next(path.iterdir(), None)  # which fails for a folder that cannot be entered
            raise HgrecError(f"this is a folder; name the file in it, or a pattern such as '{path}/*.csv'")
        whole = pyarrow.dataset.dataset(path, partitioning="hive")
        by_schema = itertools.groupby(whole.get_fragments(), lambda file: file.physical_schema)
        alike = [[file.path for file in files] for _, files in by_schema]
        if len(alike) <= 1:
            return [_Part(path, whole)]
        # A data set would force its first file's columns and types on the others.
        folders = {"partitioning": "hive", "partition_base_dir": str(path)}
        return [_Part(Path(files[0]), pyarrow.dataset.dataset(files, **folders)) for files in alike]


def _copy_part(db: duckdb.DuckDBPyConnection, part: _Part, asked: Asked, stack: ExitStack) -> TextTable:
    if part.dataset is not None:
        return file_types.copy_arrow(db, part.dataset, asked)
    if not (path := part.path).exists():
        raise HgrecError("no such file")
    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    if path.suffix.lower() == ".zip":
        path = unzipped(path, str(scratch))
    unpacked = path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path
    kind = unpacked.suffix.lower()
    if kind in (".parquet", ".pq"):
        return file_types.copy_parquet(db, path, asked)
    if kind in (".xls", ".ods"):
        raise HgrecError("this kind of workbook is not read; save it as .xlsx or CSV")
    if kind in (".jsonl", ".ndjson", ".json"):
        return file_types.copy_json(db, plain_copy(path, scratch, asked.encoding, "strict"), asked)
    if kind == ".xlsx":
        return copy_workbook(db, path, scratch, asked)
    # With no encoding given, a bad byte is passed on, so that the error can name its line.
    plain = plain_copy(path, scratch, asked.encoding, "strict" if asked.encoding else "surrogateescape")
    return file_types.copy_text(
        db, plain, _typed_names(plain, asked) if kind == ".inter" and not asked.every_column else asked
    )


def _copy_parts(
    db: duckdb.DuckDBPyConnection, parts: list[_Part], asked: Asked, stack: ExitStack
) -> TextTable:
    """Each has a layout of its own, and all must have the same roles."""
    tables: list[TextTable] = []
    starts = [0]
    for number, part in enumerate(parts):
        with naming(part.path, asked.encoding):
            tables.append(table := _copy_part(db, part, asked, stack))
            if odd := sorted((table.columns.keys() ^ tables[0].columns.keys()) - OPTIONAL_ROLES):
                what = "other columns" if asked.every_column else f"a {odd[0]} column"
                raise HgrecError(f"only one of it and {parts[0].path} has {what}; read them apart")
            if asked.every_column and table.columns != tables[0].columns:
                raise HgrecError(f"its columns are not those of {parts[0].path}; give all files the same")
            starts.append(starts[-1] + table.count())
            db.execute(f"ALTER TABLE events RENAME TO part_{number}")
    columns = {role: column for table in reversed(tables) for role, column in table.columns.items()}
    db.execute("CREATE TABLE events (" + ", ".join(f'"{role}" VARCHAR' for role in columns) + ")")
    for number in range(len(parts)):
        db.execute(f"INSERT INTO events BY NAME FROM part_{number}; DROP TABLE part_{number}")

    def place_of(row: int) -> str:
        number = bisect.bisect_right(starts, row) - 1
        return f"{parts[number].path}: {tables[number].place_of(row - starts[number])}"

    broken = [
        f"{part.path}: {table.first_unparsed}"
        for part, table in zip(parts, tables, strict=True)
        if table.unparsed
    ]
    return replace(
        tables[0],
        columns=tables[0].columns | columns,
        place_of=place_of,
        title_rows=sum(table.title_rows for table in tables),
        unparsed=sum(table.unparsed for table in tables),
        first_unparsed=next(iter(broken), ""),
    )


def unzipped(path: Path, folder: str) -> Path:
    """A zip's one file, or MovieLens's ratings."""
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX/|\.DS_Store$", name)]
        tables = [name for name in names if PurePosixPath(name).name in MOVIELENS_RATINGS] or names
        if len(tables) != 1:
            raise HgrecError(f"the zip holds {len(names)} files; unzip it and name the one to read")
        try:
            return Path(archive.extract(tables[0], folder))
        except RuntimeError as error:  # a password, or an unknown kind of compression
            raise HgrecError(f"cannot be unzipped: {error}; unzip it yourself") from error


def _typed_names(path: Path, asked: Asked) -> Asked:
    """The columns of a RecBole file by their whole names, such as `user_id:token`."""
    with path.open(encoding="utf-8-sig") as file:
        header = re.findall(r"[^\s,;]+", file.readline())
    if not header or not all(re.fullmatch(r".+:(token|float)(_seq)?", name) for name in header):
        raise HgrecError("a RecBole file must start with a typed header, such as user_id:token item_id:token")
    if "item_id_list:token_seq" in header:
        raise HgrecError(
            "its rows are prefixes (item_id_list), not events; use the file with one event a row"
        )
    plain = {
        role: name.split(":")[0] if isinstance(name, str) else name for role, name in asked.columns.items()
    }
    chosen = choose_columns([name.split(":")[0] for name in header], len(header), plain)
    return replace(asked, columns={role: header[at] for role, at in chosen.items()})
