"""Times that a log should not be trusted with, and columns that it may have needed."""

import logging
import re
from collections.abc import Iterator, Sequence

import numpy as np

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.strays import are_stray
from hgrec_jax.data.timestamps import DAY, SECOND, iso
from hgrec_jax.reading.columns import Column
from hgrec_jax.reading.ids import AS_WRITTEN_FLAG
from hgrec_jax.reading.row_filter import RowFilter
from hgrec_jax.reading.text_table import TextTable
from hgrec_jax.reading.written_numbers import either_reading

logger = logging.getLogger("hgrec_jax")

_DATE = (
    r"\d{4}[-/.]\d\d?[-/.]\d|\d\d?[-/.]\d\d?[-/.]\d\d|\d\d?[- ][A-Za-z]{3,}[- ]\d\d"
    r"|[A-Za-z ]{3,} \d\d?,? \d\d[\d:]|(20\d\d[01]\d[0-3]\d(\d{4}|\d{6})?|([6-9]|1\d)\d{8}(\d{3})*)(\.\d*)?$"
)
_ROWS_ABOVE = 50
_LEAST_RATINGS, _LEAST_MEAN_RATING = 50, 3.3
_YEAR = 365 * DAY


def without_strays(row_filter: RowFilter, times: np.ndarray) -> np.ndarray:
    """A stray time that may be true moves next to the others. One that is years off is broken."""
    stray = are_stray(times)
    if not stray.any():
        return times
    first, last = times[~stray].min(), times[~stray].max()
    nearest = times.clip(first, last)
    is_broken = np.abs(times - nearest) > _YEAR
    far = f"far from the others, which run from {iso(first)[:10]} to {iso(last)[:10]}"
    row_filter.broken_values("time", is_broken, f"is {far} ({AS_WRITTEN_FLAG} keeps it)")
    if moved := (stray & ~is_broken).sum():
        message = "%s times are %s, and are moved next to them; %s keeps them"
        logger.warning(message, f"{moved:,}", far, AS_WRITTEN_FLAG)
    # A second apart, so that they keep their order.
    for is_beyond, sign in ((times > last, 1), (times < first, -1)):
        places = np.unique(sign * times[is_beyond], return_inverse=True)[1]
        nearest[is_beyond] += sign * SECOND * (1 + places)
    return nearest[~is_broken]


def break_a_cut_last_row(row_filter: RowFilter) -> None:
    """A last row that was cut short can still hold a valid time, such as 2024-03-2."""
    statement = "SELECT rowid, time FROM events ORDER BY rowid DESC LIMIT ?"
    rows = row_filter.events.db.execute(statement, [1 + _ROWS_ABOVE]).fetchall()
    (row, last), *above = [(row, re.sub(r"\d", "0", text)) for row, text in rows]
    usual, *others = {shape for _, shape in above} or {""}
    # A time may well lack its decimals or its seconds, but not half of a number.
    if len(above) > 2 and not others and len(last) > 4 and usual.startswith(f"{last}0"):
        row_filter.broken("rowid = ?", "ends in a time that is cut short, so the file may be cut off", row)


def warn_about_unused_times(events: TextTable, log: Interactions) -> None:
    """A date where the log has no times, or a time of day where it has only dates."""
    if log.times is not None and (log.times[:1000] % DAY).any():
        return
    for name, (value, *_) in _unused_columns(events):
        if log.times is not None and re.match(r"\d\d?:\d\d", value):
            logger.warning(
                "column %r looks like times of day and is not used; name it with clock= or --clock", name
            )
        elif log.times is None and re.match(_DATE, value):
            logger.warning("column %r looks like times and is not used; name it with time= or --time", name)


def column_like_ratings(events: TextTable) -> Column | None:
    """One that is not used and holds one to five stars, mostly many. Counts and codes lean the other way."""
    if "rating" in events.columns:
        return None
    for name, cells in _unused_columns(events):
        stars = np.array([*map(either_reading, cells)])
        are_stars = len(stars) >= _LEAST_RATINGS and np.isin(stars, np.arange(1, 11) / 2).all()
        if are_stars and stars.min() < 3 and stars.max() == 5 and stars.mean() > _LEAST_MEAN_RATING:
            return name
    return None


def _unused_columns(events: TextTable) -> Iterator[tuple[Column, Sequence[str]]]:
    for at, cells in enumerate(events.first_cells[: events.width]):
        name = at if events.header is None else events.header[at]
        if (
            cells
            and name not in events.columns.values()
            and not re.search(r"(?i)(id|no|number|code)$", str(name))
        ):
            yield name, cells
