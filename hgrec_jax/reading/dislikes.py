"""Which rows are dislikes, by their event type, status, quantity and rating."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from hgrec_jax.data.dislikes import EVERY_UNIT, KEEP_FLAG
from hgrec_jax.errors import HgrecError
from hgrec_jax.reading.columns import plain_name
from hgrec_jax.reading.options import LogOptions
from hgrec_jax.reading.text_table import TextTable
from hgrec_jax.reading.written_numbers import TRUTH, either_reading

# The words that may stand around the telling one, as in remove_from_cart or OrderRefunded.
_AROUND = (
    "(?:is|was|from|of|shopping|cart|basket|bag|wish|watch|play|list|library|favou?rites?|like|item|product|"
    "order|purchase|sales?|line|video|track|song|post|article|full|issued|requested|created|completed|event)*"
)
_OPINION = "dislike[ds]?|downvoted?|voted?down|thumbs?down|notinterested|hated?|hid(?:e|den)|block(?:ed)?"
_RETURN = (
    "refund(?:s|ed)?|return(?:s|ed)?|chargeback|cancel(?:s|l?ed|l?ation)?|void(?:ed)?|revers(?:al|ed)|"
    "credit(?:note|memo)|retoure|storno|storniert"
)
_REMOVAL = (
    "remov(?:e|ed|al)|delet(?:e|ed|ion)|uncart|"
    "un(?:like|favou?rite|fav|save|follow|subscribe|bookmark|star)(?:r?e?d)?"
)
_VOID = r"\b(refunded|returned|cancell?ed|voided|reversed|chargeback|failed|declined|storniert)\b"
_PURCHASE = "purchase|buy|bought|order|transaction|sale|sold|paid|invoice|checkout|kauf"
# These may or may not mean that the user turned the item down.
_DOUBTFUL = (
    f"{_OPINION}|{_RETURN}|{_REMOVAL}|skip|reject|declin|dismiss|ignore|abandon|fail|negative|complain|"
    "impression|swiped?left|^(?:down|no|nope|bad|pass|report(?:ed)?)$"
)
_MOST_EVENT_TYPES = 50  # a column with more says what kind of item it is
_LIKE_WORDS = "liked?|love[ds]?|upvoted?|thumbs?up|up|positive|good"


class Dislikes(NamedTuple):
    """For each row, as `without_dislikes` takes them. `causes` says for people what the dislikes are."""

    is_dislike: np.ndarray
    units: np.ndarray
    causes: list[str]


def _is(pattern: str, text: str) -> bool:
    return re.fullmatch(f"{_AROUND}(?:{pattern}){_AROUND}", plain_name(text)) is not None


def _is_dislike(kind: str) -> bool:
    return _is(f"{_OPINION}|{_RETURN}|{_REMOVAL}", kind)


def _is_purchase(kind: str) -> bool:
    return bool(re.search(_PURCHASE, plain_name(kind))) and not re.search(_DOUBTFUL, plain_name(kind))


def dislike_types(events: TextTable, options: LogOptions, earlier_types: Iterable[str]) -> list[str]:
    """The values of the event column that are dislikes. What the caller says of a type always holds."""
    if "event" not in events.columns or options.keep_dislikes:
        return []
    kinds = [kind for kind in events.distinct("event") if kind is not None]
    if options.dislike_events is not None:
        named = {kind.lower() for kind in options.dislike_events}
        return [kind for kind in kinds if kind.lower() in named]
    weighted = [kind for kind, weight in (options.event_weights or {}).items() if weight]
    likes = {kind.lower() for kind in (*(options.keep_events or ()), *weighted)}
    found = [kind for kind in kinds if kind.lower() not in likes and _is_dislike(kind)]
    if likes or len(kinds) > _MOST_EVENT_TYPES:
        return found

    # A library's returns say nothing against its books.
    sells = any(map(_is_purchase, (*kinds, *earlier_types)))
    for kind in kinds:
        is_clear = kind in found and (sells or not _is("return(?:s|ed)?", kind))
        if not is_clear and re.search(_DOUBTFUL, plain_name(kind)):
            raise HgrecError(
                f"the event type {kind!r} in column {events.columns['event']!r} may or may not be a dislike; "
                "name all types that are with --dislike-events (dislike_events=), or those that are likes "
                f"with --keep-events (keep_events=), or count all rows with {KEEP_FLAG}"
            )
    return found


def find_dislikes(events: TextTable, types: list[str]) -> Dislikes:
    """Of the rows that `events` has now. `types` are those of `dislike_types`."""
    counted_by: list[str] = [role for role in ("weight", "quantity") if role in events.columns]
    amounts = {role: _by_value(events, role, either_reading) for role in counted_by}
    units = np.abs(amounts[counted_by[-1]]) if counted_by else np.ones(events.count())
    units = np.where(units > 0, units, 1)  # a blank too
    is_dislike, causes = np.zeros(len(units), bool), []

    def note(rows: np.ndarray, cause: str) -> None:
        if count := int((rows & ~is_dislike).sum()):
            causes.append(f"{count:,} {cause}")
        is_dislike[rows] = True

    if "event" in events.columns and (types or amounts):
        is_typed = _by_value(events, "event", types.__contains__) == 1
        units = _units_by_type(events, is_typed, units)
        note(is_typed, f"of the type {' or '.join(map(repr, types))}")
    for role, amount in amounts.items():
        note(amount < 0, f"with a negative {events.columns[role]!r}")
    for role, says_void in (("status", _is_void), ("returned", _is_yes)):
        if role in events.columns:
            is_void = (_by_value(events, role, says_void) == 1) & ~is_dislike
            units = np.where(is_void, 0, units)  # the row is the purchase itself, and takes back no other
            note(is_void, f"that {events.columns[role]!r} marks as taken back")
    return Dislikes(is_dislike, units, causes)


def _units_by_type(events: TextTable, is_dislike: np.ndarray, units: np.ndarray) -> np.ndarray:
    """A return takes back what it counts, a removal from a cart no purchase, and any other dislike all."""
    is_purchase = ~is_dislike & (_by_value(events, "event", _is_purchase) == 1)
    if not is_purchase.any():
        return np.where(is_dislike, EVERY_UNIT, units)
    is_return = is_dislike & (_by_value(events, "event", partial(_is, _RETURN)) == 1)
    is_removal = _by_value(events, "event", partial(_is, _REMOVAL)) == 1
    return np.select([is_purchase | is_return, is_dislike & ~is_removal], [units, EVERY_UNIT], 0)


def _is_void(status: str) -> bool:
    """As "wc-refunded" and "Cancelled by customer" are, and "partially_refunded" is not."""
    words = re.sub("([a-z])([A-Z])", r"\1 \2", status).lower().replace("_", " ")
    is_limited = re.search(r"\b(part\w*|not?|non)\b", words) is not None
    return not is_limited and (_is(_RETURN, status) or re.search(_VOID, words) is not None)


def _is_yes(cell: str) -> bool:
    is_a_date = re.match(r"(?!0001|1900|1970|9999)\d{1,4}[-/.]\d\d?[-/.]\d", cell) is not None
    return TRUTH.get(cell.lower(), False) or cell in ("1", "1.0") or is_a_date or _is_void(cell)


def spread_statuses(events: TextTable) -> None:
    """An export of orders may give an order's status on its first line alone."""
    keys = ["basket"] if "basket" in events.columns else ["time"]
    keys += [role for role in ("user", "session") if role in events.columns]
    if keys[0] not in events.columns or "status" not in events.columns:
        return
    order = ", ".join(f'"{key}"' for key in keys)
    is_its_line = " AND ".join(f'events."{key}" = orders."{key}"' for key in keys)
    events.db.execute(
        f"""UPDATE events SET status = orders.status
        FROM (
            SELECT {order}, min(status) AS status FROM events GROUP BY ALL HAVING count(status) = 1
        ) AS orders
        WHERE events.status IS NULL AND {is_its_line}"""
    )


def read_ratings(events: TextTable) -> np.ndarray:
    """Each row's rating: NaN for a blank, and infinity for what cannot be read. A thumb is 0 or 1."""

    def rating(text: str) -> float:
        if text.lower() in TRUTH:
            return float(TRUTH[text.lower()])
        if _is(f"{_OPINION}|down|negative|bad", text):
            return 0.0
        if _is(_LIKE_WORDS, text):
            return 1.0
        number = either_reading(re.sub(r"(?i)\s*((/|out of)\s*\d+)?\s*(stars?)?$", "", text))
        return np.inf if np.isnan(number) else number

    return _by_value(events, "rating", rating)


def _by_value(events: TextTable, role: str, function: Callable[[str], float]) -> np.ndarray:
    """The function of each row's cell, worked out once for each distinct one. A blank gives NaN."""
    cells = events.categories(role)
    return np.array([*map(function, cells.categories), np.nan], float)[cells.codes]
