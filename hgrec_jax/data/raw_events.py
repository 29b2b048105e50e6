"""Events in their raw ids, as they come to a model that is already trained."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from hgrec_jax.data.interactions import Interactions


class RawEvents(NamedTuple):
    """Each is `[events]`. A time is 0 where there is none, and a weight of 0 marks a dislike."""

    users: np.ndarray
    items: np.ndarray
    times: np.ndarray
    weights: np.ndarray

    @classmethod
    def of_likes(cls, users: Iterable[str], items: Iterable[str], times: Iterable[int]) -> "RawEvents":
        moments = np.asarray(times, np.int64)
        weights = np.ones(len(moments), np.float32)
        return cls(np.asarray(users, object), np.asarray(items, object), moments, weights)

    @classmethod
    def of(cls, log: Interactions) -> "RawEvents":
        times = np.zeros(len(log), np.int64) if log.times is None else log.times
        likes = cls.of_likes(log.user_ids[log.users], log.item_ids[log.items], times)
        if log.weights is not None:
            likes = likes._replace(weights=log.weights)
        if log.disliked is None:
            return likes
        dislikes = cls.of(log.disliked)._replace(weights=np.zeros(len(log.disliked), np.float32))
        return cls.joined([dislikes, likes])

    @classmethod
    def joined(cls, parts: Iterable["RawEvents"]) -> "RawEvents":
        return cls(*map(np.concatenate, zip(cls.of_likes([], [], []), *parts, strict=True)))

    @property
    def size(self) -> int:
        return len(self.times)

    def take(self, rows: np.ndarray | slice) -> "RawEvents":
        return RawEvents(*(column[rows] for column in self))


def are_first(*keys: np.ndarray) -> np.ndarray:
    """A flag for each row that no earlier row equals in all the `keys`."""
    order = np.lexsort(keys)
    flags = np.ones(len(order), bool)
    flags[order[1:]] = np.any([np.diff(key[order]) != 0 for key in keys], axis=0)
    return flags
