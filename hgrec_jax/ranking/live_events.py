"""The events that came after a model's own. Taking one in costs the same however long its log is."""

import copy
import logging
import zlib
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hgrec_jax.data.histories import Histories
from hgrec_jax.data.ids import NONE, other_spelling, respelled
from hgrec_jax.data.interactions import Interactions, concatenate, from_columns
from hgrec_jax.data.item_sets import binary_matrix, spans, to_bits
from hgrec_jax.data.raw_events import RawEvents, are_first
from hgrec_jax.ranking.known_events import KnownEvents
from hgrec_jax.ranking.live_trend import LiveTrend
from hgrec_jax.ranking.rank import Mask
from hgrec_jax.ranking.records import Records, records_of
from hgrec_jax.ranking.scorers import Scorer

logger = logging.getLogger("hgrec_jax")

FOLLOWED = 10  # an event follows so many of its user's earlier ones
_FOLLOWERS_OF_AN_ITEM = 512
_FAST_PACES, _SLOW_PACES = 1 / 32, 1 / 3  # the shortest half-lives of the two trends
_EVENTS_AT_ONCE = 2**16


class Room(NamedTuple):
    """How many events are remembered: of one user, of all users, and as followers. None is no limit."""

    of_a_user: int | None = None
    of_users: int | None = None
    followers: int | None = None


class LiveEvents:
    """It stands over the `known` events, which never change. New items are numbered after the model's.

    Attributes:
        followers: by item number, the latest events that came soon after that item in their user's history.
        fast, slow: the trend that lists go by, and the one that fades as the followers do.
        tiebreaks: a factor near 1 for each item, so that new items never tie by their order of arrival.
        scorers: those that were made of the present state, by their model.
    """

    def __init__(self, known: KnownEvents, popularity: np.ndarray) -> None:
        self.known = known
        self.item_ids = known.item_ids
        self.tiebreaks = np.ones(len(known.item_ids))
        self.followers = Records(_FOLLOWERS_OF_AN_ITEM)
        self.fast = self._trend(popularity, _FAST_PACES)
        self.slow = self._trend(popularity, _SLOW_PACES)
        self.scorers: dict[Scorer, Scorer] = {}
        self._new_items: dict[str, int] = {}
        self._likes = Records()
        self._dislikes = Records()  # each has the time of the like that it cancels, if its weight is 1

    def _trend(self, popularity: np.ndarray, least_paces: float) -> LiveTrend:
        own = self.known.half_life or np.inf
        longer = max(1, least_paces * self.known.pace / own)
        return LiveTrend.of(longer * np.asarray(popularity, float), self.known.end or 0, longer * own)

    def copy(self) -> "LiveEvents":
        other = copy.copy(self)
        other.scorers = {}
        for name in ("followers", "_new_items", "_likes", "_dislikes"):
            setattr(other, name, getattr(self, name).copy())
        return other

    def limit_to(self, room: Room) -> None:
        self._likes.most_each = room.of_a_user
        self._likes.most = room.of_users
        self.followers.most = room.followers

    @property
    def is_empty(self) -> bool:
        return self._likes.count + self._dislikes.count == 0

    @property
    def end(self) -> int | None:
        return None if self.known.end is None else self.fast.now

    @property
    def n_new_items(self) -> int:
        return len(self._new_items)

    @property
    def user_ids(self) -> np.ndarray:
        """Sorted."""
        if self.is_empty:
            return self.known.user_ids
        return np.array(sorted({*self.known.user_ids, *self._likes.lists}), object)

    def item_numbers(self, ids: np.ndarray, what: str | None = None) -> np.ndarray:
        """NONE for an unknown id. With `what`, a warning counts those."""
        numbers = self.known.item_numbers(ids)
        if self._new_items and (absent := numbers == NONE).any():
            new = self._new_items
            numbers[absent] = [new.get(id_, new.get(other_spelling(id_), NONE)) for id_ in ids[absent]]
        if what and (unknown := (numbers == NONE).sum()):
            logger.warning("%d of %d %s are unknown and were skipped", unknown, len(ids), what)
        return numbers

    def of_users(self, ids: np.ndarray) -> Histories:
        known = self.known.of_users(ids)
        if self.is_empty:
            return known
        rows, records = self._standing(self._spelled(ids), known)
        offsets = np.searchsorted(rows, np.arange(len(ids) + 1))
        return Histories(
            users=known.users,
            starts=offsets[:-1],
            stops=offsets[1:],
            items=records["item"].copy(),
            times=None if self.end is None else np.minimum(records["time"], self.end),
            weights=None if known.weights is None else records["weight"].copy(),
        )

    def at_end(self, queries: Histories) -> Histories:
        """Just after the last event, so that the last period counts as past."""
        return replace(queries, at=None if self.end is None else np.full(len(queries), self.end + 1))

    def disliked_masks(self, user_ids: np.ndarray) -> list[Mask]:
        """For queries by these users, what leaves out the items that they disliked."""
        if self.known.disliked is None and self._dislikes.count == 0:
            return []
        shape = len(user_ids), len(self.item_ids)
        disliked = binary_matrix(*self._disliked(self._spelled(user_ids)), shape)
        return [lambda rows: to_bits(disliked[rows])]

    def are_new(self, events: RawEvents, within: np.ndarray | int = 0) -> np.ndarray:
        """A flag for each like that is neither held nor the copy of an earlier one of these.

        Args:
            within: one that comes up to so many microseconds after another is its copy too.
        """
        users, owners = self._owners(events.users)
        items = self._numbered(events.items)[0]
        rows, held = self._liked(users, self.known.of_users(users))
        times = np.append(held["time"], events.times) * (self.known.end is not None)
        pairs = np.append(rows, owners).astype(np.int64) << 32 | np.append(held["item"], items)
        order = np.lexsort((times, pairs))
        is_new = np.ones(len(order), bool)
        least_gaps = np.append(np.zeros(len(held), int), np.broadcast_to(within, events.size))[order[1:]]
        is_new[order[1:]] = (np.diff(pairs[order]) != 0) | (np.diff(times[order]) > least_gaps)
        return is_new[len(held) :] & ~self.known.holds_as_sessions(events.times)

    def take_in(self, events: RawEvents) -> None:
        """Those that it holds already count once."""
        if (is_dislike := events.weights == 0).any():
            self._take_in_dislikes(events.take(is_dislike))
        likes = np.flatnonzero(~is_dislike)
        likes = likes[np.argsort(events.times[likes], kind="stable")]
        for start in range(0, len(likes), _EVENTS_AT_ONCE):
            part = events.take(likes[start : start + _EVENTS_AT_ONCE])
            self.take_in_new(part.take(self.are_new(part)))

    def take_in_new(self, events: RawEvents) -> None:
        """Likes that `are_new`, oldest first."""
        if events.size == 0:
            return
        users, owners = self._owners(events.users)
        weights = 1 if self.known.weights is None else events.weights
        records = records_of(events.times, self._added(events.items), weights)
        self._count(records)
        self._add_followers(users, owners, records)
        order = np.argsort(owners, kind="stable")
        self._likes.add(users[owners[order]], records[order])

    def all(self) -> list[RawEvents]:
        """What gives the same state when each is taken in: the likes, and then the dislikes."""

        def events_of(kept: Records) -> RawEvents:
            users = np.array(list(kept.lists), object)
            rows, records = kept.get(users.tolist())
            return RawEvents(users[rows], self.item_ids[records["item"]], records["time"], records["weight"])

        likes, dislikes = events_of(self._likes), events_of(self._dislikes)
        return [likes, dislikes._replace(weights=0 * dislikes.weights)]

    def as_log(self) -> Interactions:
        """The known events and the newer likes."""
        known, likes = self.known.as_log(), self.all()[0]
        if likes.size == 0:
            return known
        times = None if self.end is None else np.minimum(likes.times, self.end)
        weights = None if known.weights is None else likes.weights
        return concatenate([known, from_columns(likes.users, likes.items, times, weights=weights)[0]])[0]

    def _count(self, records: np.ndarray) -> None:
        self.fast = self.fast.with_records(records, len(self.item_ids))
        self.slow = self.slow.with_records(records, len(self.item_ids))
        self.scorers.clear()

    def _add_followers(self, users: np.ndarray, owners: np.ndarray, added: np.ndarray) -> None:
        rows, held = self._standing(users, self.known.of_users(users))
        rows, records = np.append(rows, owners), np.concatenate([held, added])
        order = np.lexsort((records["time"], rows))
        places = np.argsort(order)[len(held) :]
        firsts = np.maximum(places - FOLLOWED, np.searchsorted(rows[order], owners))
        followers, earlier = spans(firsts, places)
        followed = records["item"][order[earlier]]
        kept = np.flatnonzero(followed != added["item"][followers])
        kept = kept[np.argsort(followed[kept], kind="stable")]
        self.followers.add(followed[kept], added[followers[kept]])

    def _take_in_dislikes(self, events: RawEvents) -> None:
        """The first of a pair cancels that pair's latest like."""
        users, owners = self._owners(events.users)
        items = self._added(events.items)
        rows, earlier = self._disliked(users)
        is_new = are_first(np.append(rows, owners), np.append(earlier, items))[len(rows) :]
        rows, held = self._liked(users, self.known.of_users(users))
        latest = dict(zip(zip(rows.tolist(), held["item"].tolist(), strict=True), held["time"], strict=True))
        for owner, item in zip(owners[is_new].tolist(), items[is_new].tolist(), strict=True):
            record = records_of(latest.get((owner, item), 0), np.array([item]), (owner, item) in latest)
            self._dislikes.add(users[[owner]], record)
        self._count(held[:0])

    def _liked(self, users: np.ndarray, known: Histories) -> tuple[np.ndarray, np.ndarray]:
        """All likes of these users, oldest first: each one's position among them, and its record."""
        known_rows, events = spans(known.starts, known.stops)
        times = 0 if known.times is None else known.times[events]
        held = records_of(times, known.items[events], 1 if known.weights is None else known.weights[events])
        live_rows, live = self._likes.get(users.tolist())
        rows, records = np.append(known_rows, live_rows), np.concatenate([held, live])
        order = np.lexsort((records["time"], rows))
        return rows[order], records[order]

    def _standing(self, users: np.ndarray, known: Histories) -> tuple[np.ndarray, np.ndarray]:
        """`_liked`, without those that a dislike has cancelled."""
        rows, records = self._liked(users, known)
        if self._dislikes.count == 0:
            return rows, records
        owners, dislikes = self._dislikes.get(users.tolist())
        owners, dislikes = owners[dislikes["weight"] > 0], dislikes[dislikes["weight"] > 0]
        both = np.concatenate([records, dislikes])[::-1]
        # Counted from the end, a dislike comes just before the like that it cancels.
        order = np.lexsort((both["time"], both["item"], np.append(rows, owners)[::-1]))
        is_dislike = order < len(dislikes)
        cancelled = len(both) - 1 - order[1:][is_dislike[:-1]]
        return np.delete(rows, cancelled), np.delete(records, cancelled)

    def _disliked(self, users: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each dislike's user, as a position among these, and its item."""
        rows, records = self._dislikes.get(users.tolist())
        if self.known.disliked is None:
            return rows, records["item"]
        known = self.known.disliked.of_users(users)
        known_rows, events = spans(known.starts, known.stops)
        return np.append(known_rows, rows), np.append(known.items[events], records["item"])

    def _spelled(self, user_ids: np.ndarray) -> np.ndarray:
        """With "7.0" as "7", or "7" as "7.0", where only the other is held."""

        def as_held(id_: str) -> str:
            for spelling in (id_, other_spelling(id_)):
                if spelling in self._likes.lists or spelling in self._dislikes.lists:
                    return spelling
            return id_

        return np.array([*map(as_held, respelled(user_ids, self.known.user_ids))], object)

    def _owners(self, user_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The distinct users, and each event's position among them."""
        positions: dict[str, int] = {}
        owners = [positions.setdefault(id_, len(positions)) for id_ in self._spelled(user_ids).tolist()]
        return np.array(list(positions), object), np.array(owners, np.int64)

    def _numbered(self, item_ids: np.ndarray) -> tuple[np.ndarray, dict[str, int]]:
        """Each one's number once the new ones are added, and those."""
        numbers = self.item_numbers(item_ids)
        is_new, first = numbers == NONE, len(self.item_ids)
        new: dict[str, int] = {}
        numbers[is_new] = [new.setdefault(id_, first + len(new)) for id_ in item_ids[is_new]]
        return numbers, new

    def _added(self, item_ids: np.ndarray) -> np.ndarray:
        numbers, new = self._numbered(item_ids)
        if new:
            self._new_items |= new
            self.item_ids = np.append(self.item_ids, np.array(list(new), object))
            hashes = np.array([zlib.crc32(id_.encode()) for id_ in new]) / 2**32
            self.tiebreaks = np.append(self.tiebreaks, 1 + 1e-4 * hashes)
        return numbers


def narrowed(histories: Histories, n_items: int) -> Histories:
    """Without the items that are new to a model of so many."""
    packed = histories.packed()
    items = np.where(packed.items < n_items, packed.items, np.int32(NONE))
    return replace(packed, items=items).without_unknown_items()
