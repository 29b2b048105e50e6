"""From whatever names a table (a path, a pattern, a list of paths, a frame) to one `Events`."""

import bisect
import csv
import glob
import logging
import os
import re
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any, Protocol, TypeAlias, cast

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset

from hgrec_jax.errors import HgrecError, OutOfRoom
from hgrec_jax.files import NO_ROOM, as_path, cannot_write
from hgrec_jax.reading import file_types
from hgrec_jax.reading.columns import Asked, choose_columns
from hgrec_jax.reading.text_files import ENCODING_FIX, plain_copy
from hgrec_jax.reading.text_table import TextTable, connect


class ArrowTable(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Table: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | pd.DataFrame | ArrowTable
MOVIELENS_RATINGS = ("u.data", "ratings.dat", "ratings.csv")

logger = logging.getLogger("hgrec_jax")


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
        elif len(paths := paths_of(source)) == 1:
            with naming(paths[0], asked.encoding):
                yield _copy_file(db, paths[0], asked, stack)
        else:
            yield _copy_files(db, paths, asked, stack)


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
        if isinstance(error.__cause__, KeyboardInterrupt) or isinstance(error, duckdb.InterruptException):
            raise KeyboardInterrupt from error
        if getattr(error, "errno", None) in NO_ROOM:
            raise cannot_write(tempfile.gettempdir(), cast(OSError, error)) from error
        cause = getattr(error, "strerror", None) or str(error).splitlines()[0]
        raise HgrecError(f"{source}: cannot be read: {cause}") from error


def _copy_file(db: duckdb.DuckDBPyConnection, path: Path, asked: Asked, stack: ExitStack) -> TextTable:
    if not path.exists():
        raise HgrecError("no such file")
    if path.is_dir() and not any(path.rglob("*.parquet")):
        next(path.iterdir(), None)  # which fails for a folder that cannot be entered
        raise HgrecError(f"this is a folder; name the file in it, or a pattern such as '{path}/*.csv'")
    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    if path.suffix.lower() == ".zip":
        path = unzipped(path, str(scratch))
    kind = Path(path.name.lower().removesuffix(".gz")).suffix
    if path.is_dir():
        return file_types.copy_arrow(db, pyarrow.dataset.dataset(path, partitioning="hive"), asked)
    if kind in (".parquet", ".pq"):
        return file_types.copy_parquet(db, path, asked)
    if kind in (".xls", ".ods"):
        raise HgrecError("this kind of workbook is not read; save it as .xlsx or CSV")
    if kind in (".jsonl", ".ndjson", ".json"):
        return file_types.copy_json_lines(db, plain_copy(path, scratch, asked.encoding, "strict"), asked)
    # With no encoding given, a bad byte is passed on, so that the error can name its line.
    errors = "strict" if asked.encoding else "surrogateescape"
    plain = (
        _sheet_as_text(path, scratch)
        if kind == ".xlsx"
        else plain_copy(path, scratch, asked.encoding, errors)
    )
    return file_types.copy_text(
        db, plain, _typed_names(plain, asked) if kind == ".inter" and not asked.every_column else asked
    )


def _sheet_as_text(path: Path, folder: Path) -> Path:
    """So that titles and headers follow the rules of a CSV."""
    try:
        sheets = pd.read_excel(
            path, None, header=None, dtype=object, keep_default_na=False, engine="openpyxl"
        )
    except (KeyError, ValueError, SyntaxError) as error:  # a missing part, or broken XML
        raise HgrecError("this is not a whole .xlsx workbook; save it again") from error
    first, *others = [name for name, sheet in sheets.items() if not sheet.empty] or sheets
    if others:
        logger.warning("%s: only the sheet %r is read, and not %s", path, first, ", ".join(map(repr, others)))
    sheets[first].to_csv(folder / "sheet.txt", header=False, index=False, lineterminator="\n")
    return folder / "sheet.txt"


def _copy_files(
    db: duckdb.DuckDBPyConnection, paths: list[Path], asked: Asked, stack: ExitStack
) -> TextTable:
    """Each file has a layout of its own, and all must have the same roles."""
    parts: list[TextTable] = []
    starts = [0]
    for path in paths:
        with naming(path, asked.encoding):
            parts.append(part := _copy_file(db, path, asked, stack))
            if odd := sorted(part.columns.keys() ^ parts[0].columns.keys()):
                raise HgrecError(f"only one of it and {paths[0]} has a {odd[0]} column; read them apart")
            starts.append(starts[-1] + part.count())
            db.execute("CREATE TABLE IF NOT EXISTS joined AS FROM events LIMIT 0")
            db.execute("INSERT INTO joined BY NAME FROM events; DROP TABLE events")
    db.execute("ALTER TABLE joined RENAME TO events")
    for role in parts[0].columns.keys() & {"user", "item", "session", "basket"}:
        _join_spellings(db, role, starts)

    def place_of(row: int) -> str:
        number = bisect.bisect_right(starts, row) - 1
        return f"{paths[number]}: {parts[number].place_of(row - starts[number])}"

    broken = [
        f"{path}: {part.first_unparsed}" for path, part in zip(paths, parts, strict=True) if part.unparsed
    ]
    return replace(
        parts[0],
        place_of=place_of,
        title_rows=sum(part.title_rows for part in parts),
        unparsed=sum(part.unparsed for part in parts),
        first_unparsed=next(iter(broken), ""),
    )


def _join_spellings(db: duckdb.DuckDBPyConnection, role: str, starts: list[int]) -> None:
    """Where one file writes its ids as 7 and another as 7.0, both become 7."""

    def files_with(pattern: str) -> set[int]:
        rows = db.execute(f'SELECT rowid FROM events WHERE regexp_full_match("{role}", ?)', [pattern])
        return set(np.unique(np.searchsorted(starts, rows.fetchnumpy()["rowid"], "right") - 1).tolist())

    if (floats := files_with(r"-?\d+\.0")) and (whole := files_with(r"-?\d+")):
        update = f"""UPDATE events SET "{role}" = regexp_replace("{role}", '^(-?\\d+)\\.0$', '\\1')"""
        for file in floats - whole:
            db.execute(f"{update} WHERE rowid >= ? AND rowid < ?", starts[file : file + 2])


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
