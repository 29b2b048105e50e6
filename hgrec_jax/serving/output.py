"""Writing tables to CSV, to Parquet or to a terminal, one part at a time."""

import codecs
import csv
import itertools
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from hgrec_jax.errors import HgrecError, printable
from hgrec_jax.files import cannot_write, replacing
from hgrec_jax.reading.formulas import FORMULA, PLAIN_NUMBER

logger = logging.getLogger("hgrec_jax")


def check_name(path: Path, *, spreadsheet: bool) -> None:
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise HgrecError(
            f"--out writes CSV or Parquet; give it a name that ends in .csv or .parquet, not {path}"
        )
    if spreadsheet and path.suffix.lower() != ".csv":
        raise HgrecError("--excel and --escape-formulas are for CSV; Parquet keeps ids exactly")


def write_file(path: Path, parts: Iterable[pd.DataFrame], *, excel: bool, escape_formulas: bool) -> None:
    """Replace `path` once all parts are written, if it is absent or holds a table of the same kind."""
    parts = iter(parts)
    first = next(parts)
    _check_replaceable(path, list(first.columns[:2]))
    with replacing(path) as file:
        if path.suffix.lower() == ".csv":
            write_csv(file, itertools.chain([first], parts), excel=excel, escape_formulas=escape_formulas)
            return
        # Stated, because an empty part has no types of its own.
        texts = _text_columns(first)
        schema = pa.schema(
            (name, pa.string() if name in texts else pa.from_numpy_dtype(first[name].dtype)) for name in first
        )
        with pq.ParquetWriter(file, schema) as writer:
            for part in itertools.chain([first], parts):
                writer.write_table(pa.Table.from_pandas(_as_text(part), schema, preserve_index=False))


def write_csv(file: BinaryIO, parts: Iterable[pd.DataFrame], *, excel: bool, escape_formulas: bool) -> None:
    """UTF-8, whatever the locale. Excel needs a byte-order mark to see that."""
    escaped = 0
    for number, part in enumerate(map(_as_text, parts)):
        ids, header = _text_columns(part), pd.Series(part.columns, dtype="string")
        # Before Python 3.13 the writer leaves a lone carriage return unquoted, and readers end the row there.
        # And where a spreadsheet splits at semicolons or tabs, a formula could start after one.
        risky = r"[\r;\t]" if escape_formulas else r"\r"
        quote_all = any(texts.str.contains(risky).any() for texts in (header, *(part[name] for name in ids)))
        if escape_formulas:
            escaped += sum(_escape_in_place(part, name) for name in ids)
            names = header.to_frame("name")
            escaped += _escape_in_place(names, "name") * (number == 0)
            part.columns = names["name"].tolist()
        quoting = csv.QUOTE_NONNUMERIC if quote_all else csv.QUOTE_MINIMAL
        text = part.to_csv(index=False, header=number == 0, quoting=quoting)
        file.write(codecs.BOM_UTF8 * (excel and number == 0) + text.encode())
    if escaped:
        logger.warning(
            "%s cells start with a ' so that a spreadsheet does not run them as formulas; "
            "--no-escape-formulas or a .parquet file keeps them exact",
            f"{escaped:,}",
        )


def for_a_terminal(part: pd.DataFrame) -> str:
    shown = part.assign(**{name: part[name].astype(str).map(printable) for name in _text_columns(part)})
    return shown.rename(columns=printable).to_string(index=False)


def _escape_in_place(part: pd.DataFrame, name: str) -> int:
    """Returns the number of cells that it changed."""
    texts = part[name]
    distinct = texts.dropna().drop_duplicates()
    formulas = distinct[distinct.str.match(f"(?:{FORMULA})") & ~distinct.str.fullmatch(PLAIN_NUMBER)]
    if formulas.empty:
        return 0
    is_formula = texts.isin(formulas)
    part[name] = texts.mask(is_formula, "'" + texts)
    return int(is_formula.sum())


def _text_columns(part: pd.DataFrame) -> list[str]:
    """A visitor's number in `query` is an id too."""
    return [name for name in part if name == "query" or not pd.api.types.is_numeric_dtype(part[name])]


def _as_text(part: pd.DataFrame) -> pd.DataFrame:
    return part.astype(dict.fromkeys(_text_columns(part), "string"))


def _check_replaceable(path: Path, first_columns: list[str]) -> None:
    try:
        if not path.exists() or (path.is_file() and path.stat().st_size == 0):
            return
        is_csv = path.suffix.lower() == ".csv"
        columns = list(pd.read_csv(path, nrows=0)) if is_csv else pq.read_schema(path).names
    except PermissionError as error:
        raise cannot_write(path, error) from error
    except (ValueError, OSError):
        columns = []
    if columns[:2] != first_columns:
        raise HgrecError(
            f"{path} holds something else and would be overwritten; move it, or choose another name"
        )
