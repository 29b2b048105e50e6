"""The events that a saved model keeps: everyone's history, with the raw ids."""

import logging
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hgrec_jax.data.histories import Histories
from hgrec_jax.data.ids import NONE, find_ids
from hgrec_jax.data.interactions import Interactions

logger = logging.getLogger("hgrec_jax")


@dataclass(frozen=True, kw_only=True, eq=False)
class KnownEvents:
    """The owner `user_ids[u]` has the model's number `users[u]`, or NONE. See docs/saved-format.md."""

    user_ids: np.ndarray
    item_ids: np.ndarray
    users: np.ndarray
    offsets: np.ndarray
    items: np.ndarray
    times: np.ndarray | None
    end: int | None

    @classmethod
    def of(cls, log: Interactions, train: Interactions) -> "KnownEvents":
        items = find_ids(train.item_ids, log.item_ids)[log.items]
        known = items != NONE
        return cls(
            user_ids=log.user_ids,
            item_ids=train.item_ids,
            users=np.full(log.n_users, NONE) if log.anonymous else find_ids(train.user_ids, log.user_ids),
            offsets=np.concatenate([[0], np.cumsum(known)])[log.offsets],
            items=items[known],
            times=None if log.times is None else log.times[known],
            end=None if log.times is None else int(log.times.max()),
        )

    def stored(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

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
        if what and (unknown := (numbers == NONE).sum()):
            logger.warning("%d of %d %s are unknown and were skipped", unknown, len(ids), what)
        return numbers

    def of_users(self, ids: np.ndarray) -> Histories:
        owners = find_ids(self.user_ids, ids)
        return Histories(
            users=np.where(owners == NONE, NONE, self.users[owners]),
            starts=np.where(owners == NONE, 0, self.offsets[owners]),
            stops=self.offsets[owners + 1],
            items=self.items,
            times=self.times,
        )

    def with_events(self, log: Interactions) -> "KnownEvents":
        """A copy that also has those events of `log` that this does not hold yet."""
        user_ids = np.union1d(self.user_ids, log.user_ids)
        places = find_ids(user_ids, self.user_ids)
        old = pd.DataFrame({"owner": np.repeat(places, np.diff(self.offsets)), "item": self.items})
        new = pd.DataFrame({"owner": find_ids(user_ids, log.user_ids)[log.users]})
        new["item"] = self.item_numbers(log.item_ids, "items of the new events")[log.items]
        end = self.end
        if end is not None:
            old["time"], new["time"] = self.times, log.require_times("a model that was trained with times")
            end = max(end, int(new["time"].max()))
        held = pd.MultiIndex.from_frame(new).isin(pd.MultiIndex.from_frame(old))
        events = pd.concat([old, new[~held & (new["item"] != NONE)]])
        events = events.sort_values(list(events.columns.drop("item")), kind="stable")
        users = np.full(len(user_ids), NONE)
        users[places] = self.users
        return replace(
            self,
            user_ids=user_ids,
            users=users,
            offsets=np.searchsorted(events["owner"], np.arange(len(user_ids) + 1)),
            items=events["item"].to_numpy(),
            times=None if end is None else events["time"].to_numpy(),
            end=end,
        )
