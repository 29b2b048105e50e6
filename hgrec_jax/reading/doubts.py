"""Warnings about a log that was read, where the file may not mean what it was taken to mean."""

import logging
import re

import numpy as np
import pandas as pd

from hgrec_jax.data.ids import NONE, find_ids
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.timestamps import DAY
from hgrec_jax.reading.text_table import TextTable

logger = logging.getLogger("hgrec_jax")

_PLACEHOLDERS = (
    r"null|none|nil|na|n/a|#n/a|nan|<na>|\\n|undefined|unknown|anonymous|guest|\(not set\)|[-?.]|-1|#\w+[!?]"
    r"|(grand |sub)?totals?:?|sum|summe|gesamt"
)
_WORD = r"[\w.-]*\d[\w.-]*"
_LIST = rf"[\[{{].*[\]}}]|{_WORD}([ ,;|]+{_WORD})+|[^ ,;|]+([,;|][^ ,;|]+){{2,}}"
# Each pattern, the share of the ids that may fit it by chance, and the doubt that it raises.
_ODD_IDS = [
    (_PLACEHOLDERS, 0, "look like placeholders or a row of totals; remove their rows, or they count as real"),
    (r"\d([.,]\d+)?e\+\d+", 0, "look rounded by a spreadsheet, which merges ids; export the column as text"),
    (_LIST, 0.25, "look like lists, and each is read as one id; give each event a row"),
]
_DATE = (
    r"\d{4}[-/.]\d\d?[-/.]\d|\d\d?[-/.]\d\d?[-/.]\d\d|\d\d?[- ][A-Za-z]{3,}[- ]\d\d"
    r"|[A-Za-z ]{3,} \d\d?,? \d\d[\d:]|(20\d\d[01]\d[0-3]\d(\d{4}|\d{6})?|([6-9]|1\d)\d{8}(\d{3})*)(\.\d*)?$"
)


def warn_about_ids(log: Interactions) -> None:
    warn_about_odd_ids("session" if log.anonymous else "user", log.user_ids)
    warn_about_odd_ids("item", log.item_ids)


def warn_about_odd_ids(role: str, ids: np.ndarray) -> None:
    texts = pd.Series(ids, dtype="string[pyarrow]")
    for pattern, share, doubt in _ODD_IDS:
        if len(odd := texts[texts.str.fullmatch(f"(?:{pattern})", case=False)]) > share * len(ids):
            logger.warning("%s %s ids, such as %r, %s", f"{len(odd):,}", role, odd.iloc[0], doubt)
    stems = texts[texts.str.endswith(".0")].str[:-2].to_numpy(object)
    if len(both := stems[find_ids(ids, stems) != NONE]):
        message = "%s %s ids have two spellings, as %r and %r, which count apart; export them in one way"
        logger.warning(message, f"{len(both):,}", role, both[0], both[0] + ".0")


def warn_about_unused_times(events: TextTable, log: Interactions) -> None:
    """A date where the log has no times, or a time of day where it has only dates."""
    if log.times is not None and (log.times[:1000] % DAY).any():
        return
    for at, value in enumerate(events.first_row[: events.width]):
        name = at if events.header is None else events.header[at]
        if name in events.columns.values() or re.search(r"(?i)(id|no|number|code)$", str(name)):
            continue
        if log.times is not None and re.match(r"\d\d?:\d\d", str(value)):
            logger.warning(
                "column %r looks like times of day and is not used; name it with clock= or --clock", name
            )
        elif log.times is None and re.match(_DATE, str(value)):
            logger.warning("column %r looks like times and is not used; name it with time= or --time", name)


def warn_about_far_times(events: TextTable, times: np.ndarray) -> None:
    """Times beyond a gap that is longer than three years, and than the run of times around the median."""
    months = np.sort(pd.unique(times // (30 * DAY)))
    runs = np.split(months, np.flatnonzero(np.diff(months) > 36) + 1)
    if len(runs) == 1:
        return
    middle = np.quantile(times, 0.5, method="higher") // (30 * DAY)
    bulk = next(run for run in runs if run[-1] >= middle)
    far = np.abs(times // (30 * DAY) - (bulk[0] + bulk[-1]) / 2) > 1.5 * np.ptp(bulk) + 1
    if far.any():
        row = int(events.column("rowid")[far.argmax()])
        message = "%s times are years away from the rest, first at %s: %r is read as %s; mend or remove them"
        read_as = np.datetime64(int(times[far.argmax()]), "us").astype("datetime64[D]")
        logger.warning(message, f"{far.sum():,}", events.place_of(row), events.cell("time", row), read_as)


def warn_about_a_cut_time(events: TextTable) -> None:
    """A last row that was cut short can still hold a valid time, such as 2024-03-2."""
    rows = events.db.execute("SELECT rowid, time FROM events ORDER BY rowid DESC LIMIT 50").fetchall()
    (row, last), lengths = rows[0], {len(text) for _, text in rows[1:]}
    if len(rows) > 3 and len(lengths) == 1 and 4 < len(last) < min(lengths):
        message = "%s: the last time, %r, is shorter than those above it; the file may be cut off"
        logger.warning(message, events.place_of(row), last)
