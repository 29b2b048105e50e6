"""Read a time column that holds dates as people write them."""

import duckdb
import numpy as np

from hgrec_jax.errors import HgrecError
from hgrec_jax.reading.text_table import TextTable

FORMAT_FLAG = "time_format= or --time-format"
YEAR_FIRST = r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)"
YEAR_LAST = r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})\b,?"
CLOCKS = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]
DATES = ["%Y-%m-%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"]
# DuckDB knows the other names of zones. Of these it picks one meaning, such as Bangladesh for BST.
AMBIGUOUS_ZONES = ("ACT", "ART", "AST", "BST", "CST", "ECT", "IST", "NST", "SST")
SUMMER_ZONES = {"CEST": 2, "EEST": 3, "EDT": -4, "CDT": -5, "MDT": -6, "PDT": -7}
_YEAR_100 = np.datetime64("0100-01-01", "us").astype(np.int64)


def from_format(events: TextTable, time_format: str) -> np.ndarray:
    text, formats = "time", [time_format]
    if "%Z" in time_format:
        text, formats = _with_offset(events, "time"), [time_format.replace("%Z", "%z"), time_format]
    try:
        times = events.column(f"epoch_us(try_strptime({text}, ?))", formats)
    except duckdb.Error as error:
        raise HgrecError(f"{time_format!r} is not a strptime format such as '%d/%m/%Y %H:%M'") from error
    if "%Y" in time_format and (early := np.ma.filled(times < _YEAR_100, False)).any():
        row = int(events.column("rowid")[early.argmax()])
        raise refusal(events, row, f"has a year of two digits; write %y for %Y in {FORMAT_FLAG}")
    return times


def from_dates(events: TextTable, day_first: bool | None = None) -> tuple[np.ndarray, bool | None]:
    """The times, and whether the day comes before the month. `day_first` holds where no row settles that."""
    # Plain ISO, the usual case, needs none of the rewriting below.
    plain = rf"regexp_full_match(time, '{YEAR_FIRST}[-+:.\d TZ]*( UTC)?')"
    times = events.column(f"CASE WHEN {plain} THEN epoch_us(TRY_CAST(time AS TIMESTAMPTZ)) END")
    if not np.ma.is_masked(times):
        return times, day_first
    # With a year of two digits, only the month can be told to come first: 25/04/19 may be in 2025.
    short_year = r"^(\d\d?)/(\d\d?)/(\d\d)\b"
    text = "trim(time)"
    day_second = events.first(rf"TRY_CAST(regexp_extract({text}, '{short_year}', 2) AS INT) > 12")
    if day_second is not None and events.first(f"regexp_matches({text}, '{YEAR_LAST}')") is None:
        text = rf"regexp_replace({text}, '^(\d\d?/\d\d?/)([0-6]\d)\b', '\120\2')"
        text = rf"regexp_replace({text}, '{short_year}', '\1/\2/19\3')"
    day_first = _day_comes_first(events, text, day_first)
    order = r"\3-\2-\1" if day_first else r"\3-\1-\2"
    text = f"regexp_replace({_with_offset(events, text)}, '{YEAR_LAST}', '{order}')"
    text = rf"regexp_replace({text}, '{YEAR_FIRST}', '\1-\2-\3')"
    text = rf"regexp_replace({text}, ' ([-+]\d\d:?\d\d)$', '\1')"
    iso = f"CASE WHEN regexp_matches({text}, '{YEAR_FIRST}') THEN TRY_CAST({text} AS TIMESTAMPTZ) END"
    # %Y also takes two digits, and would put 03-04-05 in the year 3.
    worded = rf"CASE WHEN regexp_matches({text}, '\d{{4}}') THEN try_strptime({text}, ?) END"
    formats = [date + clock for date in DATES for clock in CLOCKS]
    return events.column(f"coalesce(epoch_us({iso}), epoch_us({worded}))", formats), day_first


def _with_offset(events: TextTable, text: str) -> str:
    """SQL for the times with an offset in place of the name of a summer time."""
    zone = r"upper(regexp_extract(time, ':\d\d.* ([A-Za-z]{3,4})\b', 1))"
    for name, row in events.db.execute(f"SELECT {zone}, min(rowid) FROM events GROUP BY 1").fetchall():
        if name in SUMMER_ZONES:
            text = rf"regexp_replace({text}, '(?i) {name}\b', ' {SUMMER_ZONES[name]:+03}:00')"
        elif name in AMBIGUOUS_ZONES:
            fix = f"write offsets such as +01:00, or read it as UTC with a literal {name} in {FORMAT_FLAG}"
            raise refusal(events, row, f"has the zone {name}, which may mean several; {fix}")
    return text


def _day_comes_first(events: TextTable, text: str, otherwise: bool | None) -> bool | None:
    left, right = (f"TRY_CAST(regexp_extract({text}, '{YEAR_LAST}', {group}) AS INT)" for group in (1, 2))
    day_first, month_first = events.first(f"{left} > 12"), events.first(f"{right} > 12")
    if day_first is not None and month_first is not None:
        earlier, later = sorted((day_first, month_first))
        raise refusal(events, later, f"has day and month the other way round from {events.place_of(earlier)}")
    if day_first is not None or month_first is not None:
        return day_first is not None
    if otherwise is None and (row := events.first(f"{left} <> {right}")) is not None:
        fix = f"say which with {FORMAT_FLAG}, a strptime format such as '%d/%m/%Y' or '%m/%d/%Y %H:%M'"
        raise refusal(events, row, f"could be day-first or month-first; {fix}")
    return otherwise


def refusal(events: TextTable, row: int, problem: str) -> HgrecError:
    return HgrecError(f"{events.place_of(row)}: the time {events.cell('time', row)!r} {problem}")
