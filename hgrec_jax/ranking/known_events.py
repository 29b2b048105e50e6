"""The events that a saved model keeps: everyone's history, with the raw ids."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from hgrec_jax.data.catalogue import Catalogue
from hgrec_jax.data.histories import Histories
from hgrec_jax.data.ids import NONE, find_ids, find_in_either_spelling
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.item_table import ItemTable
from hgrec_jax.data.sessions import session_ids
from hgrec_jax.graphs.trends import half_life_of, pace_of


@dataclass(frozen=True, kw_only=True, eq=False)
class KnownEvents:
    """The owner `user_ids[u]` has the model's number `users[u]`, or NONE. See docs/saved-format.md.

    Attributes:
        baskets: each event's basket number, where the log names baskets.
        pace, half_life: those of the training events' trend, in microseconds. With no half-life, none fade.
        disliked: more events of the same kind, which count as seen and are no part of a history.
        table: the latest item table without its vectors, for rules and for lists to carry.
        trained_on: for a model that reads features, its training events with their item table. New items
            need its graphs to be built again.
        read_as: how the log was read.
    """

    user_ids: np.ndarray
    item_ids: np.ndarray
    users: np.ndarray
    offsets: np.ndarray
    items: np.ndarray
    times: np.ndarray | None
    end: int | None
    weights: np.ndarray | None = None
    baskets: np.ndarray | None = None
    pace: float = 1.0
    half_life: float | None = None
    disliked: "KnownEvents | None" = None
    table: ItemTable | None = None
    trained_on: Interactions | None = None
    read_as: Mapping[str, Any] | None = None

    @classmethod
    def of(cls, log: Interactions, train: Interactions, reads_features: bool = False) -> "KnownEvents":
        table = log.catalogue.table
        items = find_ids(train.item_ids, log.item_ids)[log.items]
        is_known = items != NONE
        known = slice(None) if is_known.all() else is_known  # a large log's columns are then not copied
        paces = half_life_of(train)
        return cls(
            user_ids=log.user_ids,
            item_ids=train.item_ids,
            users=np.full(log.n_users, NONE) if log.anonymous else find_ids(train.user_ids, log.user_ids),
            offsets=log.offsets - np.searchsorted(np.flatnonzero(~is_known), log.offsets),
            items=items[known],
            times=None if log.times is None else log.times[known],
            weights=None if log.weights is None else log.weights[known],
            baskets=None if log.baskets is None else log.baskets[known],
            pace=pace_of(train),
            half_life=None if paces is None else paces * pace_of(train),
            end=None if log.times is None else int(log.times.max()),
            disliked=None if log.disliked is None else cls.of(replace(log.disliked, times=None), train),
            table=None if table is None else table.without_vectors(),
            trained_on=train if table is not None and reads_features else None,
            read_as=log.read_as or None,
        )

    def as_log(self) -> Interactions:
        return Interactions(
            users=np.repeat(np.arange(len(self.user_ids), dtype=np.int32), np.diff(self.offsets)),
            items=self.items,
            times=self.times,
            weights=self.weights,
            user_ids=self.user_ids,
            catalogue=Catalogue(self.item_ids, listed=self.item_ids),
            anonymous=len(self.model_user_ids) == 0,
            disliked=None if self.disliked is None else self.disliked.as_log(),
        )

    def as_known_to_model(self) -> Interactions:
        """`as_log` with the ids of the model's own user numbers, as an evaluator needs it."""
        log = self.as_log()
        return log if log.anonymous else replace(log, user_ids=self.model_user_ids)

    def in_catalogue(self, item_ids: np.ndarray) -> "KnownEvents":
        """The same events among more items."""
        return replace(
            self,
            item_ids=item_ids,
            items=find_ids(item_ids, self.item_ids)[self.items],
            disliked=None if self.disliked is None else self.disliked.in_catalogue(item_ids),
        )

    def is_whole(self, has_all_users: bool = True) -> bool:
        """Whether its ids are distinct and sorted, and every number points at one of them."""
        numbers = self.users[self.users != NONE]
        return bool(
            all((ids[1:] > ids[:-1]).all() for ids in (self.user_ids, self.item_ids))
            and len(self.users) == len(self.user_ids) == len(self.offsets) - 1
            and (not has_all_users or np.array_equal(numbers, np.arange(len(numbers))))
            and (np.diff(self.offsets, prepend=0) >= 0).all()
            and self.offsets[-1] == len(self.items) == len(self.items if self.times is None else self.times)
            and (self.weights is None or (len(self.weights) == len(self.items) and (self.weights > 0).all()))
            and (self.baskets is None or len(self.baskets) == len(self.items))
            and ((self.items >= 0) & (self.items < len(self.item_ids))).all()
            and (self.disliked is None or self.disliked.is_whole(has_all_users=False))
        )

    @property
    def model_user_ids(self) -> np.ndarray:
        """The raw id of each of the model's user numbers."""
        return self.user_ids[self.users != NONE]

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return dict(zip(self.item_ids.tolist(), range(len(self.item_ids)), strict=True))

    def item_numbers(self, ids: np.ndarray) -> np.ndarray:
        """NONE for an unknown id."""
        numbers = np.fromiter(map(self._numbers.get, ids.tolist(), repeat(NONE)), np.int32, len(ids))
        if (absent := numbers == NONE).any():
            numbers[absent] = find_in_either_spelling(self.item_ids, ids[absent])
        return numbers

    def of_users(self, ids: np.ndarray) -> Histories:
        owners = find_in_either_spelling(self.user_ids, ids)
        return Histories(
            users=np.where(owners == NONE, NONE, self.users[owners]),
            starts=np.where(owners == NONE, 0, self.offsets[owners]),
            stops=self.offsets[owners + 1],
            items=self.items,
            times=self.times,
            weights=self.weights,
        )

    @cached_property
    def has_lost_its_ids(self) -> bool:
        """Whether its owners are sessions that we numbered, so that no newer event can name one."""
        count = len(self.user_ids)
        return len(self.model_user_ids) == 0 and np.array_equal(self.user_ids, session_ids(count))
