"""How a text table is laid out: its separator, its header and where its rows start."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path

from hgrec_jax.errors import HgrecError
from hgrec_jax.reading.columns import Asked, count_names
from hgrec_jax.reading.text_files import open_text

logger = logging.getLogger("hgrec_jax")

# A tie goes to the earlier one: commas also turn up inside the cells of other tables.
SEPARATORS = ("\t", ";", "|", "::", ",")
HEAD_LINES, LONGEST_ROW = 200, 2_000_000
HEADER_FLAG = "header_line= or --header-line (0 for no header)"
_DIGIT = re.compile(r"\d")
_NUMBER_OR_DATE = re.compile(r"-?\d[-+\d.,:/TZ ]*")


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
    title_rows: int
    first_rows: list[list[str]]

    def line_of(self, event: int) -> int:
        """The line that holds an event, counted from 0 in file order. It reads the file again."""
        with open_text(self.path, errors="replace") as lines:
            rows = (
                row
                for row in _rows(lines, self.separator)
                if row.number >= self.skip and row.filled_width <= self.width <= len(row.cells)
            )
            return next((row.line for row in islice(rows, event, None)), self.skip + event + 1)

    def line_of_record(self, number: int) -> int:
        """The two differ below a quoted cell that spans lines."""
        with open_text(self.path, errors="replace") as lines:
            return next(
                (row.line for row in _rows(lines, self.separator) if row.number == number), number + 1
            )


def find_layout(path: Path, asked: Asked) -> Layout:
    """Judge the layout from the first lines. DuckDB's own guess can skip broken rows as a title."""
    with open_text(path) as file:
        lines = list(islice(file, HEAD_LINES + (asked.header_line or 0)))
    tables = {separator: list(_rows(lines, separator)) for separator in (*SEPARATORS, " ")}
    needed = "id and features" if asked.every_column else "user and item"
    if not tables[","] and not asked.is_id_list:
        raise HgrecError(f"the file is empty; it needs at least one row of {needed}")

    def fit(separator: str) -> tuple[bool, int]:
        return _named_header(tables[separator], asked) is not None, _usual_width(tables[separator])[1]

    separator, least = max(SEPARATORS, key=fit), 2
    if asked.is_id_list and (2 * fit(separator)[1] <= len(tables[separator]) or _are_ids(tables[","], asked)):
        separator, least = ",", 1
    elif fit(separator) == (False, 0):
        separator = " "
    rows = [row for row in tables[separator] if row.filled >= least]
    if not rows and not asked.is_id_list:
        raise HgrecError(f"found only one column; separate {needed} with commas, tabs or semicolons")
    width = _usual_width(rows)[0] if least == 2 else 1
    header = _header(rows, width, asked) if rows else None
    first = next((row.number for row in [header, *rows] if row is not None), 0)
    if header is not None:
        width = min(len(header.cells), max(header.filled_width, width))
    skip = first + (header is not None)
    return Layout(
        path=path,
        separator=separator,
        header=None if header is None else header.cells[:width],
        width=width,
        skip=skip,
        title_rows=sum(row.number < first for row in tables[separator]),
        first_rows=[row.cells for row in rows if row.number >= skip],
    )


def _rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """The rows that are not empty."""
    if separator == "::":  # the csv module takes one character only
        lines, separator = (line.replace("::", "\x1f") for line in lines), "\x1f"
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))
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


def _are_ids(rows: list[Row], asked: Asked) -> bool:
    """Whether a row that another separator would split, as in `shirt|4`, is a known id by itself."""
    lines = {row.cells[0] for row in rows if any(separator in row.cells[0] for separator in SEPARATORS)}
    return asked.known_ids is not None and not lines.isdisjoint(asked.known_ids)


def _header(rows: list[Row], width: int, asked: Asked) -> Row | None:
    if asked.header_line is not None:
        header = next((row for row in rows if row.line == asked.header_line), None)
        if header is None and asked.header_line:
            raise HgrecError(f"line {asked.header_line} is not a row of column names; correct {HEADER_FLAG}")
        return header
    if asked.every_column:
        return next(row for row in rows if len(row.cells) == width)
    if (header := _named_header(rows, asked)) is None:
        return _unnamed_header(rows, width, asked)
    above = [row for row in rows if row.number < header.number and not _has_names(row, asked)]
    if not any(_is_like_rows_below(row, header, rows) for row in above):
        return header
    if asked.known_ids is not None:
        return None
    raise HgrecError(
        f"line {header.line} looks like the header, but the rows above it look like events; "
        f"say which line is the header with {HEADER_FLAG}"
    )


def _is_like_rows_below(row: Row, header: Row, rows: list[Row]) -> bool:
    """Whether it is as full as the header, and has digits in each column where all those rows have."""
    below = [other.cells for other in rows if other.number > header.number]
    with_digits = [at for at, cells in enumerate(zip(*below, strict=False)) if all(map(_DIGIT.search, cells))]
    return row.filled >= header.filled and all(
        _DIGIT.search("".join(row.cells[at : at + 1])) for at in with_digits
    )


def _has_names(row: Row, asked: Asked) -> bool:
    return count_names(row.cells, asked) >= 2 and not any(map(_NUMBER_OR_DATE.fullmatch, row.cells))


def _named_header(rows: list[Row], asked: Asked) -> Row | None:
    """The first row with two known names. An event's cells can be such words, but then it has numbers too."""
    for number, row in enumerate(rows):
        if _has_names(row, asked):
            return _last_of_headers(rows[number:], asked)
        chosen = [cell for at, cell in enumerate(row.cells) if at in asked.positions or not asked.positions]
        is_fullest = all(above.filled < row.filled for above in rows[:number])
        if count_names(row.cells, asked) >= 2 and count_names(chosen, asked) and is_fullest:
            return row
    return None


def _last_of_headers(rows: list[Row], asked: Asked) -> Row:
    """A report may list its filters by name above the table, as in `User,Any,Item,Any`."""
    without_numbers = list(takewhile(lambda row: not any(map(_NUMBER_OR_DATE.fullmatch, row.cells)), rows))
    counts = [count_names(row.cells, asked) for row in without_numbers]
    if counts[:2] == [max(counts)] * 2 and asked.known_ids is None:
        first, second = rows[:2]
        if set(map(str.lower, first.cells)) != set(map(str.lower, second.cells)):
            raise HgrecError(
                f"the header could be line {first.line} or line {second.line}; say which with {HEADER_FLAG}"
            )
    return rows[counts.index(max(counts))]


def _unnamed_header(rows: list[Row], width: int, asked: Asked) -> Row | None:
    """The first full row, if it has no number or date, and has a known name or a word above digits."""
    first, *below = [row for row in rows if len(row.cells) == width] or rows
    if any(re.match(r"-?\d", cell) for cell in first.cells):
        return None
    if count_names(first.cells[:1], asked):
        return first
    word_above_digits = any(
        cell and not re.search(r"\d", cell) and all(re.search(r"\d|^$", row.cells[at]) for row in below)
        for at, cell in enumerate(first.cells[:width])
        if any(row.cells[at] for row in below)
    )
    if not word_above_digits and not count_names(first.cells, asked):
        return None
    if asked.positions and asked.known_ids is None:  # otherwise the names must fit, or an error follows
        logger.warning(
            "line %d is taken as the header: %s; if it is not, set %s",
            first.line,
            ", ".join(first.cells),
            HEADER_FLAG,
        )
    return first
