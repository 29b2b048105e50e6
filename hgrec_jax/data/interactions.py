"""The event log: who took which item, and when."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from hgrec_jax.data.catalogue import Catalogue
from hgrec_jax.data.ids import find_ids, number_ids, renumbered, respelled
from hgrec_jax.data.item_sets import ItemSets, binary_matrix
from hgrec_jax.data.timestamps import HOUR
from hgrec_jax.errors import HgrecError, check_index_range

NO_EVENTS = "the log has no events; it needs at least one row of user and item"
_COLUMN = {"column": True}
_LONGEST_BASKET = HOUR


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Interactions:
    """Events sorted by user, then time, then their order in the source.

    Attributes:
        users, items: `[events]` int32 positions in `user_ids` and in the catalogue.
        times: `[events]` int64 microseconds since 1970 in UTC, or None.
        sessions: `[events]` int32 session numbers, where the source has both users and sessions.
        baskets: `[events]` int32 basket numbers, where the source names them. A basket's events are adjacent.
        order: `[events]` the source's numbers that break ties in time, if it has any.
        weights: `[events]` float32 above 0, or None where every event counts as 1.
        ratings: `[events]` the source's ratings, until `without_low_ratings` has judged them.
        kinds: `[events]` a number for each event's type, where the source has types.
        user_ids: the raw ids that occur, as sorted text.
        anonymous: each "user" is a session, so no query comes back under its id.
        relations: `[pairs, 2]` raw ids by name: "friends" (user, user), "categories" (item, category)
            and "related_items" (item, item).
        disliked: the dislikes, such as returns and low ratings. They train nothing, and count as seen.
        read_as: how it was read, as plain data. A model keeps it, to read later files in the same way.
    """

    # A field marked as a column has a value for each event. Filters, splits and digests all carry it along.
    users: np.ndarray = field(metadata=_COLUMN)
    items: np.ndarray = field(metadata=_COLUMN)
    times: np.ndarray | None = field(default=None, metadata=_COLUMN)
    sessions: np.ndarray | None = field(default=None, metadata=_COLUMN)
    baskets: np.ndarray | None = field(default=None, metadata=_COLUMN)
    order: np.ndarray | None = field(default=None, metadata=_COLUMN)
    weights: np.ndarray | None = field(default=None, metadata=_COLUMN)
    ratings: np.ndarray | None = field(default=None, metadata=_COLUMN)
    kinds: np.ndarray | None = field(default=None, metadata=_COLUMN)

    user_ids: np.ndarray
    catalogue: Catalogue
    anonymous: bool = False
    relations: Mapping[str, np.ndarray] = field(default_factory=dict)
    disliked: "Interactions | None" = None
    read_as: Mapping[str, Any] = field(default_factory=dict)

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

    @property
    def has_order(self) -> bool:
        """Whether anything says in which order a user's events came."""
        return self.times is not None or self.order is not None

    def as_modelled(self) -> "Interactions":
        """Without the columns that no model reads."""
        return replace(self, ratings=None, kinds=None)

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

    def without_unused_items(self) -> "Interactions":
        """The same events, in a catalogue of only their items."""
        unlisted = replace(self, catalogue=replace(self.catalogue, listed=self.item_ids[:0]))
        return unlisted.select(np.ones(len(self), bool))

    def matrix(self) -> ItemSets:
        """Users × items, true where there is an event."""
        return binary_matrix(self.users, self.items, (self.n_users, self.n_items))

    def weighted_matrix(self) -> scipy.sparse.csr_array:
        """Users × items in float32, with the largest weight of each pair's events."""
        matrix = self.matrix().astype(np.float32)
        if self.weights is not None:
            matrix.data = pd.Series(self.weights).groupby(self.pair_numbers()).max().to_numpy(copy=True)
        return matrix

    def item_counts(self) -> np.ndarray:
        return np.bincount(self.items, minlength=self.n_items)

    def popularity(self) -> np.ndarray:
        """The sum of the weights of each item's events, in float32."""
        return np.bincount(self.items, self.weights, self.n_items).astype(np.float32)

    def pair_numbers(self) -> np.ndarray:
        """A number for each event, which is the same for all events of one user with one item."""
        return self.users.astype(np.int64) * self.n_items + self.items

    def to_frame(self) -> pd.DataFrame:
        """The events with their raw ids: user (or session), item and, if known, time, basket and weight."""
        owner = "session" if self.anonymous else "user"
        frame = pd.DataFrame({owner: self.user_ids[self.users], "item": self.item_ids[self.items]})
        if self.times is not None:
            frame["time"] = pd.to_datetime(self.times, unit="us", utc=True)
        others = {"basket": self.baskets, "weight": self.weights}
        return frame.assign(**{name: column for name, column in others.items() if column is not None})


def from_columns(
    users: Any, items: Any, times: Any = None, *, anonymous: bool = False, **columns: Any
) -> tuple[Interactions, np.ndarray]:
    """Build a log from raw ids and any other columns, in source order. Also returns each event's row."""
    if len(items) == 0:
        raise HgrecError(NO_EVENTS)
    check_index_range(len(items), "events", "read a shorter span of the log")
    (users, user_ids), (items, item_ids) = number_ids(users), number_ids(items)
    columns |= {
        "users": users,
        "items": items,
        "times": None if times is None else np.asarray(times, np.int64),
    }
    log = Interactions(user_ids=user_ids, catalogue=Catalogue(item_ids), anonymous=anonymous, **columns)
    keys = [log.users, log.times, log.order]
    if log.baskets is not None:
        baskets = _basket_numbers(users, log.baskets, log.times)
        # All of a basket takes its earliest time, so that no cut can part it.
        log = replace(log, baskets=baskets, times=_least_in_basket(log.times, baskets))
        keys = [log.users, log.times, _least_in_basket(log.order, baskets), baskets, log.order]
    rows = np.lexsort([key for key in reversed(keys) if key is not None])
    return log.take(rows), rows


def _basket_numbers(users: np.ndarray, named: np.ndarray, times: np.ndarray | None) -> np.ndarray:
    """One id may name many baskets: each user's may count from 1, and a till's may start again each day."""
    baskets = pd.factorize(users.astype(np.int64) << 32 | named)[0]
    if times is not None:
        baskets = pd.factorize(baskets << 32 | returns_of_ids(baskets, times))[0]
    return baskets.astype(np.int32)


def returns_of_ids(baskets: np.ndarray, times: np.ndarray) -> np.ndarray:
    """For each row, how often its basket's id has come back after the time that one basket can take."""
    counts = np.zeros(len(times), np.int64)
    if (times - _least_in_basket(times, baskets)).max() <= _LONGEST_BASKET:
        return counts
    rows = np.lexsort((times, baskets))
    baskets, times = baskets[rows], times[rows]
    is_new_id = np.append(True, np.diff(baskets) != 0)
    after_a_pause = is_new_id | np.append(True, np.diff(times) > _LONGEST_BASKET)
    # Without a pause, an id that stays in use is cut by the clock.
    periods = (times - times[after_a_pause][np.cumsum(after_a_pause) - 1]) // (_LONGEST_BASKET + 1)
    starts = np.cumsum(after_a_pause | np.append(True, np.diff(periods) != 0))
    counts[rows] = starts - starts[is_new_id][np.cumsum(is_new_id) - 1]
    return counts


def _least_in_basket(column: np.ndarray | None, baskets: np.ndarray) -> np.ndarray | None:
    return None if column is None else pd.Series(column).groupby(baskets).transform("min").to_numpy()


def concatenate(logs: Sequence[Interactions]) -> tuple[Interactions, np.ndarray]:
    """One log of all their events, with the first's relations. Also returns each event's row among them."""
    # Each log counts its sessions and its order in its own way, so they are dropped.
    tables = [replace(log.as_modelled(), sessions=None, order=None).columns for log in logs]
    for number, (table, log) in enumerate(zip(tables, logs, strict=True)):
        if log.baskets is not None:
            table["baskets"] = log.baskets.astype(np.int64) * len(logs) + number
        table["users"] = respelled(log.user_ids, logs[0].user_ids)[log.users]
        table["items"] = respelled(log.item_ids, logs[0].item_ids)[log.items]
    for name in set().union(*(table.keys() ^ tables[0].keys() for table in tables)):
        raise HgrecError(
            f"some of the given parts have {name} and some do not; read them all with the same columns"
        )
    columns = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
    whole, rows = from_columns(**columns, anonymous=logs[0].anonymous)
    catalogue = replace(logs[0].catalogue, ids=np.union1d(whole.item_ids, logs[0].catalogue.listed))
    kept = {name: getattr(logs[0], name) for name in ("relations", "disliked", "read_as")}
    return replace(whole.with_catalogue(catalogue), **kept), rows
