"""Turn the text of a time column into microseconds since 1970 in UTC."""

import logging
import re
import time
from typing import Any

import numpy as np

from hgrec_jax.data.timestamps import DAY, SECOND
from hgrec_jax.errors import HgrecError
from hgrec_jax.reading.row_filter import RowFilter
from hgrec_jax.reading.text_table import TextTable, as_number
from hgrec_jax.reading.written_dates import FORMAT_FLAG, from_dates, from_format, refusal

logger = logging.getLogger("hgrec_jax")

NUMBER = r"[-+]?\d*[.,]?\d+\.?([eE][-+]?\d+)?"
MIDNIGHT = r"[ T]00:00(:00(\.0+)?)?Z?$"
COMPACT_DATE = r"((19|20)\d\d[01]\d[0-3]\d([0-2]\d[0-5]\d(\d\d)?)?)(\.0)?"
COMPACT_FORMATS = ["%Y%m%d", "%Y%m%d%H%M", "%Y%m%d%H%M%S"]
# Other dates with no separators, by their number of digits. They get a question.
DOUBTFUL_DATES = {6: "%y%m%d %d%m%y %m%d%y %Y%m", 8: "%d%m%Y %m%d%Y", 10: "%Y%m%d%H %y%m%d%H%M"}
DOUBTFUL_DATES |= {12: "%y%m%d%H%M%S %d%m%Y%H%M %m%d%Y%H%M", 14: "%d%m%Y%H%M%S", 17: "%Y%m%d%H%M%S%g"}
# Read as seconds, a larger number is after the year 5000. As milliseconds it is after 1973.
LARGEST_EPOCH_SECONDS = 1e11
YEAR = 365 * DAY


def read_times(
    row_filter: RowFilter, time_format: str | None, day_first: bool | None
) -> tuple[np.ndarray, bool | None]:
    """One int64 for each row that is not broken, and `day_first` as `from_dates` settles it.

    The commonest form of time decides how all are read.
    """
    events, problem = row_filter.events, f"cannot be read (give its format with {FORMAT_FLAG})"
    sample = _sample(events, "time")
    if time_format not in (None, "%s"):
        times, problem = from_format(events, time_format), f"does not fit the format {time_format!r}"
    elif time_format is None and not _mostly(sample, NUMBER):
        times, day_first = from_dates(events, day_first)
    elif time_format is None and _mostly(sample, COMPACT_DATE):
        dates = "epoch_us(try_strptime(regexp_extract(time, ?, 1), ?))"
        times = events.column(dates, f"^{COMPACT_DATE}$", COMPACT_FORMATS)
    else:
        times, unit = _from_epoch(events)
        problem = f"is not in epoch {unit} as most are"
        if time_format is None and np.ma.count(times):
            _check_epoch(events, sample, times, unit)
    unread = np.ma.getmaskarray(times)
    row_filter.broken_values("time", unread, problem)
    return np.asarray(times)[~unread].astype(np.int64), day_first


def fits_format(events: TextTable, time_format: str) -> bool:
    """Whether any time has this format. A later file may hold real times where the log had text."""
    if time_format == "%s":
        return _mostly(_sample(events, "time"), NUMBER)
    return "clock" in events.columns or np.ma.count(from_format(events, time_format)) > 0


def join_date_and_clock(events: TextTable, time_format: str | None) -> None:
    """Make one time of the two columns. Where one of them holds whole times, it is the time by itself."""
    dates, clocks = _sample(events, "time"), _sample(events, "clock")
    if _mostly(clocks, r"\d{9,}.*|\d+[-/.]\d+[-/.].*"):
        events.db.execute("UPDATE events SET time = clock")
        events.columns["time"] = events.columns.pop("clock")
    elif not _mostly(clocks, r"\d\d?:\d\d.*"):
        names = f"{events.columns['time']!r} or {events.columns['clock']!r}"
        raise HgrecError(f"the time column could be {names}; choose with time= or --time")
    elif _mostly([re.sub(MIDNIGHT, "", text) for text in dates], r".*:.*") or "%M" not in (
        time_format or "%M"
    ):
        del events.columns["clock"]
    else:
        date = rf"regexp_replace(time, '{MIDNIGHT}', '')"
        date = date if time_format else rf"regexp_replace({date}, '^(\d{{4}})(\d\d)(\d\d)$', '\1-\2-\3')"
        events.db.execute(f"UPDATE events SET time = {date} || ' ' || clock")


def _sample(events: TextTable, role: str) -> list[str]:
    """Values from all over a column, to judge its form by."""
    rows = events.db.execute(f"SELECT {role} FROM events USING SAMPLE reservoir(1000 ROWS) REPEATABLE (0)")
    return [text.strip() for (text,) in rows.fetchall() if text is not None]


def _mostly(sample: list[str], pattern: str) -> bool:
    return 2 * sum(re.fullmatch(pattern, text) is not None for text in sample) > len(sample)


def _from_epoch(events: TextTable) -> tuple[Any, str]:
    """The times, masked where they are not in the usual unit, and that unit."""
    numbers = np.ma.masked_invalid(events.column(as_number("time")))
    sizes = np.abs(numbers.filled(0))
    usual = np.median(sizes)
    unit = sum(usual >= LARGEST_EPOCH_SECONDS * 1000**step for step in range(3))
    seconds = sizes / 1000**unit
    # Beside recent times, one in the first weeks of 1970 was written in a coarser unit.
    coarser = (unit > 0) & (seconds > 1e5) & (seconds < 1e7)
    odd = numbers.mask | coarser | (seconds >= LARGEST_EPOCH_SECONDS)
    times = np.ma.masked_array(np.rint(numbers.filled(0) * (1e6 / 1000**unit)), odd)
    return times, ("seconds", "milliseconds", "microseconds", "nanoseconds")[unit]


def _check_epoch(events: TextTable, sample: list[str], times: Any, unit: str) -> None:
    """A number is an epoch time only by a guess, which is safe where it lands between 1990 and next year."""
    row, fix = events.first("true") or 0, f"give '%s' as {FORMAT_FLAG} if it is epoch {unit}"
    if _mostly(sample, r"\d[.,]\d{1,5}E\+\d+"):
        raise refusal(events, row, "was rounded by a spreadsheet; export the column as text")
    usual = np.median(times.compressed()[:: 1 + times.count() // 1000])
    if 20 * YEAR < usual < time.time() * SECOND + YEAR and not any(re.match(r"0\d", text) for text in sample):
        return
    # A spreadsheet counts days from 1900, which puts 1982 to 2064 in this range.
    if times.min() >= 30_000 * SECOND and times.max() <= 60_000 * SECOND:
        raise refusal(
            events, row, f"looks like a spreadsheet's day number; save the column as dates, or {fix}"
        )
    digits = max(map(len, sample))
    digits += digits % 2 and digits not in DOUBTFUL_DATES  # a number has lost its leading zero
    for form in DOUBTFUL_DATES.get(digits, "").split():
        if events.first("try_strptime(lpad(time, ?, '0'), ?) IS NULL", digits, form) is None:
            raise refusal(events, row, f"could be a date such as {form}; give its format, or {fix}")
    logger.warning(
        "the times are read as epoch %s, which puts them around %s; their order is kept. If they are dates, "
        "give their format with %s",
        *(unit, np.datetime64(int(usual), "us").astype("datetime64[D]"), FORMAT_FLAG),
    )
