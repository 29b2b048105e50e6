"""The type of a column of an item table, from its text."""

import json
import re
from contextlib import suppress
from typing import Literal

import numpy as np
import pandas as pd

from hgrec_jax.data.item_table import BETWEEN_VALUES, ItemColumn
from hgrec_jax.errors import HgrecError
from hgrec_jax.reading.ids import PLACEHOLDERS
from hgrec_jax.reading.text_table import TextTable, connect
from hgrec_jax.reading.written_dates import from_dates
from hgrec_jax.reading.written_numbers import TRUTH, readings

Decimal = Literal[".", ","]

SEPARATORS = (",", ";")  # they part values only in a column that shows it
_NOT_GIVEN = ("", "NA", "N/A", "n/a", "None", "-", "?")  # among numbers, dates or truth values
_IN_BRACKETS = re.compile(r"\[.*\]|\{.*\}", re.DOTALL)
_ELEMENT = re.compile(r""""((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^,:\[\]{}\s][^,\[\]{}]*)""")
_LIKE_A_NUMBER = re.compile(r"\D{0,5}\d[\d\s.,'’]*([eE][-+]\d+)?\D{0,5}")
_LIKE_A_DATE = re.compile(r"(\d{1,4}[-/. ]\w{1,9}[-/. ]\d{1,4}|[A-Za-z]{3,9} \d\d?, \d{4})([T ,].{0,30})?")
_LIST_OF_NUMBERS = re.compile(r"\d+( *[|,;] *\d+)+")
_TRUTH_OR_DIGIT = TRUTH | {"1": True, "1.0": True, "0": False, "0.0": False}
_CODE = re.compile(r"0\d+|\d{16,}")  # a number would lose its zeros, or its last digits


def typed(name: str, cells: np.ndarray, decimal: Decimal | None = None) -> ItemColumn:
    """Any column but one of vectors. `decimal` holds for the numbers that fit two readings."""
    rows, texts = pd.factorize(cells)
    texts = np.array(["" if text.strip() in PLACEHOLDERS else text.strip() for text in texts], object)
    given = ~np.isin(texts, _NOT_GIVEN)
    weights = np.bincount(rows, minlength=len(texts)) * given
    column = (
        _as_truth(texts, given)
        or _as_dates(texts, weights)
        or _as_numbers(name, texts, weights, decimal)
        or _as_several(texts)
        or ItemColumn.of("text", texts)
    )
    return column.take(rows)


def number_text(number: float) -> str:
    return f"{number + 0.0:.15g}"


def date_text(moment: float) -> str:
    return str(np.datetime64(int(moment), "us").astype("datetime64[s]")).removesuffix("T00:00:00")


def is_code(text: str) -> bool:
    return _CODE.fullmatch(text) is not None


def _is_most(flags: np.ndarray, weights: np.ndarray) -> bool:
    return bool(weights[flags].sum() > weights.sum() / 2)


def _as_truth(texts: np.ndarray, given: np.ndarray) -> ItemColumn | None:
    words = {text.lower() for text in texts[given]}
    # One letter alone may as well be a size or a sex.
    if (
        words.isdisjoint(TRUTH)
        or not words <= _TRUTH_OR_DIGIT.keys()
        or (len(words) == 1 and len(min(words)) == 1)
    ):
        return None
    numbers = np.array([_TRUTH_OR_DIGIT.get(text.lower(), np.nan) for text in texts], float)
    plain = np.select([numbers == 1, numbers == 0], ["true", "false"], "").astype(object)
    return ItemColumn("truth", texts, plain, numbers)


def _as_dates(texts: np.ndarray, weights: np.ndarray) -> ItemColumn | None:
    """Dates such as 03/04/2026, which nothing settles, stay text. A rule that compares them says so."""
    if not _is_most(np.array([bool(_LIKE_A_DATE.fullmatch(text)) for text in texts]), weights):
        return None
    with connect() as db, suppress(HgrecError):
        db.from_df(pd.DataFrame({"time": texts})).create("events")
        table = TextTable(db=db, columns={}, header=None, width=1, place_of=str, first_cells=[])
        numbers = np.ma.filled(from_dates(table)[0].astype(float), np.nan)
        if _is_most(is_date := ~np.isnan(numbers), weights):
            plain = np.where(weights > 0, texts, "")
            plain[is_date] = [*map(date_text, numbers[is_date])]
            return ItemColumn("dates", texts, plain, numbers)
    return None


def _as_numbers(
    name: str, texts: np.ndarray, weights: np.ndarray, decimal: Decimal | None
) -> ItemColumn | None:
    candidates = np.array([bool(_LIKE_A_NUMBER.fullmatch(text)) for text in texts])
    if not _is_most(candidates, weights):
        return None
    found = [
        readings(text if is_candidate else "") for text, is_candidate in zip(texts, candidates, strict=True)
    ]
    point, comma = np.array([(own.point, own.comma) for own in found]).T
    is_number = ~np.isnan(point) | ~np.isnan(comma)
    units = {own.unit for own, counts in zip(found, is_number, strict=True) if counts} - {""}
    if not _is_most(is_number, weights) or len(units) > 1:  # dollars cannot be compared with euros
        return None

    if any(map(_LIST_OF_NUMBERS.fullmatch, texts[~is_number])):
        return _split(texts, [re.split("[|,;]", text) for text in texts])

    has_points, has_commas = (is_number & np.isnan(comma)).any(), (is_number & np.isnan(point)).any()
    if has_points != has_commas:
        shown: Decimal = "." if has_points else ","
        decimal = shown if decimal in (None, shown) else None  # cells that contradict it leave the doubt
    if (doubtful := np.abs(point - comma) > 0).any() and decimal is None:
        at = doubtful.argmax()
        raise HgrecError(
            f"in column {name!r}, {texts[at]!r} may be {point[at]:g} or {comma[at]:g}; say which mark comes "
            "before the decimals with --items-decimal . or --items-decimal , (decimal=), "
            "and write all cells so"
        )
    first, second = (comma, point) if decimal == "," else (point, comma)
    numbers = np.asarray(np.where(np.isnan(first), second, first))
    plain = np.where(weights > 0, texts, "")
    spelled_anew = is_number & ~np.array([*map(is_code, texts)])
    plain[spelled_anew] = [*map(number_text, numbers[spelled_anew])]
    return ItemColumn("numbers", texts, plain, numbers)


def _as_several(texts: np.ndarray) -> ItemColumn | None:
    filled = texts[texts != ""]
    lists = [text for text in filled if _IN_BRACKETS.fullmatch(text)]
    # A title may be in brackets, but hardly in quotes too.
    if 2 * len(lists) > len(filled) or any(text[1] in "'\"" for text in lists):
        values = [_elements(text) if _IN_BRACKETS.fullmatch(text) else [text] for text in texts]
    elif (separator := _separator(filled)) is not None:
        values = [text.split(separator) for text in texts]
    else:
        return None
    return _split(texts, values)


def _split(texts: np.ndarray, values: list[list[str]]) -> ItemColumn:
    plain = [BETWEEN_VALUES.join(filter(None, map(str.strip, own))) for own in values]
    return ItemColumn.of("several", texts, np.array(plain, object))


def _elements(text: str) -> list[str]:
    """Of a list as JSON, Python, NumPy or PostgreSQL writes it."""
    elements = []
    for in_double_quotes, in_single_quotes, bare in _ELEMENT.findall(text):
        element = in_single_quotes.replace("\\'", "'") or bare.strip()
        with suppress(ValueError):
            element = element or json.loads(f'"{in_double_quotes}"')
        if bare.strip() not in ("null", "None", "NULL", "nan"):
            elements.append(element or in_double_quotes)
    return elements


def _separator(texts: np.ndarray) -> str | None:
    """In "Acme, Inc." a comma parts nothing. Where it does, a part also stands alone or in another place."""
    if any(BETWEEN_VALUES in text for text in texts):
        return BETWEEN_VALUES
    for separator in SEPARATORS:
        cells = [[part.strip() for part in text.split(separator)] for text in texts]
        later = {part for parts in cells for part in parts[1:]}
        first = {parts[0] for parts in cells if len(parts) > 1}
        alone = {parts[0] for parts in cells if len(parts) == 1}
        if later & (first | alone) or first & alone:
            return separator
    return None
