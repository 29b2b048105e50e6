"""Turn the text of a time column into microseconds since 1970 in UTC."""

import duckdb
import numpy as np

from hgrec_jax.errors import HgrecError
from hgrec_jax.reading.row_filter import RowFilter
from hgrec_jax.reading.text_table import TextTable, as_number

FORMAT_FLAG = "time_format= or --time-format"
YEAR_FIRST = r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)"
YEAR_LAST = r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})\b,?"
CLOCKS = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]
DATES = ["%Y-%m-%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"]
NUMBER = as_number("time")
COMPACT_DATE = r"regexp_full_match(time, '(19|20)\d\d[01]\d[0-3]\d(\d{6})?')"
# Read as seconds, a larger number is after the year 5000. As milliseconds it is after 1973.
LARGEST_EPOCH_SECONDS = 1e11


def read_times(row_filter: RowFilter, time_format: str | None) -> np.ndarray:
    """One int64 for each row that is not broken. The commonest form of time decides how all are read."""
    events, problem = row_filter.events, f"cannot be read (give its format with {FORMAT_FLAG})"
    if time_format not in (None, "%s"):
        problem = f"does not fit the format {time_format!r}"
        try:
            times = events.column("epoch_us(try_strptime(time, ?))", time_format)
        except duckdb.Error as error:
            raise HgrecError(f"{time_format!r} is not a strptime format such as '%d/%m/%Y %H:%M'") from error
    elif time_format is None and not _mostly(events, f"{NUMBER} IS NOT NULL"):
        times = _from_dates(events)
    elif time_format is None and _mostly(events, COMPACT_DATE):
        dates = "try_strptime(time, ['%Y%m%d', '%Y%m%d%H%M%S'])"
        times = events.column(f"CASE WHEN {COMPACT_DATE} THEN epoch_us({dates}) END")
    # A spreadsheet counts days from 1900, which puts 1982 to 2064 in this range.
    elif time_format is None and events.first(f"{NUMBER} NOT BETWEEN 30000 AND 60000") is None:
        fix = f"save the column as dates, or give '%s' as {FORMAT_FLAG} if it is seconds"
        raise _refuse(events, events.first("true") or 0, f"looks like a spreadsheet's day number; {fix}")
    else:
        times, unit = _from_epoch(events)
        problem = f"is not in epoch {unit} as most are"
    unread = np.ma.getmaskarray(times)
    row_filter.broken_values("time", unread, problem)
    return np.asarray(times)[~unread].astype(np.int64)


def _mostly(events: TextTable, condition: str) -> bool:
    return 2 * events.count(condition) > events.count()


def _from_epoch(events: TextTable) -> tuple[np.ndarray, str]:
    """The times, masked where they are not in the usual unit, and that unit."""
    numbers = np.ma.masked_invalid(events.column(NUMBER))
    sizes = np.abs(numbers.filled(0))
    usual = np.median(sizes)
    unit = sum(usual >= LARGEST_EPOCH_SECONDS * 1000**step for step in range(3))
    seconds = sizes / 1000**unit
    # Beside recent times, one in the first weeks of 1970 was written in a coarser unit.
    coarser = (unit > 0) & (seconds > 1e5) & (seconds < 1e7)
    odd = numbers.mask | coarser | (seconds >= LARGEST_EPOCH_SECONDS)
    times = np.ma.masked_array(np.rint(numbers.filled(0) * (1e6 / 1000**unit)), odd)
    return times, ("seconds", "milliseconds", "microseconds", "nanoseconds")[unit]


def _from_dates(events: TextTable) -> np.ndarray:
    # Plain ISO, the usual case, needs none of the rewriting below.
    plain = rf"CASE WHEN regexp_matches(time, '{YEAR_FIRST}') THEN TRY_CAST(time AS TIMESTAMPTZ) END"
    times = events.column(f"epoch_us({plain})")
    if not np.ma.is_masked(times):
        return times
    order = r"\3-\2-\1" if _day_comes_first(events) else r"\3-\1-\2"
    text = f"regexp_replace(trim(time), '{YEAR_LAST}', '{order}')"
    text = rf"regexp_replace({text}, '{YEAR_FIRST}', '\1-\2-\3')"
    text = rf"regexp_replace({text}, ' ([-+]\d\d:?\d\d)$', '\1')"
    iso = f"CASE WHEN regexp_matches({text}, '{YEAR_FIRST}') THEN TRY_CAST({text} AS TIMESTAMPTZ) END"
    # %Y also takes two digits, and would put 03-04-05 in the year 3.
    worded = rf"CASE WHEN regexp_matches(time, '\d{{4}}') THEN try_strptime({text}, ?) END"
    formats = [date + clock for date in DATES for clock in CLOCKS]
    return events.column(f"coalesce(epoch_us({iso}), epoch_us({worded}))", formats)


def _day_comes_first(events: TextTable) -> bool:
    left, right = (f"TRY_CAST(regexp_extract(trim(time), '{YEAR_LAST}', {group}) AS INT)" for group in (1, 2))
    day_first, month_first = events.first(f"{left} > 12"), events.first(f"{right} > 12")
    if day_first is not None and month_first is not None:
        earlier, later = sorted((day_first, month_first))
        raise _refuse(events, later, f"has day and month the other way round from {events.place_of(earlier)}")
    if day_first is None and month_first is None and (row := events.first(f"{left} <> {right}")) is not None:
        fix = f"say which with {FORMAT_FLAG}, a strptime format such as '%d/%m/%Y' or '%m/%d/%Y %H:%M'"
        raise _refuse(events, row, f"could be day-first or month-first; {fix}")
    return day_first is not None


def _refuse(events: TextTable, row: int, problem: str) -> HgrecError:
    return HgrecError(f"{events.place_of(row)}: the time {events.cell('time', row)!r} {problem}")
