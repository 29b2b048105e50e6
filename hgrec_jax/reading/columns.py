"""Which column of a table holds the user, the item, the time, and so on."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral

import numpy as np

from hgrec_jax.errors import HgrecError

Column = str | int


@dataclass(frozen=True)
class Asked:
    """What the caller says of a table.

    Attributes:
        columns: for each role, a name, a position or None. A table with only an item is a list of ids.
        remembered: the columns of an earlier table. Each holds where this one has it, and no other is named.
        header_line: the header's line from 1, or 0 for none. None leaves it to be found.
        known_ids: for a table beside the log, the ids that its first column may hold. They tell a header
            from data, so that no doubt about it needs the caller.
        every_column: the table has a header, and all its columns are read, lists too.
    """

    columns: Mapping[str, Column | None] = field(default_factory=dict)
    encoding: str | None = None
    header_line: int | None = None
    known_ids: np.ndarray | None = None
    every_column: bool = False
    remembered: Mapping[str, Column] = field(default_factory=dict)

    def chosen(self, header: Sequence[str] | None, width: int) -> dict[str, int]:
        """The position of each column to read, by its role."""
        if self.every_column:
            return {f"cell_{at}" if at else "item": at for at in range(width)}
        return choose_columns(header, width, self.columns, self.remembered)

    @property
    def names(self) -> list[str]:
        """The names that the header is expected to have."""
        columns = [*self.columns.values(), *self.remembered.values()]
        return [name for name in columns if isinstance(name, str) and not name.isdecimal()]

    @property
    def is_id_list(self) -> bool:
        return list(self.columns) == ["item"]

    @property
    def positions(self) -> list[int]:
        return [
            int(column) for column in self.columns.values() if str(column).isdecimal() and column is not None
        ]


def _with_id(stems: str) -> set[str]:
    return {stem + ending for stem in stems.split() for ending in ("", "id")}


# For each role, groups of equally good names, the best group first.
USUAL_NAMES: dict[str, list[set[str]]] = {
    "user": [_with_id("user customer visitor reviewer member household client shopper buyer") | {"uid"}],
    "item": [
        _with_id("item product sku movie article book song track video") | {"iid", "asin", "stockcode"},
        _with_id("place venue location poi business content"),
    ],
    "time": [
        {"timestamp", "ts", "datetime", "eventtime", "eventtimestamp", "unixtime", "unixreviewtime"}
        | {"transactiontimestamp", "checkintime", "ordertime", "purchasetime"},
        {"time", "date", "eventdate", "orderdate", "purchasedate", "invoicedate", "createdat"},
    ],
    "session": [_with_id("session") | {"usersession"}],
}
_ALL_USUAL_NAMES = {name for groups in USUAL_NAMES.values() for group in groups for name in group}
# These are looked for only where the caller lists the role. The earlier name is the better.
_OPTIONAL_NAMES = {
    role: [{name} for name in names.split()]
    for role, names in {
        "order": "timeframe",
        "event": "eventtype event eventname eventaction action actiontype behaviortype behavior behaviour "
        "interactiontype interaction activitytype activity transactiontype feedbacktype feedback reaction "
        "type",
        "rating": "rating stars overall starrating userrating reviewrating reviewscore reviewstars "
        "bookrating movierating ratings score liked votedup vote",
        "quantity": "quantity qty units orderquantity orderqty itemquantity productquantity lineitemquantity "
        "netquantity quantityordered unitssold menge",
        "status": "financialstatus orderstatus status",
        "returned": "returned isreturned refunded isrefunded cancelled iscancelled canceled iscanceled "
        "returnstatus refundstatus returnedat refundedat cancelledat canceledat returndate",
    }.items()
}
OPTIONAL_ROLES = _OPTIONAL_NAMES.keys() - {"order"}  # what they say of one row says nothing of another
# A weight can be a quantity or a rating too.
_SHARING = ({"weight", "quantity"}, {"weight", "rating"})


def count_names(cells: Iterable[str], asked: Asked) -> int:
    """How many cells of a row are a usual column name, or one that the caller gave."""
    known = _ALL_USUAL_NAMES | set(map(plain_name, asked.names))
    return len({plain_name(cell) for cell in cells} & known - {""})


def has_time_name(header: Iterable[str]) -> bool:
    return any(plain_name(name) in group for name in header for group in USUAL_NAMES["time"])


def position_of(name: str, header: Sequence[str]) -> int | None:
    """The one column that has this name, or a usual name for it, with or without "id"."""
    usual = set().union(*USUAL_NAMES.get("user" if name == "query" else name, []), _with_id(plain_name(name)))
    found = [at for at, column in enumerate(header) if plain_name(column) in usual]
    found = [at for at in found if plain_name(header[at]).endswith("id")] or found
    return found[0] if len(found) == 1 else None


def choose_columns(
    header: Sequence[str] | None,
    width: int,
    asked: Mapping[str, Column | None],
    remembered: Mapping[str, Column] | None = None,
) -> dict[str, int]:
    """The position of each role that the table has: as asked, as remembered, or else by its usual name."""
    chosen: dict[str, int] = {}

    def taken_from(role: str) -> dict[int, str]:
        return {at: other for other, at in chosen.items() if {role, other} not in _SHARING}

    for role, column in asked.items():
        if column is not None:
            position = _find(role, column, header, width)
            if (other := taken_from(role).get(position)) is not None:
                raise HgrecError(f"{other} and {role} both name column {column!r}; give each its own")
            chosen[role] = position
    if list(asked) == ["item"]:
        return chosen
    for role, column in (remembered or {}).items():
        if role not in chosen and _has(column, header, width):
            position = _find(role, column, header, width)
            if position not in taken_from(role):
                chosen[role] = position
    if "time" not in chosen and "clock" in asked:
        chosen = _date_and_clock(header or [], set(chosen.values())) | chosen
    for role in [*USUAL_NAMES, *(role for role in _OPTIONAL_NAMES if role in asked)]:
        if role not in chosen and (guess := _guess(role, header or [], set(taken_from(role)))) is not None:
            chosen[role] = guess
    if "item" not in chosen:
        raise _missing("item", header)
    if not chosen.keys() & {"user", "session", "basket"}:
        raise _missing("user", header)
    return chosen


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _has(column: Column, header: Sequence[str] | None, width: int) -> bool:
    """A position stands for a column only where there are no names to go by."""
    if isinstance(column, str):
        return plain_name(column) in map(plain_name, header or [])
    return header is None and column < width


def _find(role: str, column: Column, header: Sequence[str] | None, width: int) -> int:
    if isinstance(column, str):
        for spelling in (str, str.casefold, plain_name):
            found = [at for at, name in enumerate(header or []) if spelling(name) == spelling(column)]
            if len(found) == 1:
                return found[0]
            if found:
                raise HgrecError(f"columns {found} are all called {column!r}; give {_flag(role)} a position")
        if not column.isdecimal():
            if header is None:
                raise HgrecError(f"no header, so no column {column!r}; give {_flag(role)} a position from 0")
            raise HgrecError(f"no column {column!r} for {_flag(role)}; the columns are {_listed(header)}")
    elif isinstance(column, bool) or not isinstance(column, Integral):
        raise HgrecError(f"{role}= takes a column's name or its position from 0, not {column!r}")
    if not 0 <= int(column) < width:
        raise HgrecError(f"no column {column} for {_flag(role)}; the positions are 0 to {width - 1}")
    return int(column)


def _guess(role: str, header: Sequence[str], taken: set[int]) -> int | None:
    names = {at: plain_name(name) for at, name in enumerate(header) if at not in taken}
    for group in (USUAL_NAMES | _OPTIONAL_NAMES)[role]:
        # Beside product_id, a column called product is its label.
        found = [at for at, name in names.items() if name in group and name + "id" not in names.values()]
        if len(found) > 1:
            candidates = " or ".join(repr(header[at]) for at in found)
            raise HgrecError(f"the {role} column could be {candidates}; choose with {_flag(role)}")
        if found:
            return found[0]
    return None


def _date_and_clock(header: Sequence[str], taken: set[int]) -> dict[str, int]:
    """A pair of columns such as order_date and order_time, unless a third is a better time."""
    names = {plain_name(name): at for at, name in enumerate(header) if at not in taken}
    pairs = [
        (date, clock) for date in names if (clock := re.sub("date$", "time", date)) != date and clock in names
    ]
    if len(pairs) != 1 or USUAL_NAMES["time"][0] & names.keys() - {pairs[0][1]}:
        return {}
    known = any(name in _ALL_USUAL_NAMES for name in pairs[0])
    return {"time": names[pairs[0][0]], "clock": names[pairs[0][1]]} if known else {}


def _missing(role: str, header: Sequence[str] | None) -> HgrecError:
    if header is None:
        return HgrecError(
            "no header, so give the columns by position from 0, "
            "as in user=0, item=1, time=2 or --user 0 --item 1 --time 2"
        )
    others = ", or that of anonymous carts with basket= or --basket" if role == "user" else ""
    return HgrecError(f"no {role} column among {_listed(header)}; name it with {_flag(role)}{others}")


def _flag(role: str) -> str:
    return f"{role}= or --{role}"


def _listed(header: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in header[:30]) + (", ..." if len(header) > 30 else "")
