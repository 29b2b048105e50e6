"""From whatever names a table (a path, a pattern, a list of paths, a frame) to one `Events`."""

import bisect
import csv
import glob
import os
import re
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any, Protocol, TypeAlias

import duckdb
import pandas as pd
import pyarrow as pa

from hgrec_jax.errors import HgrecError, OutOfRoom
from hgrec_jax.reading import file_types
from hgrec_jax.reading.columns import choose_columns
from hgrec_jax.reading.file_types import Asked
from hgrec_jax.reading.text_table import TextTable, connect


class ArrowTable(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Table: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | pd.DataFrame | ArrowTable
MOVIELENS_RATINGS = ("u.data", "ratings.dat", "ratings.csv")
_READERS = {
    ".parquet": file_types.copy_parquet,
    ".pq": file_types.copy_parquet,
    ".jsonl": file_types.copy_json_lines,
    ".ndjson": file_types.copy_json_lines,
    ".json": file_types.copy_json_lines,
}


@contextmanager
def opened(source: Table, asked: Asked) -> Iterator[TextTable]:
    """The asked columns in DuckDB. Errors from inside the block name the file too."""
    with ExitStack() as stack:
        db = stack.enter_context(connect())
        if isinstance(source, pd.DataFrame):
            yield file_types.copy_frame(db, source, asked)
        elif hasattr(source, "__arrow_c_stream__"):
            with naming("the table"):
                events = file_types.copy_arrow(db, source, asked)
            yield events
        elif len(paths := _paths(source)) == 1:
            with naming(paths[0]):
                yield _copy_file(db, paths[0], asked, stack)
        else:
            yield _copy_files(db, paths, asked, stack)


def _paths(source: Any) -> list[Path]:
    """A pattern stands for its files in the order of their names, unless a file has that very name."""
    names = source if isinstance(source, list | tuple) else [source]
    if not names or not all(isinstance(name, str | os.PathLike) for name in names):
        raise HgrecError(
            f"cannot read a {type(source).__name__}; give a file's path, or a pandas, Polars or Arrow table"
        )
    paths = []
    for path in (Path(name).expanduser() for name in names):
        matches = [] if path.exists() else sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207
        paths += [Path(match) for match in matches if Path(match).is_file()] or [path]
    return list(dict.fromkeys(paths))


@contextmanager
def naming(source: object) -> Iterator[None]:
    try:
        yield
    except HgrecError as error:
        raise type(error)(f"{source}: {error}") from None
    except UnicodeDecodeError as error:
        raise HgrecError(f"{source}: not UTF-8 text; save it as CSV in UTF-8") from error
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
        if isinstance(error.__cause__, KeyboardInterrupt) or isinstance(error, duckdb.InterruptException):
            raise KeyboardInterrupt from error
        cause = str(error).splitlines()[0]
        if "state machine" in cause:  # DuckDB's words for it
            cause = "it mixes line endings (CRLF and LF); save it with one kind"
        raise HgrecError(f"{source}: cannot be read: {cause}") from error


def _copy_file(db: duckdb.DuckDBPyConnection, path: Path, asked: Asked, stack: ExitStack) -> TextTable:
    if not path.is_file():
        raise HgrecError(
            f"this is a folder; name the file in it, or a pattern such as '{path}/*.csv'"
            if path.is_dir()
            else "no such file"
        )
    if path.suffix.lower() == ".zip":
        path = unzipped(path, stack.enter_context(tempfile.TemporaryDirectory()))
    kind = Path(path.name.lower().removesuffix(".gz")).suffix
    if kind in (".xlsx", ".xls", ".ods"):
        raise HgrecError("this is a workbook; save its sheet as CSV in UTF-8")
    copy = _READERS.get(kind, file_types.copy_text)
    return copy(db, path, _typed_names(path, asked) if path.suffix.lower() == ".inter" else asked)


def _copy_files(
    db: duckdb.DuckDBPyConnection, paths: list[Path], asked: Asked, stack: ExitStack
) -> TextTable:
    """Each file has a layout of its own, and all must have the same roles."""
    parts: list[TextTable] = []
    starts = [0]
    for path in paths:
        with naming(path):
            parts.append(part := _copy_file(db, path, asked, stack))
            if odd := sorted(part.columns.keys() ^ parts[0].columns.keys()):
                raise HgrecError(f"only one of it and {paths[0]} has a {odd[0]} column; read them apart")
            starts.append(starts[-1] + part.count())
            db.execute("CREATE TABLE IF NOT EXISTS joined AS FROM events LIMIT 0")
            db.execute("INSERT INTO joined BY NAME FROM events; DROP TABLE events")
    db.execute("ALTER TABLE joined RENAME TO events")

    def place_of(row: int) -> str:
        number = bisect.bisect_right(starts, row) - 1
        return f"{paths[number]}: {parts[number].place_of(row - starts[number])}"

    broken = [
        f"{path}: {part.first_unparsed}" for path, part in zip(paths, parts, strict=True) if part.unparsed
    ]
    return replace(
        parts[0],
        place_of=place_of,
        unparsed=sum(part.unparsed for part in parts),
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
    plain = {role: name.split(":")[0] if isinstance(name, str) else name for role, name in asked.items()}
    chosen = choose_columns([name.split(":")[0] for name in header], len(header), plain)
    return {role: header[at] for role, at in chosen.items()}
