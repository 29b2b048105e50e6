"""The event log: who took which item, and when."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hgrec_jax.errors import HgrecError, check_index_range

NO_EVENTS = "the log has no events; it needs at least one row of user and item"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Interactions:
    """Events sorted by user, then time, then their order in the source.

    Attributes:
        users, items: `[events]` int32 positions in `user_ids` and `item_ids`.
        user_ids, item_ids: the raw ids that occur, as sorted text.
        times: `[events]` int64 microseconds since 1970 in UTC, or None.
        sessions: `[events]` int32 session numbers, where the source has both users and sessions.
        anonymous: each "user" is a session, so no query comes back under its id.
        relations: `[pairs, 2]` raw ids by name: "friends" (user, user), "categories" (item, category)
            and "related_items" (item, item).
    """

    users: np.ndarray
    items: np.ndarray
    user_ids: np.ndarray
    item_ids: np.ndarray
    times: np.ndarray | None = None
    sessions: np.ndarray | None = None
    anonymous: bool = False
    relations: Mapping[str, np.ndarray] = field(default_factory=dict)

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

    def select(self, keep: np.ndarray) -> "Interactions":
        """The events where the mask `keep` is true, renumbered so that every id still occurs."""
        users, user_ids = _compact(self.users[keep], self.user_ids)
        items, item_ids = _compact(self.items[keep], self.item_ids)
        return replace(
            self,
            users=users,
            items=items,
            user_ids=user_ids,
            item_ids=item_ids,
            times=None if self.times is None else self.times[keep],
            sessions=None if self.sessions is None else self.sessions[keep],
        )

    def to_frame(self) -> pd.DataFrame:
        """The events with their raw ids: user (or session), item and, if known, time."""
        owner = "session" if self.anonymous else "user"
        frame = pd.DataFrame({owner: self.user_ids[self.users], "item": self.item_ids[self.items]})
        if self.times is not None:
            frame["time"] = pd.to_datetime(self.times, unit="us", utc=True)
        return frame


def from_columns(
    users: Any,
    items: Any,
    times: np.ndarray | None = None,
    *,
    sessions: Any = None,
    ties: np.ndarray | None = None,
    anonymous: bool = False,
) -> tuple[Interactions, np.ndarray]:
    """Build a log from columns of raw ids in source order. Also returns each event's source row.

    Events at the same time are sorted by `ties`.
    """
    if len(items) == 0:
        raise HgrecError(NO_EVENTS)
    check_index_range(len(items), "events", "read a shorter span of the log")
    user_numbers, user_ids = number_ids(users)
    item_numbers, item_ids = number_ids(items)
    order = np.lexsort([key for key in (ties, times, user_numbers) if key is not None])
    log = Interactions(
        users=user_numbers[order],
        items=item_numbers[order],
        user_ids=user_ids,
        item_ids=item_ids,
        times=None if times is None else np.asarray(times, np.int64)[order],
        sessions=None if sessions is None else number_ids(sessions)[0][order],
        anonymous=anonymous,
    )
    return log, order


def number_ids(column: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each row's number, and the distinct ids as text. Sorted, so that row order cannot change a number."""
    rows, distinct = pd.factorize(pd.Series(column), use_na_sentinel=False)
    numbers, ids = pd.factorize(np.array([str(value) for value in distinct], object), sort=True)
    return numbers.astype(np.int32)[rows], ids


def find_ids(ids: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The position of each wanted raw id among the sorted `ids`, or -1."""
    positions = np.searchsorted(ids, wanted).clip(max=len(ids) - 1)
    return np.where(ids[positions] == wanted, positions, -1).astype(np.int32)


def _compact(numbers: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    occurs = np.bincount(numbers, minlength=len(ids)) > 0
    return (np.cumsum(occurs, dtype=np.int32) - 1)[numbers], ids[occurs]
