"""The id columns of a table: placeholders, rows with no user, and ids that an export has spoiled."""

import logging
import re
from collections.abc import Iterable

import numpy as np

from hgrec_jax.data.ids import GUEST
from hgrec_jax.errors import HgrecError
from hgrec_jax.reading.row_filter import RowFilter
from hgrec_jax.reading.text_table import TextTable

logger = logging.getLogger("hgrec_jax")

AS_WRITTEN_FLAG = "as_written=True or --as-written"
ID_ROLES = ("user", "item", "session", "basket")
# What programs write for a missing value, in their own letter case: Nan and Null are people's names.
PLACEHOLDERS = (
    *(
        "NULL",
        "null",
        "(null)",
        "<null>",
        "(none)",
        "(blank)",
        "\\N",
        "(not set)",
        "undefined",
        "nan",
        "NaN",
        "NaT",
        "<NA>",
    ),
    *("#N/A", "#REF!", "#VALUE!", "#NAME?"),
)
_NO_ID = (*PLACEHOLDERS, "None", "nil", "N/A", "n/a", "-", "?", ".")
TOTALS = r"(grand |sub ?)?totals?:?|sum|summe|gesamt"
_NOBODY = rf"-1|none|unknown|anonymous|guest|0{{8}}(-0+)+|{TOTALS}"
_SCIENTIFIC, _LONG_FLOAT = r"-?\d([.,]\d+)?[eE]\+\d+", r"-?\d{16,}\.0+"
_WORD = r"[\w.-]*\d[\w.-]*"
_LIST = rf"[\[{{].*[\]}}]|{_WORD}([ ,;|]+{_WORD}){{2,}}|[^ ,;|]+([,;|][^ ,;|]+){{2,}}"
_MOST_LISTS_BY_CHANCE = 0.25
_LEAST_GUEST_ROWS, _LEAST_OTHER_USERS, _TIMES_THE_NEXT_USER = 20, 10, 3


def names_nothing(id_: str, role: str) -> bool:
    """Whether `blank_placeholders` would take this user or item for a blank."""
    return id_ in _NO_ID or (role != "item" and (id_ == "NA" or bool(re.fullmatch(_NOBODY, id_, re.I))))


def blank_placeholders(events: TextTable) -> None:
    """NA may be an item, as in a list of regions, and nothing else."""
    for role in events.columns:
        cell, blanks = f'"{role}"', list(_NO_ID if role == "item" else (*_NO_ID, "NA"))
        events.db.execute(f"UPDATE events SET {cell} = NULL WHERE {cell} IN (SELECT unnest(?))", [blanks])
        if role in ("user", "session", "basket"):
            update = f"UPDATE events SET {cell} = NULL WHERE regexp_full_match({cell}, ?, 'i')"
            events.db.execute(update, [_NOBODY])
    if "user" in events.columns and _zero_is_for_guests(events):
        events.db.execute("""UPDATE events SET "user" = NULL WHERE "user" IN ('0', '0.0')""")


def _zero_is_for_guests(events: TextTable) -> bool:
    """Some shops give all guests the id 0. Elsewhere it is the first user's, who does not stand out so."""
    if (zeros := events.count(""""user" IN ('0', '0.0')""")) < _LEAST_GUEST_ROWS:
        return False
    others = (
        """SELECT count(*) FROM events WHERE "user" NOT IN ('0', '0.0') GROUP BY "user" ORDER BY 1 DESC"""
    )
    counts = [count for (count,) in events.db.execute(f"{others} LIMIT {_LEAST_OTHER_USERS}").fetchall()]
    return len(counts) == _LEAST_OTHER_USERS and zeros > _TIMES_THE_NEXT_USER * counts[0]


def drop_last_row_of_totals(row_filter: RowFilter) -> None:
    is_last = "rowid = (SELECT max(rowid) FROM events)"
    row_filter.drop("totals", f"{is_last} AND regexp_full_match(item, ?, 'i')", TOTALS)


def refuse_rounded_ids(table: TextTable, roles: Iterable[str]) -> None:
    """Several ids may have become one, so leaving those rows out would mend nothing."""
    for role in roles:
        is_rounded = f"""regexp_full_match("{role}", ?)
            OR regexp_full_match("{role}", ?) AND abs(TRY_CAST("{role}" AS DOUBLE)) >= 2 ** 53"""
        if (row := table.first(is_rounded, _SCIENTIFIC, _LONG_FLOAT)) is not None:
            raise HgrecError(
                f"{table.place_of(row)}: the id {table.cell(role, row)!r} in column {table.columns[role]!r} "
                "was rounded by a spreadsheet or a float, which merges ids; export the column as text"
            )


def refuse_lists_as_items(events: TextTable) -> None:
    ((lists, items, example),) = events.db.execute(
        """SELECT count(*) FILTER (is_list), count(*), min(item) FILTER (is_list)
        FROM (SELECT item, regexp_full_match(item, ?) AS is_list FROM (SELECT DISTINCT item FROM events))""",
        [_LIST],
    ).fetchall()
    if lists > _MOST_LISTS_BY_CHANCE * items:
        raise HgrecError(
            f"item ids such as {example[:60]!r} look like lists; give each event a row, "
            f"or read each as one id with {AS_WRITTEN_FLAG}"
        )


def join_spellings(events: TextTable, role: str) -> None:
    """Where some rows write their ids as 7 and others as 7.0, all become 7."""
    cell = f'"{role}"'
    is_float = rf"regexp_full_match({cell}, '-?\d+\.0')"
    if (
        events.first(is_float) is not None
        and events.first(rf"regexp_full_match({cell}, '-?\d+')") is not None
    ):
        events.db.execute(f"UPDATE events SET {cell} = {cell}[:-3] WHERE {is_float}")


def settle_owners(row_filter: RowFilter) -> str:
    """Give every row an owner, or leave it out. Returns the owners' role: user, session or basket."""
    events = row_filter.events
    roles = [role for role in ("user", "session", "basket") if role in events.columns]
    owner = next((role for role in roles if events.first(f'"{role}" IS NOT NULL') is not None), None)
    if owner is None:
        raise HgrecError(
            f"column {events.columns[roles[0]]!r} names no {roles[0]} in any row; "
            f"name the right one with {roles[0]}= or --{roles[0]}"
        )
    for role in roles[: roles.index(owner)]:
        logger.warning("no row has a %s, so each %s is an anonymous visitor", role, owner)
        del events.columns[role]
    if (row := events.first(f'"{owner}" IS NULL')) is None:
        return owner

    blanks, outcomes = events.count(f'"{owner}" IS NULL'), []
    for visit in roles[roles.index(owner) + 1 :]:
        if found := _own_by_visit(events, owner, visit):
            outcomes.append(f"{found:,} go by their {visit}")
    if left_out := row_filter.drop(f"no {owner}", f'"{owner}" IS NULL'):
        outcomes.append(f"{left_out:,} are left out")
    message = "%s rows have no %s, first at %s; %s"
    logger.warning(message, f"{blanks:,}", owner, events.place_of(row), " and ".join(outcomes))
    return owner


def _own_by_visit(events: TextTable, owner: str, visit: str) -> int:
    """A row with no owner takes that of its session or basket. One that has none is a guest's."""
    statement = f"""UPDATE events SET "{owner}" = visits.owner FROM (
            SELECT "{visit}" AS id, coalesce(min("{owner}"), ? || "{visit}") AS owner
            FROM events GROUP BY "{visit}" HAVING count(DISTINCT "{owner}") <= 1
        ) AS visits WHERE events."{owner}" IS NULL AND events."{visit}" = visits.id"""
    return events.db.execute(statement, [GUEST]).fetchall()[0][0]


def group_numbers(numbers: np.ndarray, stand_ins: np.ndarray | None) -> np.ndarray:
    """Session or basket numbers, where rows with none, marked by -1, are grouped by `stand_ins` or alone."""
    blank = numbers < 0
    own = np.arange(blank.sum()) if stand_ins is None else np.unique(stand_ins[blank], return_inverse=True)[1]
    numbers = numbers.astype(np.int32)
    numbers[blank] = numbers.max() + 1 + own
    return numbers
