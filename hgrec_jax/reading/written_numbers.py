"""Numbers as people write them: 1,299.50 or 1.299,50 €, and yes or no."""

import re
import unicodedata
from typing import NamedTuple

import numpy as np

TRUTH = dict.fromkeys(("true", "yes", "t", "y", "wahr", "ja"), True)
TRUTH |= dict.fromkeys(("false", "no", "f", "n", "falsch", "nein"), False)

_CODES = "USD|EUR|GBP|CHF|JPY|CNY|CAD|AUD|NZD|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|HUF|TRY|RUB|KRW|ZAR"
_UNIT = re.compile(rf"[A-Z]{{0,2}}\$|[¢-¥\u20a0-\u20cf%円元]|{_CODES}|kr\.?|zł|Kč|Rs\.?|Fr\.")
_SPACED_THOUSANDS = re.compile(r"(?<=\d)[ '’](?=\d{3}(?!\d))")
# With a point for decimals. India puts its higher commas after two digits.
_NUMBER = re.compile(
    r"[-+]?(?:[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3}|\d+|(?=\.\d))(?:\.\d*)?(?:[eE][-+]\d+)?",
    re.ASCII,
)
_MARKS_SWAPPED = str.maketrans(".,", ",.")


class Readings(NamedTuple):
    """A text's value if a point marks its decimals and if a comma does, or NaN, and its currency or ""."""

    point: float
    comma: float
    unit: str


def readings(text: str) -> Readings:
    text = unicodedata.normalize("NFKC", text).replace("−", "-")
    unit = "".join(_UNIT.findall(text)).strip()
    text = re.sub(r"^-\s+", "-", _UNIT.sub("", text).strip())
    text = _SPACED_THOUSANDS.sub("", re.sub(r"[.,]-$", "", text))  # 12,- is a whole price
    text = re.sub(r"^\((.+)\)$|^(.+)-$", r"-\1\2", text)  # as accountants write a negative number
    return Readings(_value(text), _value(text.translate(_MARKS_SWAPPED)), unit)


def either_reading(text: str) -> float:
    """For a number whose sign or order matters, and not its exact size."""
    found = readings(text)
    return found.comma if np.isnan(found.point) else found.point


def _value(text: str) -> float:
    return float(text.replace(",", "")) if _NUMBER.fullmatch(text) else np.nan
