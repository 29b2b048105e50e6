"""The events that a saved model keeps: everyone's history, with the raw ids."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd

from hgrec_jax.data.catalogue import Catalogue
from hgrec_jax.data.histories import Histories
from hgrec_jax.data.ids import NONE, find_ids, find_in_either_spelling, respelled
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.item_sets import to_bits
from hgrec_jax.data.item_table import ItemTable
from hgrec_jax.data.strays import are_stray
from hgrec_jax.ranking.rank import Mask

logger = logging.getLogger("hgrec_jax")


@dataclass(frozen=True, kw_only=True, eq=False)
class KnownEvents:
    """The owner `user_ids[u]` has the model's number `users[u]`, or NONE. See docs/saved-format.md.

    Attributes:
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
        return cls(
            user_ids=log.user_ids,
            item_ids=train.item_ids,
            users=np.full(log.n_users, NONE) if log.anonymous else find_ids(train.user_ids, log.user_ids),
            offsets=log.offsets - np.searchsorted(np.flatnonzero(~is_known), log.offsets),
            items=items[known],
            times=None if log.times is None else log.times[known],
            weights=None if log.weights is None else log.weights[known],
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
            and ((self.items >= 0) & (self.items < len(self.item_ids))).all()
            and (self.disliked is None or self.disliked.is_whole(has_all_users=False))
        )

    @property
    def model_user_ids(self) -> np.ndarray:
        """The raw id of each of the model's user numbers."""
        return self.user_ids[self.users != NONE]

    @cached_property
    def _item_index(self) -> pd.Index:
        return pd.Index(self.item_ids, dtype=object)

    def item_numbers(self, ids: np.ndarray, what: str | None = None) -> np.ndarray:
        """NONE for an unknown id. With `what`, a warning counts those."""
        numbers = self._item_index.get_indexer(pd.Index(ids, dtype=object)).astype(np.int32)
        if (absent := numbers == NONE).any():
            numbers[absent] = find_in_either_spelling(self.item_ids, ids[absent])
        if what and (unknown := (numbers == NONE).sum()):
            logger.warning("%d of %d %s are unknown and were skipped", unknown, len(ids), what)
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

    def disliked_masks(self, user_ids: np.ndarray) -> list[Mask]:
        """For queries by these users, what leaves out the items that they disliked."""
        if self.disliked is None:
            return []
        disliked = self.disliked.of_users(user_ids)
        return [lambda rows: to_bits(disliked.take(rows).seen(len(self.item_ids)))]

    def with_events(self, log: Interactions) -> "KnownEvents":
        """A copy that also has those events of `log` that this does not hold yet."""
        if log.disliked is None:
            return self._with_likes(log)
        disliked = self._no_events() if self.disliked is None else self.disliked
        earlier_pairs = disliked._pairs()
        disliked = disliked._with_likes(log.disliked)
        new_pairs = disliked._pairs().difference(earlier_pairs)
        return replace(self._without_latest(new_pairs)._with_likes(log), disliked=disliked)

    def _pairs(self) -> pd.MultiIndex:
        """Each event's raw user id and item number."""
        return pd.MultiIndex.from_arrays([np.repeat(self.user_ids, np.diff(self.offsets)), self.items])

    def _without_latest(self, pairs: pd.MultiIndex) -> "KnownEvents":
        """A return cancels its purchase."""
        own = self._pairs()
        keep = ~own.isin(pairs) | own.duplicated(keep="last")
        return replace(
            self,
            offsets=np.concatenate([[0], np.cumsum(keep)])[self.offsets],
            items=self.items[keep],
            times=None if self.times is None else self.times[keep],
            weights=None if self.weights is None else self.weights[keep],
        )

    def _with_likes(self, log: Interactions) -> "KnownEvents":
        if len(log) == 0:
            return self
        new_ids = respelled(log.user_ids, self.user_ids)
        user_ids = np.union1d(self.user_ids, new_ids)
        places = find_ids(user_ids, self.user_ids)
        old = pd.DataFrame({"owner": np.repeat(places, np.diff(self.offsets)), "item": self.items})
        new = pd.DataFrame({"owner": find_ids(user_ids, new_ids)[log.users]})
        new["item"] = self.item_numbers(log.item_ids, "items of the new events")[log.items]
        end = self.end
        if end is not None:
            times = log.require_times("a model that was trained with times")
            end = _end_of(np.concatenate([old_times := cast(np.ndarray, self.times), [end], times]), end)
            old["time"], new["time"] = old_times, np.minimum(times, end)
        held = pd.MultiIndex.from_frame(new).isin(pd.MultiIndex.from_frame(old))
        keys = list(old.columns.drop("item"))
        if self.weights is not None:
            old["weight"], new["weight"] = self.weights, np.float32(1) if log.weights is None else log.weights
        events = pd.concat([old, new[~held & (new["item"] != NONE)]]).sort_values(keys, kind="stable")
        users = np.full(len(user_ids), NONE)
        users[places] = self.users
        return replace(
            self,
            user_ids=user_ids,
            users=users,
            offsets=np.searchsorted(events["owner"], np.arange(len(user_ids) + 1)),
            items=events["item"].to_numpy(),
            times=None if end is None else events["time"].to_numpy(),
            weights=None if self.weights is None else events["weight"].to_numpy(),
            end=end,
        )

    def _no_events(self) -> "KnownEvents":
        return KnownEvents(
            user_ids=self.user_ids,
            item_ids=self.item_ids,
            users=self.users,
            offsets=np.zeros_like(self.offsets),
            items=self.items[:0],
            times=None,
            end=None,
        )


def _end_of(times: np.ndarray, least: int) -> int:
    """A few stray times never set "now"."""
    return max(least, int(times[~are_stray(times)].max()))
