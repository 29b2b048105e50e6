"""Lists of events by key. Adding to one, or reading one, takes a time that no other list affects."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np

RECORD = np.dtype([("time", np.int64), ("item", np.int32), ("weight", np.float32)])
_SHARE_OF_KEYS_TO_DROP = 1 / 32


def records_of(times: Any, items: np.ndarray, weights: Any) -> np.ndarray:
    records = np.empty(len(items), RECORD)
    records["time"] = times
    records["item"] = items
    records["weight"] = weights
    return records


@dataclass
class Records:
    """Each list is kept as bytes, which are small and which copies can share.

    Attributes:
        most_each: a list keeps only this many of its latest records.
        most: beyond this many records in all, the lists that have rested longest are dropped.
    """

    most_each: int | None = None
    most: int | None = None
    lists: dict[Any, bytes] = field(default_factory=dict)
    count: int = 0

    def copy(self) -> "Records":
        return replace(self, lists=self.lists.copy())

    def get(self, keys: Sequence[Hashable]) -> tuple[np.ndarray, np.ndarray]:
        """For all records of these keys, the key's position and the record."""
        found = [self.lists.get(key, b"") for key in keys]
        sizes = np.fromiter(map(len, found), np.int64, len(found)) // RECORD.itemsize
        return np.repeat(np.arange(len(found)), sizes), np.frombuffer(b"".join(found), RECORD)

    def add(self, keys: np.ndarray, records: np.ndarray) -> None:
        """Equal keys are adjacent."""
        if len(keys) == 0:
            return
        starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
        bounds = (np.append(starts, len(keys)) * RECORD.itemsize).tolist()
        added = records.tobytes()
        kept = slice(None if self.most_each is None else -self.most_each * RECORD.itemsize, None)
        growth = 0
        for key, start, stop in zip(keys[starts].tolist(), bounds, bounds[1:], strict=False):
            earlier = self.lists.pop(key, b"")
            self.lists[key] = (earlier + added[start:stop])[kept]
            growth += len(self.lists[key]) - len(earlier)
        self.count += growth // RECORD.itemsize
        while self.most is not None and self.count > self.most:
            self._drop_some()

    def _drop_some(self) -> None:
        """Many at once, since a dict is slow to find its first key after deletions."""
        for key in list(islice(self.lists, 1 + int(_SHARE_OF_KEYS_TO_DROP * len(self.lists)))):
            self.count -= len(self.lists.pop(key)) // RECORD.itemsize
