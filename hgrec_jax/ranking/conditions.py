"""Rules by the columns of the item table: conditions, and caps for each category."""

import difflib
import operator
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from hgrec_jax.data.ids import NONE, find_in_either_spelling
from hgrec_jax.data.item_sets import ItemSets, binary_matrix
from hgrec_jax.data.item_table import BETWEEN_VALUES, ItemColumn
from hgrec_jax.data.timestamps import DAY, microseconds
from hgrec_jax.errors import HgrecError
from hgrec_jax.fields import Size, check_value
from hgrec_jax.ranking.item_tables import check_columns
from hgrec_jax.ranking.live_events import LiveEvents
from hgrec_jax.ranking.rank import Mask
from hgrec_jax.reading.item_columns import SEPARATORS, is_code, number_text
from hgrec_jax.reading.written_numbers import TRUTH, readings

_ORDERS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
_SIGNS = {"==": "=", "!==": "!=", "<>": "!=", "=<": "<=", "=>": ">="}
_SEPARATOR = re.compile(f"[{BETWEEN_VALUES}{''.join(SEPARATORS)}]")
_MOST_VALUES_TO_SUGGEST, _AS_CLOSE_AS_A_SLIP = 1000, 0.85
_MOST_VALUES_TO_WARM_UP = 50_000


class Cap(NamedTuple):
    """A list holds at `most` this many items of each category. `categories` is items × categories."""

    categories: ItemSets
    most: int

    def of(self, item: int) -> list[int]:
        return self.categories.indices[
            self.categories.indptr[item] : self.categories.indptr[item + 1]
        ].tolist()


class ItemValues:
    """The item table in a model's item numbers. Each column is indexed when a rule first names it."""

    def __init__(self, events: LiveEvents) -> None:
        self._events = events
        self._table = events.known.table
        self._found_rows = np.zeros(0, np.int32)
        self._columns: dict[str, _Values] = {}

    def masks(self, where: Iterable[str]) -> list[Mask]:
        """All the conditions must hold, but of several `=` on one column any will do."""
        allowed: dict[object, np.ndarray] = {}
        for number, condition in enumerate(where):
            name, sign, value = _parsed(condition)
            key = name if sign == "=" else number
            allowed[key] = allowed.get(key, False) | self._column(name).meet(sign, value)
        if not allowed:
            return []
        bits = np.packbits(~np.all(list(allowed.values()), axis=0)[self._rows])
        return [lambda _: bits]

    def caps(self, most_per: Mapping[str, int]) -> list[Cap]:
        check_value("most_per", most_per, Mapping[str, Size])
        return [Cap(self._column(name).categories_of(self._rows), most) for name, most in most_per.items()]

    def warm_up(self) -> None:
        """Index every column now, but for the values of those with too many, such as names."""
        for name in () if self._table is None else self._table.columns:
            self._column(name).warm_up()

    def _column(self, name: str) -> "_Values":
        if name not in self._columns:
            table = check_columns(self._table, [name])
            rows = np.append(np.arange(len(table.ids)), NONE)
            self._columns[name] = _Values(name, table.columns[name].take(rows), rows != NONE)
        return self._columns[name]

    @property
    def _rows(self) -> np.ndarray:
        """Each item's row of the table. A column ends in a blank row, for those that have none."""
        rows = self._found_rows
        if len(added := self._events.item_ids[len(rows) :]):
            rows = np.append(rows, find_in_either_spelling(check_columns(self._table, []).ids, added))
            self._found_rows = rows
        return rows


class _Index:
    """Which items have each value. `values_of` gives those of one cell."""

    def __init__(self, cells: np.ndarray, values_of: Callable[[str], Iterable[str]]) -> None:
        self._places, distinct = pd.factorize(cells)
        found = [{_folded(value) for value in values_of(cell)} - {""} for cell in distinct]
        numbers, values = pd.factorize(np.array([value for own in found for value in own], object))
        owners = np.repeat(np.arange(len(found)), [len(own) for own in found])
        self.values = pd.Index(values, dtype=object)
        self._by_cell = binary_matrix(owners, numbers, (len(found), len(values)))

    @cached_property
    def by_item(self) -> ItemSets:
        return self._by_cell[self._places]

    def items_with(self, value: str) -> np.ndarray:
        return (self._by_cell @ np.asarray(self.values == _folded(value))).take(self._places)


class _Values:
    def __init__(self, name: str, column: ItemColumn, has_row: np.ndarray) -> None:
        self._name, self._column, self._has_row = name, column, has_row
        self._categories: ItemSets | None = None

    def categories_of(self, rows: np.ndarray) -> ItemSets:
        """`rows` only ever grows."""
        if self._categories is None or self._categories.shape[0] != len(rows):
            self._categories = self._values.by_item[rows]
        return self._categories

    def warm_up(self) -> None:
        if len(pd.unique(self._column.plain)) <= _MOST_VALUES_TO_WARM_UP:
            _ = self._values.by_item, self._whole_cells, self._parts, self._parts_and_levels

    def meet(self, sign: str, text: str) -> np.ndarray:
        """A flag for each row. Nothing is known of one with no row, so it is only ever blank."""
        if text == "" and sign not in _ORDERS:
            return (self._column.plain == "") == (sign == "=")
        if sign in _ORDERS:
            return _ORDERS[sign](self._numbers_beside(text), self._bound(sign, text))
        if self._column.kind == "dates":
            has_value = self._numbers_beside(text) == self._number(text)
        elif self._column.kind not in ("text", "several"):
            has_value = self._values.items_with(self._plain(text))
        else:
            parts = self._parts if sign == "=" else self._parts_and_levels
            has_value = parts.items_with(text) | self._whole_cells.items_with(text)
        if sign == "=":
            return has_value
        if not has_value.any():
            self._refuse_a_slip(text)
        return ~has_value & self._has_row

    def _numbers_beside(self, text: str) -> np.ndarray:
        """A date with no time of day stands for the whole day."""
        is_a_day = self._column.kind == "dates" and ":" not in text
        return np.floor(self._column.numbers / DAY) * DAY if is_a_day else self._column.numbers

    def _refuse_a_slip(self, text: str) -> None:
        """A value that no item has keeps nothing out. That is right only if it was meant."""
        lacking = f"no item has the value {text!r} in column {self._name!r}"
        parts = re.split(r"[,;|&]| and | or ", text, flags=re.IGNORECASE)
        if len(parts) > 1 and any("=" in part or self._values.items_with(part).any() for part in parts):
            raise HgrecError(
                f"{lacking}; give each value a condition of its own, as in {self._name}!={parts[0].strip()}"
            )
        values = self._values.values
        if len(values) <= _MOST_VALUES_TO_SUGGEST and not re.search(r"\d", text):
            for nearest in difflib.get_close_matches(_folded(text), values, 1, _AS_CLOSE_AS_A_SLIP):
                if not _folded(text).endswith(nearest):  # "inactive" is no slip for "active"
                    raise HgrecError(f"{lacking}; did you mean {nearest!r}?")

    @cached_property
    def _values(self) -> _Index:
        is_several = self._column.kind == "several"
        return _Index(self._column.plain, lambda cell: cell.split(BETWEEN_VALUES) if is_several else [cell])

    @cached_property
    def _whole_cells(self) -> _Index:
        return _Index(self._column.cells, lambda cell: [cell])

    @cached_property
    def _parts(self) -> _Index:
        """Where it is not clear that a cell holds several values, a condition still finds each."""
        return _Index(self._column.plain, _parts)

    @cached_property
    def _parts_and_levels(self) -> _Index:
        return _Index(
            self._column.plain, lambda cell: [own for part in _parts(cell) for own in _levels(part)]
        )

    def _bound(self, sign: str, text: str) -> float:
        if self._column.kind in ("text", "several") and (self._column.plain != "").any():
            example = self._column.cells[self._column.plain != ""][0]
            raise HgrecError(
                f"{sign} compares numbers or dates, and column {self._name!r} holds text such as "
                f"{example[:40]!r}; use = or !=, or write it as numbers of one unit or dates like 2024-03-25"
            )
        if np.isnan(number := self._number(text)):
            raise self._misfit(text)
        return number

    def _plain(self, text: str) -> str:
        """A value in the spelling that its column has. A misspelt one must not let every item through."""
        kind, number = self._column.kind, self._number(text)
        if kind == "truth" and number in (0, 1):
            return "true" if number else "false"
        if kind == "numbers" and not np.isnan(number):
            return text if is_code(text) else number_text(number)
        # Such a column may hold codes, of which most are numbers.
        if kind == "numbers" and (np.isnan(self._column.numbers) & (self._column.plain != "")).any():
            return text
        raise self._misfit(text)

    def _number(self, text: str) -> float:
        if self._column.kind == "dates":
            return float(microseconds([text])[0])
        numbers = self._column.numbers
        if text.lower() in TRUTH and np.isin(numbers[~np.isnan(numbers)], (0, 1)).all():
            return float(TRUTH[text.lower()])
        point, comma, _ = readings(text)
        if "," in text and abs(point - comma) > 0:
            raise HgrecError(
                f"in a condition, {text!r} may be {point:g} or {comma:g}; write it as one of those"
            )
        return comma if np.isnan(point) else point

    def _misfit(self, text: str) -> HgrecError:
        holds = "true or false" if self._column.kind == "truth" else "numbers"
        return HgrecError(f"column {self._name!r} holds {holds}, and {text!r} is no such value; correct it")


def _parts(cell: str) -> list[str]:
    return [*cell.split(BETWEEN_VALUES), *_SEPARATOR.split(cell)]


def _levels(path: str) -> list[str]:
    """What keeps out "Toys > Adult" keeps out all that lies below it."""
    above = [path[: mark.start()] for mark in re.finditer("[/>]", path)]
    return [path, *above, *re.split("[/>]", path)]


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().strip()


def _parsed(condition: object) -> tuple[str, str, str]:
    match = (
        re.fullmatch(r"(.+?)(!==?|<>|<=|>=|=[=<>]?|<|>)(.*)", condition, re.DOTALL)
        if isinstance(condition, str)
        else None
    )
    if match is None:
        raise HgrecError(f"a condition is text such as 'brand=Acme' or 'price<=20', not {condition!r}")
    value = match[3].strip()
    # As in SQL. Taken as part of the value, the quotes would match no item.
    if len(value) >= 2 and value[0] == value[-1] and value[0] in "'\"":
        value = value[1:-1]
    return match[1].strip(), _SIGNS.get(match[2], match[2]), value


def parse_caps(texts: Iterable[str]) -> dict[str, int]:
    """From the form that a command line or an address has. Of two caps on one column, the lower holds."""
    caps: dict[str, int] = {}
    for text in texts:
        if (match := re.fullmatch(r"(.+)=([0-9]{1,9})", text, re.DOTALL)) is None:
            raise HgrecError(f"a cap is a column and a number, such as category=2, not {text!r}")
        caps[match[1]] = min(int(match[2]), caps.get(match[1], int(match[2])))
    return caps
