"""Everyone's events, and the queries that raw ids stand for."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hgrec_jax.data.clock import microseconds
from hgrec_jax.data.interactions import Interactions, find_ids
from hgrec_jax.data.item_sets import spans
from hgrec_jax.data.queries import NONE, Histories
from hgrec_jax.errors import HgrecError

logger = logging.getLogger("hgrec_jax")


@dataclass(frozen=True, kw_only=True, eq=False)
class Memory:
    """The owner `user_ids[u]` has the model's number `users[u]`, or NONE. See docs/saved-format.md."""

    user_ids: np.ndarray
    item_ids: np.ndarray
    users: np.ndarray
    offsets: np.ndarray
    items: np.ndarray
    times: np.ndarray | None
    end: int | None

    @classmethod
    def of(cls, log: Interactions, train: Interactions) -> "Memory":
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

    def of_histories(self, histories: Any, times: Any = None) -> Histories:
        lists = [as_ids(history, "each history") for history in as_list(histories, "histories")]
        lengths = np.array([len(history) for history in lists], np.int64)
        items = self.item_numbers(np.concatenate([np.empty(0, object), *lists]), "history items")
        moments = None if self.end is None else np.full(len(items), self.end)
        if times is not None:
            times = [as_list(row, "each list of times") for row in as_list(times, "times")]
            if [len(row) for row in times] != lengths.tolist():
                raise HgrecError("times= needs one time for each item of histories=")
            moments = microseconds([time for row in times for time in row])
        return Histories(
            users=np.full(len(lists), NONE),
            starts=np.cumsum(lengths) - lengths,
            stops=np.cumsum(lengths),
            items=items,
            times=moments,
        ).without_unknown_items()

    def with_events(self, log: Interactions) -> "Memory":
        """The same model's memory, with those events of `log` that it does not hold yet."""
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


def continued(earlier: Histories, later: Histories) -> Histories:
    """Each query of `earlier`, with the events of the same row of `later` after its own."""
    if len(earlier) != len(later):
        raise HgrecError(
            f"users= has {len(earlier)} ids and histories= {len(later)} lists; give each user one"
        )
    (old_rows, old), (new_rows, new) = (spans(part.starts, part.stops) for part in (earlier, later))
    order = np.argsort(np.concatenate([old_rows, new_rows]), kind="stable")
    lengths, times = earlier.lengths + later.lengths, None
    if earlier.times is not None and later.times is not None:
        times = np.concatenate([earlier.times[old], later.times[new]])[order]
    return Histories(
        users=earlier.users,
        starts=np.cumsum(lengths) - lengths,
        stops=np.cumsum(lengths),
        items=np.concatenate([earlier.items[old], later.items[new]])[order],
        times=times,
    )


def is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def as_list(values: Any, name: str) -> list[Any]:
    if not is_list(values):
        raise HgrecError(f"{name} must be a list, such as [{values!r}]")
    return values.to_pylist() if hasattr(values, "to_pylist") else list(values)


def as_ids(values: Any, name: str) -> np.ndarray:
    """Ids as text, the way that a DataFrame's are read: 7 and 7.0 are "7"."""
    values = as_list(values, name)
    if set(map(type, values)) != {str}:
        values = [str(int(x) if isinstance(x, float | np.floating) and x.is_integer() else x) for x in values]
    return np.array(values, object)
