"""Rules for a list by the columns of the item table: conditions, and caps for each category."""

import logging
import operator
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from hgrec_jax.data.ids import NONE
from hgrec_jax.errors import HgrecError
from hgrec_jax.fields import Size, check_value
from hgrec_jax.scoring.lists import Mask
from hgrec_jax.serving.item_tables import check_columns
from hgrec_jax.serving.requests import as_list
from hgrec_jax.storage.known_events import KnownEvents

logger = logging.getLogger("hgrec_jax")

_ORDERS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}


class Cap(NamedTuple):
    """A list holds at `most` this many items of each category. An item with a blank has the category NONE."""

    categories: np.ndarray
    most: int


class _Column(NamedTuple):
    """The distinct `texts` of a column, their `numbers` or NaN, and each item's place among them."""

    places: np.ndarray
    texts: pd.Index
    numbers: np.ndarray


class ItemRules:
    def __init__(self, events: KnownEvents) -> None:
        self._events = events
        self._columns: dict[str, _Column] = {}

    def _column(self, name: str) -> _Column:
        if name not in self._columns:
            cells = check_columns(self._events.table, [name]).rows_of(self._events.item_ids).columns[name]
            places, texts = pd.factorize(cells)
            numbers = pd.to_numeric(texts, "coerce").astype(float)
            self._columns[name] = _Column(places, pd.Index(texts, dtype=object), numbers)
        return self._columns[name]

    def masks(self, where: str | Iterable[str]) -> list[Mask]:
        """All the conditions must hold, but of several `=` on one column any will do."""
        allowed: dict[object, np.ndarray] = {}
        for number, condition in enumerate([where] if isinstance(where, str) else as_list(where, "where")):
            name, sign, value = _parsed(condition)
            key = name if sign == "=" else number
            allowed[key] = allowed.get(key, False) | self._meets(name, sign, value)
        if not allowed:
            return []
        if not (kept := np.all(list(allowed.values()), axis=0)).any():
            logger.warning("no item meets the conditions, so the lists are empty")
        bits = np.packbits(~kept)
        return [lambda _: bits]

    def caps(self, most_per: Mapping[str, int]) -> list[Cap]:
        check_value("most_per", most_per, Mapping[str, Size])
        columns = [(self._column(name), most) for name, most in most_per.items()]
        return [Cap(np.where((own.texts == "")[own.places], NONE, own.places), most) for own, most in columns]

    def _meets(self, name: str, sign: str, value: str) -> np.ndarray:
        column = self._column(name)
        if sign in _ORDERS:
            if np.isnan(number := float(pd.to_numeric(value, "coerce"))) or np.isnan(column.numbers).all():
                raise HgrecError(
                    f"{sign} compares numbers, and {name!r} or {value!r} holds none; use = or !="
                )
            return _ORDERS[sign](column.numbers, number)[column.places]
        # A frame may have written 7 as 7.0, but "007" is a code of its own.
        same = column.texts.isin([value, value.removesuffix(".0"), f"{value}.0"])
        return (same == (sign == "="))[column.places]


def _parsed(condition: object) -> tuple[str, str, str]:
    match = (
        re.fullmatch(r"(.+?)(!=|<=|>=|==?|<|>)(.*)", condition, re.DOTALL)
        if isinstance(condition, str)
        else None
    )
    if match is None:
        raise HgrecError(f"a condition is text such as 'brand=Acme' or 'price<=20', not {condition!r}")
    return match[1].strip(), match[2].replace("==", "="), match[3].strip()


def parse_caps(texts: Iterable[str]) -> dict[str, int]:
    """From the form that a command line or an address has."""
    caps = {}
    for text in texts:
        if (match := re.fullmatch(r"(.+)=([0-9]{1,9})", text, re.DOTALL)) is None:
            raise HgrecError(f"a cap is a column and a number, such as category=2, not {text!r}")
        caps[match[1]] = int(match[2])
    return caps
