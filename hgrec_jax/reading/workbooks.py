"""An Excel workbook, by way of text, so that titles and headers follow the rules of a CSV."""

import logging
from dataclasses import replace
from pathlib import Path

import duckdb
import pandas as pd

from hgrec_jax.errors import HgrecError
from hgrec_jax.reading.columns import Asked
from hgrec_jax.reading.file_types import copy_text, holds_floats
from hgrec_jax.reading.text_table import TextTable

logger = logging.getLogger("hgrec_jax")

_LEAST_ROUNDED = 10**15  # Excel keeps 15 digits of a number
_ROWS_FOR_THE_HEADER = 20


def copy_workbook(db: duckdb.DuckDBPyConnection, path: Path, scratch: Path, asked: Asked) -> TextTable:
    """The first visible sheet that is not empty, and the later ones that have its header."""
    sheets = _visible_sheets(path)
    first, *later = sheets
    header = _from_the_header(sheets[first])[:1]
    continuing = [name for name in later if _from_the_header(sheets[name])[:1].equals(header)]
    if others := [name for name in later if name not in continuing]:
        read = ", ".join(map(repr, [first, *continuing]))
        logger.warning(
            "%s: %s is read, and not %s with other columns", path, read, ", ".join(map(repr, others))
        )
    cells = pd.concat([sheets[first], *(_from_the_header(sheets[name])[1:] for name in continuing)])
    texts = cells.map(_text)
    texts.to_csv(scratch / "sheet.txt", header=False, index=False, lineterminator="\n")
    table = copy_text(db, scratch / "sheet.txt", asked)
    positions = asked.chosen(table.header, table.width)
    return replace(
        table, typed_numbers=frozenset(role for role, at in positions.items() if holds_floats(cells[at]))
    )


def _visible_sheets(path: Path) -> dict[str, pd.DataFrame]:
    try:
        with pd.ExcelFile(path, engine="openpyxl") as workbook:
            names = [sheet.title for sheet in workbook.book.worksheets if sheet.sheet_state == "visible"]
            sheets = pd.read_excel(workbook, names, header=None, dtype=object, keep_default_na=False)
    except (KeyError, ValueError, SyntaxError) as error:  # a missing part, or broken XML
        raise HgrecError("this is not a whole .xlsx workbook; save it again") from error
    if not (filled := {name: sheet for name, sheet in sheets.items() if not sheet.empty}):
        raise HgrecError("its visible sheets are empty; fill one, or unhide the one to read")
    return filled


def _from_the_header(sheet: pd.DataFrame) -> pd.DataFrame:
    """Without the title, which has fewer cells."""
    filled = (sheet[:_ROWS_FOR_THE_HEADER] != "").sum(axis=1)
    return sheet[filled.argmax() :].reset_index(drop=True)


def _text(cell: object) -> str:
    """A number that Excel has rounded must not pass for an exact id."""
    if isinstance(cell, int | float) and abs(cell) >= _LEAST_ROUNDED:
        return f"{cell:.17e}"
    return "" if pd.isna(cell) else str(cell)
