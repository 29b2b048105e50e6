"""What is trending as events come in: the counts that a model was saved with, and the newer ones."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hgrec_jax.data.timestamps import DAY
from hgrec_jax.ranking.records import RECORD

# The latest events do not move the clock, so that a few stray times cannot fade all the others away.
_UNSETTLED = 16
_FARTHEST_AHEAD = 90 * DAY
_MOST_HALVINGS = 40


@dataclass(frozen=True, kw_only=True, eq=False)
class LiveTrend:
    """It depends on which events came, and not on their order or on how they were grouped.

    Attributes:
        old: each item's faded weight at the time `end`.
        sums: the same at the time `clock` for the settled newer events, whose whole weight is `settled`.
        latest: the records of the others.
    """

    half_life: float
    old: np.ndarray
    end: int
    clock: int
    sums: np.ndarray
    settled: float
    latest: np.ndarray

    @classmethod
    def of(cls, old: np.ndarray, end: int, half_life: float) -> "LiveTrend":
        sums, latest = np.zeros(len(old)), np.zeros(0, RECORD)
        return cls(half_life=half_life, old=old, end=end, clock=end, sums=sums, settled=0, latest=latest)

    def with_records(self, records: np.ndarray, n_items: int) -> "LiveTrend":
        records = np.concatenate([self.latest, records])
        records = records[np.argsort(records["time"], kind="stable")]
        settling = records[:-_UNSETTLED]
        moved = replace(self, clock=int(settling["time"].max(initial=self.clock)))
        sums = np.zeros(n_items)
        np.multiply(self.sums, moved.left_of(self.clock), out=sums[: len(self.sums)])
        np.add.at(sums, settling["item"], moved.weights_of(settling))
        settled = self.settled + float(settling["weight"].sum())
        return replace(moved, sums=sums, settled=settled, latest=records[-_UNSETTLED:].copy())

    def left_of(self, times: np.ndarray | int) -> np.ndarray:
        return np.exp2(np.minimum(times - np.int64(self.clock), 0) / self.half_life)

    def weights_of(self, records: np.ndarray) -> np.ndarray:
        return records["weight"] * self.left_of(records["time"])

    @cached_property
    def now(self) -> int:
        """The latest time that is no stray."""
        times = self.latest["time"]
        return int(times[times <= self.clock + _FARTHEST_AHEAD].max(initial=self.clock))

    @cached_property
    def left_of_old(self) -> float:
        """Time alone does not fade it, or the first events after a pause would be all that is known."""
        by_events = np.exp(-2 * self.settled / max(self.old.sum(), 1e-9))
        return float(max(self.left_of(self.end), by_events, 2.0**-_MOST_HALVINGS))

    @cached_property
    def counts(self) -> np.ndarray:
        counts = self.sums.copy()
        counts[: len(self.old)] += self.left_of_old * self.old
        np.add.at(counts, self.latest["item"], self.weights_of(self.latest))
        return counts

    @cached_property
    def total(self) -> float:
        return max(float(self.counts.sum()), 1e-9)
