"""Each user's events: those that a model was saved with, and the newer ones beside them."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from hgrec_jax.data.ids import in_one_spelling, other_spelling, respelled
from hgrec_jax.data.item_sets import spans
from hgrec_jax.data.raw_events import are_first
from hgrec_jax.ranking.known_events import KnownEvents
from hgrec_jax.ranking.records import Records, records_of


class Owned(NamedTuple):
    """Records of some users. `rows` has each one's user, as a position among those."""

    rows: np.ndarray
    records: np.ndarray

    def in_order_with(self, others: "Owned") -> tuple["Owned", np.ndarray]:
        """Both by user and time, and where each record was."""
        rows, records = map(np.concatenate, zip(self, others, strict=True))
        order = np.lexsort((records["time"], rows))
        return Owned(rows[order], records[order]), order


@dataclass
class LiveHistories:
    """Its methods take users as `spelled` gives them.

    Attributes:
        dislikes: one whose weight is 1 cancels the like that has its time.
    """

    known: KnownEvents
    likes: Records = field(default_factory=Records)
    dislikes: Records = field(default_factory=Records)

    def copy(self) -> "LiveHistories":
        return replace(self, likes=self.likes.copy(), dislikes=self.dislikes.copy())

    def spelled(self, user_ids: np.ndarray) -> np.ndarray:
        """With "7.0" as "7", or "7" as "7.0", where only the other is held."""

        def as_held(id_: str) -> str:
            for spelling in (id_, other_spelling(id_)):
                if spelling in self.likes.lists or spelling in self.dislikes.lists:
                    return spelling
            return id_

        return np.array([*map(as_held, respelled(user_ids, self.known.user_ids))], object)

    def owners(self, user_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The distinct users of some events, and each event's position among them."""
        positions: dict[str, int] = {}
        rows = [positions.setdefault(id_, len(positions)) for id_ in in_one_spelling(self.spelled(user_ids))]
        return np.array(list(positions), object), np.array(rows, np.int64)

    def liked(self, users: np.ndarray, are_newer: np.ndarray | bool = True) -> Owned:
        """All their likes, oldest first. Users who `are_newer` are never sessions that we numbered."""
        known = self.known.of_users(users)
        stops = np.where(are_newer & self.known.has_lost_its_ids, known.starts, known.stops)
        rows, events = spans(known.starts, stops)
        times = 0 if known.times is None else known.times[events]
        weights = 1 if known.weights is None else known.weights[events]
        held = Owned(rows, records_of(times, known.items[events], weights))
        newer = Owned(*self.likes.get(users.tolist()))
        return held.in_order_with(newer)[0] if len(newer.rows) else held

    def standing(self, users: np.ndarray, are_newer: np.ndarray | bool = True) -> Owned:
        """`liked`, without those that a dislike has cancelled."""
        rows, records = self.liked(users, are_newer)
        if self.dislikes.count == 0:
            return Owned(rows, records)
        owners, dislikes = self.dislikes.get(users.tolist())
        cancels = dislikes["weight"] > 0
        both = np.concatenate([records, dislikes[cancels]])
        # In this order, a dislike comes right after the like that it cancels.
        order = np.lexsort((both["time"], both["item"], np.append(rows, owners[cancels])))
        cancelled = order[:-1][order[1:] >= len(records)]
        return Owned(np.delete(rows, cancelled), np.delete(records, cancelled))

    def disliked(self, users: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each dislike's user, as a position among these, and its item."""
        rows, records = self.dislikes.get(users.tolist())
        if self.known.disliked is None:
            return rows, records["item"]
        known = self.known.disliked.of_users(users)
        known_rows, events = spans(known.starts, known.stops)
        return np.append(known_rows, rows), np.append(known.items[events], records["item"])

    def add_likes(self, users: np.ndarray, added: Owned) -> None:
        order = np.argsort(added.rows, kind="stable")
        self.likes.add(users[added.rows[order]], added.records[order])

    def add_dislikes(self, user_ids: np.ndarray, items: np.ndarray) -> None:
        """The first of a pair cancels that pair's latest like."""
        users, owners = self.owners(user_ids)
        rows, earlier = self.disliked(users)
        is_new = are_first(np.append(rows, owners), np.append(earlier, items))[len(rows) :]
        rows, held = self.liked(users)
        latest = dict(zip(zip(rows.tolist(), held["item"].tolist(), strict=True), held["time"], strict=True))
        for owner, item in zip(owners[is_new].tolist(), items[is_new].tolist(), strict=True):
            record = records_of(latest.get((owner, item), 0), np.array([item]), (owner, item) in latest)
            self.dislikes.add(users[[owner]], record)
