"""The event log: who took which item, and when."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hgrec_jax.data.catalogue import Catalogue
from hgrec_jax.data.ids import find_ids, number_ids, renumbered, respelled
from hgrec_jax.data.item_sets import ItemSets, binary_matrix
from hgrec_jax.errors import HgrecError, check_index_range

NO_EVENTS = "the log has no events; it needs at least one row of user and item"
_COLUMN = {"column": True}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Interactions:
    """Events sorted by user, then time, then their order in the source.

    Attributes:
        users, items: `[events]` int32 positions in `user_ids` and in the catalogue.
        times: `[events]` int64 microseconds since 1970 in UTC, or None.
        sessions: `[events]` int32 session numbers, where the source has both users and sessions.
        user_ids: the raw ids that occur, as sorted text.
        anonymous: each "user" is a session, so no query comes back under its id.
        relations: `[pairs, 2]` raw ids by name: "friends" (user, user), "categories" (item, category)
            and "related_items" (item, item).
        low_rated: the events that a least rating left out. They train nothing, and lists count them as seen.
    """

    # A field marked as a column has a value for each event. Filters, splits and digests all carry it along.
    users: np.ndarray = field(metadata=_COLUMN)
    items: np.ndarray = field(metadata=_COLUMN)
    times: np.ndarray | None = field(default=None, metadata=_COLUMN)
    sessions: np.ndarray | None = field(default=None, metadata=_COLUMN)

    user_ids: np.ndarray
    catalogue: Catalogue
    anonymous: bool = False
    relations: Mapping[str, np.ndarray] = field(default_factory=dict)
    low_rated: "Interactions | None" = None

    def __len__(self) -> int:
        return len(self.items)

    def __repr__(self) -> str:
        owners = "sessions" if self.anonymous else "users"
        return f"Interactions({len(self):,} events, {self.n_users:,} {owners}, {self.n_items:,} items)"

    @property
    def n_users(self) -> int:
        return len(self.user_ids)

    @property
    def n_items(self) -> int:
        return len(self.item_ids)

    @property
    def item_ids(self) -> np.ndarray:
        return self.catalogue.ids

    @property
    def columns(self) -> dict[str, Any]:
        """The columns that this log has, by name."""
        names = [field.name for field in fields(self) if field.metadata == _COLUMN]
        return {name: column for name in names if (column := getattr(self, name)) is not None}

    @cached_property
    def offsets(self) -> np.ndarray:
        """User `u` owns the events `offsets[u]:offsets[u + 1]`."""
        return np.concatenate([[0], np.cumsum(np.bincount(self.users, minlength=self.n_users))])

    def require_times(self, needed_by: str) -> np.ndarray:
        if self.times is None:
            raise HgrecError(
                f"{needed_by} needs event times and this log has none; name its time column (time= or --time)"
            )
        return self.times

    def take(self, rows: np.ndarray | slice) -> "Interactions":
        """Some of the events, by position or by mask. Users and items keep their numbers."""
        return replace(self, **{name: column[rows] for name, column in self.columns.items()})

    def select(self, keep: np.ndarray) -> "Interactions":
        """The events where the mask `keep` is true, without the users and items that then have none."""
        log = self.take(keep)
        users, user_ids = renumbered(log.users, log.user_ids)
        catalogue, items = log.catalogue.reduced_to(log.items)
        return replace(log, users=users, items=items, user_ids=user_ids, catalogue=catalogue)

    def with_catalogue(self, catalogue: Catalogue) -> "Interactions":
        """The same events in a larger catalogue."""
        return replace(self, catalogue=catalogue, items=find_ids(catalogue.ids, self.item_ids)[self.items])

    def matrix(self) -> ItemSets:
        """Users × items, true where there is an event."""
        return binary_matrix(self.users, self.items, (self.n_users, self.n_items))

    def item_counts(self) -> np.ndarray:
        return np.bincount(self.items, minlength=self.n_items)

    def pair_numbers(self) -> np.ndarray:
        """A number for each event, which is the same for all events of one user with one item."""
        return self.users.astype(np.int64) * self.n_items + self.items

    def to_frame(self) -> pd.DataFrame:
        """The events with their raw ids: user (or session), item and, if known, time."""
        owner = "session" if self.anonymous else "user"
        frame = pd.DataFrame({owner: self.user_ids[self.users], "item": self.item_ids[self.items]})
        if self.times is not None:
            frame["time"] = pd.to_datetime(self.times, unit="us", utc=True)
        return frame


def from_columns(
    users: Any, items: Any, times: Any = None, *, ties: Any = None, anonymous: bool = False, **columns: Any
) -> tuple[Interactions, np.ndarray]:
    """Build a log from raw ids and any other columns, in source order. Also returns each event's source row.

    Events at the same time are sorted by `ties`.
    """
    if len(items) == 0:
        raise HgrecError(NO_EVENTS)
    check_index_range(len(items), "events", "read a shorter span of the log")
    (users, user_ids), (items, item_ids) = number_ids(users), number_ids(items)
    columns |= {
        "users": users,
        "items": items,
        "times": None if times is None else np.asarray(times, np.int64),
    }
    order = np.lexsort([key for key in (ties, times, users) if key is not None])
    log = Interactions(user_ids=user_ids, catalogue=Catalogue(item_ids), anonymous=anonymous, **columns)
    return log.take(order), order


def concatenate(logs: Sequence[Interactions]) -> tuple[Interactions, np.ndarray]:
    """One log of all their events, with the first's relations. Also returns each event's row among them."""
    # Each log numbers its sessions in its own way, so they are dropped.
    tables = [replace(log, sessions=None).columns for log in logs]
    for table, log in zip(tables, logs, strict=True):
        table["users"] = respelled(log.user_ids, logs[0].user_ids)[log.users]
        table["items"] = respelled(log.item_ids, logs[0].item_ids)[log.items]
    for name in set().union(*(table.keys() ^ tables[0].keys() for table in tables)):
        raise HgrecError(
            f"some of the given parts have {name} and some do not; read them all with the same columns"
        )
    columns = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
    whole, rows = from_columns(**columns, anonymous=logs[0].anonymous)
    catalogue = whole.catalogue.with_listed(logs[0].catalogue.listed)
    return replace(
        whole.with_catalogue(catalogue), relations=logs[0].relations, low_rated=logs[0].low_rated
    ), rows
