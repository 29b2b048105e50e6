"""Turn the text of a time column into microseconds since 1970 in UTC."""

import logging
import re
import time
from typing import Any

import duckdb
import numpy as np

from hgrec_jax.data.timestamps import DAY, SECOND
from hgrec_jax.errors import HgrecError
from hgrec_jax.reading.row_filter import RowFilter
from hgrec_jax.reading.text_table import TextTable, as_number

logger = logging.getLogger("hgrec_jax")

FORMAT_FLAG = "time_format= or --time-format"
YEAR_FIRST = r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)"
YEAR_LAST = r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})\b,?"
CLOCKS = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]
DATES = ["%Y-%m-%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"]
# Dates with no separators: those that are read as such, and by their length those that get a question.
COMPACT_DATES = ["%Y%m%d", "%Y%m%d%H%M", "%Y%m%d%H%M%S"]
DOUBTFUL_DATES = {6: "%y%m%d %d%m%y %m%d%y %Y%m", 8: "%d%m%Y %m%d%Y", 10: "%Y%m%d%H %y%m%d%H%M"}
DOUBTFUL_DATES |= {12: "%y%m%d%H%M%S %d%m%Y%H%M %m%d%Y%H%M", 14: "%d%m%Y%H%M%S", 17: "%Y%m%d%H%M%S%g"}
# Other short names of zones mean several, as BST is British or Bangladeshi.
ZONES = {"Z": 0, "UTC": 0, "GMT": 0, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9, "EDT": -4, "EST": -5}
ZONES |= {"CDT": -5, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8}
ZONE = r" ([A-Za-z]{3,5}|Z)( \d{4})?$"
# Read as seconds, a larger number is after the year 5000. As milliseconds it is after 1973.
LARGEST_EPOCH_SECONDS = 1e11
YEAR = 365 * DAY
_SAMPLE = 1000


def read_times(row_filter: RowFilter, time_format: str | None) -> np.ndarray:
    """One int64 for each row that is not broken. The commonest form of time decides how all are read."""
    events, problem = row_filter.events, f"cannot be read (give its format with {FORMAT_FLAG})"
    if "clock" in events.columns:
        _add_clock(events)
    # The form is judged on rows from all over the table.
    spread = f"SELECT time FROM events USING SAMPLE reservoir({_SAMPLE} ROWS) REPEATABLE (0)"
    sample = [text for (text,) in events.db.execute(spread).fetchall()]
    if time_format not in (None, "%s"):
        times, problem = _from_format(events, time_format), f"does not fit the format {time_format!r}"
    elif time_format is None and not _mostly(sample, r"[-+]?[\d.,]+([eE]\+?\d+)?", unless=r".*\..*\..*"):
        times = _from_dates(events)
    elif time_format is None and _mostly(
        sample, compact := r"(19|20)\d\d[01]\d[0-3]\d([0-2]\d[0-5]\d(\d\d)?)?"
    ):
        dates = "CASE WHEN regexp_full_match(time, ?) THEN epoch_us(try_strptime(time, ?)) END"
        times = events.column(dates, compact, COMPACT_DATES)
    else:
        times, unit = _from_epoch(events)
        problem = f"is not in epoch {unit} as most are"
        if time_format is None:
            _check_epoch(events, sample, times, unit)
    unread = np.ma.getmaskarray(times)
    row_filter.broken_values("time", unread, problem)
    return np.asarray(times)[~unread].astype(np.int64)


def _mostly(sample: list[str], pattern: str, unless: str = "") -> bool:
    return 2 * sum(
        bool(re.fullmatch(pattern, text.strip()) and not re.fullmatch(unless, text)) for text in sample
    ) > len(sample)


def _add_clock(events: TextTable) -> None:
    """Join a date and a time of day. A second column that holds whole times is the time by itself."""
    if 2 * events.count(r"regexp_matches(clock, '^\d\d?:\d\d')") > events.count():
        events.db.execute(
            "UPDATE events SET time = regexp_replace(time, '[ T]00:00:00$', '') || ' ' || clock"
        )
    elif events.first("length(clock) >= 8") is not None:
        events.db.execute("UPDATE events SET time = clock")
        events.columns["time"] = events.columns.pop("clock")
    else:
        names = f"{events.columns['time']!r} or {events.columns['clock']!r}"
        raise HgrecError(f"the time column could be {names}; choose with time= or --time")


def _from_format(events: TextTable, time_format: str) -> np.ndarray:
    text, formats = "time", [time_format]
    if "%Z" in time_format:
        text, formats = _with_offset(events, "time"), [time_format.replace("%Z", "%z"), time_format]
    try:
        times = events.column(f"epoch_us(try_strptime({text}, ?))", formats)
    except duckdb.Error as error:
        raise HgrecError(f"{time_format!r} is not a strptime format such as '%d/%m/%Y %H:%M'") from error
    if "%Y" in time_format and (early := np.ma.filled(times < -1871 * YEAR, False)).any():
        row = int(events.column("rowid")[early.argmax()])
        raise _refuse(events, row, f"has a year of two digits; write %y for %Y in {FORMAT_FLAG}")
    return times


def _from_epoch(events: TextTable) -> tuple[np.ndarray, str]:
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
        raise _refuse(events, row, "was rounded by a spreadsheet; export the column as text")
    if (
        times.mask.all()
        or 20 * YEAR
        < (usual := np.ma.median(times[:: 1 + len(times) // _SAMPLE]))
        < time.time() * SECOND + YEAR
    ):
        return
    # A spreadsheet counts days from 1900, which puts 1982 to 2064 in this range.
    if times.min() >= 30_000 * SECOND and times.max() <= 60_000 * SECOND:
        raise _refuse(
            events, row, f"looks like a spreadsheet's day number; save the column as dates, or {fix}"
        )
    digits = max(map(len, sample))
    digits += digits % 2 and digits not in DOUBTFUL_DATES  # a number has lost its leading zero
    for form in DOUBTFUL_DATES.get(digits, "").split():
        if events.first("try_strptime(lpad(time, ?, '0'), ?) IS NULL", digits, form) is None:
            raise _refuse(events, row, f"could be a date such as {form}; give its format, or {fix}")
    logger.warning(
        "the times are read as epoch %s, which puts them around %s; their order is kept. If they are dates, "
        "give their format with %s",
        *(unit, np.datetime64(int(usual), "us").astype("datetime64[D]"), FORMAT_FLAG),
    )


def _from_dates(events: TextTable) -> np.ndarray:
    # Plain ISO, the usual case, needs none of the rewriting below.
    plain = rf"regexp_full_match(time, '{YEAR_FIRST}[-+:.\d TZ]*( UTC)?')"
    times = events.column(f"CASE WHEN {plain} THEN epoch_us(TRY_CAST(time AS TIMESTAMPTZ)) END")
    if not np.ma.is_masked(times):
        return times
    # With a year of two digits, only the month can be told to come first: 25/04/19 may be in 2025.
    short_year = r"^(\d\d?)/(\d\d?)/(\d\d)\b"
    text = "trim(time)"
    if events.first(rf"TRY_CAST(regexp_extract({text}, '{short_year}', 2) AS INT) > 12") is not None:
        text = rf"regexp_replace({text}, '^(\d\d?/\d\d?/)([0-6]\d)\b', '\120\2')"
        text = rf"regexp_replace({text}, '{short_year}', '\1/\2/19\3')"
    order = r"\3-\2-\1" if _day_comes_first(events, text) else r"\3-\1-\2"
    text = f"regexp_replace({_with_offset(events, text)}, '{YEAR_LAST}', '{order}')"
    text = rf"regexp_replace({text}, '{YEAR_FIRST}', '\1-\2-\3')"
    text = rf"regexp_replace({text}, ' ([-+]\d\d:?\d\d)$', '\1')"
    iso = f"CASE WHEN regexp_matches({text}, '{YEAR_FIRST}') THEN TRY_CAST({text} AS TIMESTAMPTZ) END"
    # %Y also takes two digits, and would put 03-04-05 in the year 3.
    worded = rf"CASE WHEN regexp_matches({text}, '\d{{4}}') THEN try_strptime({text}, ?) END"
    formats = [date + clock for date in DATES for clock in CLOCKS]
    return events.column(f"coalesce(epoch_us({iso}), epoch_us({worded}))", formats)


def _with_offset(events: TextTable, text: str) -> str:
    """SQL for the times with an offset in place of the short name of a zone."""
    zone = rf"upper(regexp_extract(trim(time), ':\d\d(?:\.\d+)?(?: ?[AP]M)?{ZONE}', 1))"
    for name, row in events.db.execute(f"SELECT {zone}, min(rowid) FROM events GROUP BY 1").fetchall():
        if name in ZONES:
            text = rf"regexp_replace({text}, '(?i) {name}\b', ' {ZONES[name]:+03}:00')"
        elif name:
            fix = f"write offsets such as +01:00, or read it as UTC with a literal {name} in {FORMAT_FLAG}"
            raise _refuse(events, row, f"has the zone {name}, which may mean several; {fix}")
    return text


def _day_comes_first(events: TextTable, text: str) -> bool:
    left, right = (f"TRY_CAST(regexp_extract({text}, '{YEAR_LAST}', {group}) AS INT)" for group in (1, 2))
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
