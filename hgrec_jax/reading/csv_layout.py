"""How a text table is laid out: its separator, its header and where its rows start."""

import csv
import gzip
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TextIO

from hgrec_jax.errors import HgrecError
from hgrec_jax.reading.columns import Column, count_names

logger = logging.getLogger("hgrec_jax")

# A tie goes to the earlier one: commas also turn up inside the cells of other tables.
SEPARATORS = ("\t", ";", "|", "::", ",")
HEAD_LINES = 200


@dataclass(frozen=True)
class Row:
    number: int  # among the records from 0, empty ones too, which is how DuckDB skips
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def filled_width(self) -> int:
        return max(at for at, cell in enumerate(self.cells) if cell) + 1


@dataclass(frozen=True, kw_only=True)
class Layout:
    path: Path
    separator: str
    header: list[str] | None
    width: int
    skip: int
    first_rows: list[list[str]]

    def line_of(self, event: int) -> int:
        """The line that holds an event, counted from 0 in file order. It reads the file again."""
        with open_text(self.path) as lines:
            rows = (
                row
                for row in _rows(lines, self.separator)
                if row.number >= self.skip and row.filled_width <= self.width <= len(row.cells)
            )
            return next((row.line for row in islice(rows, event, None)), self.skip + event + 1)

    def line_of_record(self, number: int) -> int:
        """The two differ below a quoted cell that spans lines."""
        with open_text(self.path) as lines:
            return next(
                (row.line for row in _rows(lines, self.separator) if row.number == number), number + 1
            )


def is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def find_layout(path: Path, asked: Mapping[str, Column | None]) -> Layout:
    """Judge the layout from the first lines. DuckDB's own guess can skip broken rows as a title."""
    with open_text(path) as file:
        lines = list(islice(file, HEAD_LINES))
    tables = {separator: list(_rows(lines, separator)) for separator in (*SEPARATORS, " ")}
    if not tables[","]:
        raise HgrecError("the file is empty; it needs at least one row of user and item")

    def fit(separator: str) -> tuple[bool, int]:
        return _named_header(tables[separator], asked) is not None, _usual_width(tables[separator])[1]

    separator = max(SEPARATORS, key=fit)
    if fit(separator) == (False, 0):
        separator = " "
    rows = [row for row in tables[separator] if row.filled >= 2]
    if not rows:
        raise HgrecError("found only one column; separate user and item with commas, tabs or semicolons")
    width = _usual_width(rows)[0]
    header = _named_header(rows, asked) or _unnamed_header(rows, width, asked)
    if header is None:
        skip = rows[0].number
    else:
        skip = header.number + 1
        width = min(len(header.cells), max(header.filled_width, width))
    return Layout(
        path=path,
        separator=separator,
        header=None if header is None else header.cells[:width],
        width=width,
        skip=skip,
        first_rows=[row.cells for row in rows if row.number >= skip],
    )


def open_text(path: Path) -> TextIO:
    if is_gzip(path):
        return gzip.open(path, "rt", encoding="utf-8-sig", newline="")
    return path.open(encoding="utf-8-sig", newline="")


def _rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """The rows that are not empty."""
    if separator == "::":  # the csv module takes one character only
        lines, separator = (line.replace("::", "\x1f") for line in lines), "\x1f"
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    line = 1
    for number, cells in enumerate(reader):
        row = Row(number, line, [cell.strip() for cell in cells])
        if row.filled:
            yield row
        line = reader.line_num + 1


def _usual_width(rows: list[Row]) -> tuple[int, int]:
    """The commonest number of cells, and how many rows have it. A tie goes to the later rows, not a title."""
    widths = Counter(len(row.cells) for row in reversed(rows) if row.filled >= 2)
    return widths.most_common(1)[0] if widths else (0, 0)


def _named_header(rows: list[Row], asked: Mapping[str, Column | None]) -> Row | None:
    return next((row for row in rows if count_names(row.cells, asked) >= 2), None)


def _unnamed_header(rows: list[Row], width: int, asked: Mapping[str, Column | None]) -> Row | None:
    """The first full row, if it has no number or date, and has a known name or a word above digits."""
    first, *below = (row for row in rows if len(row.cells) == width)
    if any(re.match(r"-?\d", cell) for cell in first.cells):
        return None
    if count_names(first.cells, asked):
        return first
    word_above_digits = any(
        cell and not re.search(r"\d", cell) and all(re.search(r"\d|^$", row.cells[at]) for row in below)
        for at, cell in enumerate(first.cells)
        if any(row.cells[at] for row in below)
    )
    if not word_above_digits:
        return None
    if any(column is not None for column in asked.values()):  # otherwise an error follows
        logger.warning("line %d is taken as the header: %s", first.line, ", ".join(first.cells))
    return first
