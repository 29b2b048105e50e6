"""Times and lengths of time: microseconds in a log, and dates or text where a caller gives them."""

import re
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd

from hgrec_jax.errors import HgrecError

SECOND = 1_000_000
HOUR = 3600 * SECOND
DAY = 24 * HOUR


def microseconds(dates: Any) -> np.ndarray:
    """ISO dates or datetimes as a log's times. Without an offset they are UTC."""
    try:
        stamps = pd.to_datetime(list(dates), utc=True, format="ISO8601")
    except (ValueError, TypeError):
        stamps = pd.DatetimeIndex([pd.NaT])
    if stamps.hasnans:
        raise HgrecError(
            f"cannot read {list(dates)[:3]} as times; use datetimes or ISO text such as 2024-03-31"
        )
    return stamps.as_unit("us").asi8


def iso(time: int) -> str:
    return pd.Timestamp(time, unit="us").isoformat() + "Z"


def is_duration(value: Any) -> bool:
    """Text needs a unit: pandas would read a bare number as nanoseconds."""
    if isinstance(value, str):
        return re.match(r"[\d.]+ ?[a-zA-Z]", value) is not None
    return isinstance(value, timedelta | np.timedelta64)


def duration(value: Any) -> int:
    """A length of time in microseconds."""
    try:
        if is_duration(value) and (length := pd.Timedelta(value)) > pd.Timedelta(0):
            return length // pd.Timedelta(1, "us")
    except (ValueError, OverflowError):
        pass
    raise HgrecError(f'{value!r} is not a positive length of time; use "30min", "7 days" or a timedelta')
