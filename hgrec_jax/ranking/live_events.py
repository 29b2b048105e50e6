"""The events that came after a model's own. Taking one in costs the same however long its log is."""

import copy
import logging
import zlib
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hgrec_jax.data.histories import Histories
from hgrec_jax.data.ids import NONE, in_one_spelling, other_spelling
from hgrec_jax.data.interactions import Interactions, concatenate, from_columns
from hgrec_jax.data.item_sets import binary_matrix, spans, to_bits
from hgrec_jax.data.raw_events import RawEvents
from hgrec_jax.ranking.known_events import KnownEvents
from hgrec_jax.ranking.live_histories import LiveHistories, Owned
from hgrec_jax.ranking.live_trend import LiveTrend
from hgrec_jax.ranking.rank import Mask
from hgrec_jax.ranking.records import RECORD, Records, records_of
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
        self._sorted_item_ids = known.item_ids
        self._histories = LiveHistories(known)

    def _trend(self, popularity: np.ndarray, least_paces: float) -> LiveTrend:
        own = self.known.half_life or np.inf
        longer = max(1, least_paces * self.known.pace / own)
        return LiveTrend.of(longer * np.asarray(popularity, float), self.known.end or 0, longer * own)

    def copy(self) -> "LiveEvents":
        other = copy.copy(self)
        other.scorers = {}
        for name in ("followers", "_new_items", "_histories"):
            setattr(other, name, getattr(self, name).copy())
        return other

    def limit_to(self, room: Room) -> None:
        self._histories.likes.most_each = room.of_a_user
        self._histories.likes.most = room.of_users
        self.followers.most = room.followers

    @property
    def is_empty(self) -> bool:
        return self._histories.likes.count + self._histories.dislikes.count == 0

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
        return np.array(sorted({*self.known.user_ids, *self._histories.likes.lists}), object)

    def sorted_item_ids(self) -> np.ndarray:
        if len(self._sorted_item_ids) != len(self.item_ids):
            new = np.array(sorted(self._new_items), object)
            self._sorted_item_ids = np.insert(self.known.item_ids, self.known.item_ids.searchsorted(new), new)
        return self._sorted_item_ids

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
        users = self._histories.spelled(ids)
        are_newer = np.array([user in self._histories.likes.lists for user in users], bool)
        rows, records = self._histories.standing(users, are_newer)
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
        if self.known.disliked is None and self._histories.dislikes.count == 0:
            return []
        shape = len(user_ids), len(self.item_ids)
        disliked = binary_matrix(*self._histories.disliked(self._histories.spelled(user_ids)), shape)
        return [lambda rows: to_bits(disliked[rows])]

    def are_new(self, events: RawEvents, within: np.ndarray | int = 0) -> np.ndarray:
        """A flag for each like that is neither held nor the copy of an earlier one of these.

        Args:
            within: one that comes up to so many microseconds after another is its copy too.
        """
        users, owners = self._histories.owners(events.users)
        items = self._numbered(events.items)[0]
        rows, held = self._histories.liked(users)
        times = np.append(held["time"], events.times) * (self.known.end is not None)
        pairs = np.append(rows, owners).astype(np.int64) << 32 | np.append(held["item"], items)
        order = np.lexsort((times, pairs))
        is_new = np.ones(len(order), bool)
        least_gaps = np.append(np.zeros(len(held), int), np.broadcast_to(within, events.size))[order[1:]]
        is_new[order[1:]] = (np.diff(pairs[order]) != 0) | (np.diff(times[order]) > least_gaps)
        is_new = is_new[len(held) :]
        if self.known.disliked is not None and self.known.end is not None:
            # The model lacks a purchase that was returned, and must not get it back.
            disliked = self.known.disliked.of_users(users).seen_cells(len(self.item_ids) + events.size)
            is_new &= ~disliked.holds(owners, items) | (events.times > self.known.end)
        return is_new

    def take_in(self, events: RawEvents) -> None:
        """Those that it holds already count once."""
        if (is_dislike := events.weights == 0).any():
            self._histories.add_dislikes(events.users[is_dislike], self._added(events.items[is_dislike]))
            self._count(np.zeros(0, RECORD))  # the trends gain the new items
        likes = np.flatnonzero(~is_dislike)
        likes = likes[np.argsort(events.times[likes], kind="stable")]
        for start in range(0, len(likes), _EVENTS_AT_ONCE):
            part = events.take(likes[start : start + _EVENTS_AT_ONCE])
            self.take_in_new(part.take(self.are_new(part)))

    def take_in_new(self, events: RawEvents) -> None:
        """Likes that `are_new`, oldest first."""
        if events.size == 0:
            return
        users, owners = self._histories.owners(events.users)
        weights = 1 if self.known.weights is None else events.weights
        records = records_of(events.times, self._added(events.items), weights)
        is_news = np.ones(events.size, bool)
        if self.known.has_lost_its_ids and self.known.end is not None:
            is_news = events.times > self.known.end  # it has counted the others, under other names
        self._count(records[is_news])
        self._add_followers(users, Owned(owners[is_news], records[is_news]))
        self._histories.add_likes(users, Owned(owners, records))

    def all(self) -> list[RawEvents]:
        """What gives the same state when each is taken in: the likes, and then the dislikes."""

        def events_of(kept: Records) -> RawEvents:
            users = np.array(list(kept.lists), object)
            rows, records = kept.get(users.tolist())
            return RawEvents(users[rows], self.item_ids[records["item"]], records["time"], records["weight"])

        likes, dislikes = events_of(self._histories.likes), events_of(self._histories.dislikes)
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

    def _add_followers(self, users: np.ndarray, added: Owned) -> None:
        """An added event follows those before it. If it comes late, held ones follow it too."""
        held = self._histories.standing(users)
        (rows, records), order = held.in_order_with(added)
        places = np.argsort(order)[len(held.rows) :]
        firsts, stops = np.searchsorted(rows, added.rows), np.searchsorted(rows, added.rows + 1)
        own, before = spans(np.maximum(places - FOLLOWED, firsts), places)
        late, after = spans(places + 1, np.minimum(places + 1 + FOLLOWED, stops))
        is_held = order[after] < len(held.rows)
        followed = records["item"][np.append(before, places[late[is_held]])]
        followers = records[np.append(places[own], after[is_held])]
        kept = np.flatnonzero(followed != followers["item"])
        kept = kept[np.argsort(followed[kept], kind="stable")]
        self.followers.add(followed[kept], followers[kept])

    def _numbered(self, item_ids: np.ndarray) -> tuple[np.ndarray, dict[str, int]]:
        """Each one's number once the new ones are added, and those."""
        numbers = self.item_numbers(item_ids)
        is_new, first = numbers == NONE, len(self.item_ids)
        new: dict[str, int] = {}
        numbers[is_new] = [new.setdefault(id_, first + len(new)) for id_ in in_one_spelling(item_ids[is_new])]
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
