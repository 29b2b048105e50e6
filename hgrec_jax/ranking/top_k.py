"""The best k of each query's scored items, with fair ties. It runs on the host, for any shape."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hgrec_jax.data.ids import NONE
from hgrec_jax.data.sort_keys import falling, scores_of

_NOTHING = np.int64(falling(np.array([-np.inf]))[0]) << 32


class Entries(NamedTuple):
    """Query `rows[i]` gives `items[i]` the score `scores[i]`. The rows rise."""

    rows: np.ndarray
    items: np.ndarray
    scores: np.ndarray

    def take(self, chosen: np.ndarray) -> "Entries":
        return Entries(*(part[chosen] for part in self))

    def __or__(self, other: "Entries") -> "Entries":
        both = Entries(*map(np.concatenate, zip(self, other, strict=True)))
        return both.take(np.argsort(both.rows, kind="stable"))


class Best(NamedTuple):
    """Each is `[queries, k]`, best first. A list that runs out ends in the item NONE and the score -inf."""

    items: np.ndarray
    scores: np.ndarray

    def entries(self) -> Entries:
        listed = self.items != NONE
        return Entries(listed.nonzero()[0], self.items[listed], self.scores[listed])


class Ties(NamedTuple):
    """Equal scores rank in one fixed shuffle of the items, counted round from each query's own start.

    With random starts, a constant scorer scores at chance.
    """

    starts: np.ndarray
    n_items: int

    def turns(self, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        steps = _shuffle(self.n_items)[0][items] - self.starts[rows]
        return steps + self.n_items * (steps < 0)

    def items(self, rows: np.ndarray, turns: np.ndarray) -> np.ndarray:
        return _shuffle(self.n_items)[1][(turns + self.starts[rows]) % self.n_items]


@lru_cache(maxsize=2)
def _shuffle(n_items: int) -> tuple[np.ndarray, np.ndarray]:
    """Each item's place, and each place's item."""
    # In the items' own order, one just after a run of seen items (the next of a series) would win too often.
    # RandomState gives the same shuffle in every version of NumPy.
    places = np.random.RandomState(0).permutation(n_items).astype(np.int32)
    items = np.empty_like(places)
    items[places] = np.arange(n_items)
    return places, items


def best_of(entries: Entries, n_queries: int, k: int, ties: Ties | None) -> Best:
    """A score of NaN or -inf is never listed. With no `ties`, equal scores rank by item number.

    Each score and its turn among equals are packed into one whole number, which NumPy sorts fastest.
    """
    counts = np.diff(np.searchsorted(entries.rows, np.arange(n_queries + 1)))
    rows = np.flatnonzero(counts)
    turns = entries.items if ties is None else ties.turns(entries.rows, entries.items)
    table = np.full((len(rows), max(k, counts.max(initial=0))), _NOTHING)
    keys = falling(np.fmax(entries.scores, -np.inf)).astype(np.int64) << 32
    table[np.arange(table.shape[1]) < counts[rows, None]] = keys | turns
    if table.shape[1] > 2 * k:
        table.partition(k - 1, axis=1)
        table = table[:, :k]
    table = np.sort(table, axis=1)[:, :k]

    turns = table & 0xFFFFFFFF
    items = turns if ties is None else ties.items(rows[:, None], turns)
    best = Best(np.full((n_queries, k), NONE, np.int32), np.full((n_queries, k), -np.inf, np.float32))
    best.items[rows] = np.where(table < _NOTHING, items, NONE)
    best.scores[rows] = scores_of((table >> 32).astype(np.int32))
    return best
