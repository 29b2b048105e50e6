"""A block of queries' scores for all items, in forms that find their best without a full sort."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse

from hgrec_jax.data.ids import NONE
from hgrec_jax.data.item_sets import Cells, sorted_with_places
from hgrec_jax.data.sort_keys import falling
from hgrec_jax.ranking.excluded import Excluded
from hgrec_jax.ranking.top_k import Best, Entries, Ties, best_of

MOST_ENTRIES = 2**21  # that are made at once, where a list must look at much of the catalogue


class BlockScores:
    def best(self, k: int, excluded: Excluded, ties: Ties | None) -> Best:
        """Each query's best `k` among the items that it may get. With no `ties`, any of equals will do."""
        raise NotImplementedError

    def at(self, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The score of each pair. The two broadcast together."""
        raise NotImplementedError

    def without(self, score: float) -> "BlockScores":
        """The same, where the items with this score are never listed."""
        raise NotImplementedError

    def in_place_of(self, score: float, others: "CommonScores") -> "BlockScores":
        """Only the items with this score, which now have those of `others`."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class CommonScores:
    """A score for each item that is the same for all queries."""

    values: np.ndarray

    @cached_property
    def order(self) -> np.ndarray:
        return sorted_with_places(falling(self.values))[1]


@dataclass(frozen=True, eq=False)
class DenseScores(BlockScores):
    """`by_item` is `[items, queries]`, which is the form that a CPU multiplies fastest."""

    by_item: np.ndarray

    def best(self, k: int, excluded: Excluded, ties: Ties | None) -> Best:
        scores = self.by_item
        if excluded.ruled_out is not None:
            flags = np.unpackbits(excluded.ruled_out, axis=1, count=len(scores)).view(bool)
            scores = np.where(flags.T, -np.inf, scores)
        leaders = _leaders(scores, k, excluded.seen)
        leaders.scores[excluded.seen.holds(leaders.rows, leaders.items)] = -np.inf
        return best_of(leaders, scores.shape[1], k, ties)

    def at(self, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self.by_item.reshape(-1).take(items.astype(np.int64) * self.by_item.shape[1] + rows)

    def without(self, score: float) -> "DenseScores":
        return DenseScores(np.where(self.by_item == score, -np.inf, self.by_item))

    def in_place_of(self, score: float, others: CommonScores) -> "DenseScores":
        return DenseScores(np.where(self.by_item == score, others.values[:, None], -np.inf))


def _leaders(by_item: np.ndarray, k: int, seen: Cells) -> Entries:
    """Little more than each query's best `k` unseen items and their equals, from one pass over the scores.

    The items are dealt into groups. Of those with no seen item, the k-th highest maximum is a bar that
    at least k unseen items reach.
    """
    n_items, n_queries = by_item.shape
    n_groups = min(n_items, math.isqrt(3 * n_items * k))  # more groups to sort, or more items in each to read
    size, n_left = divmod(n_items, n_groups)
    maxima = by_item[: size * n_groups].reshape(size, n_groups, n_queries).max(axis=0)
    np.maximum(maxima[:n_left], by_item[size * n_groups :], out=maxima[:n_left])
    maxima = maxima.T.copy()

    sure = np.fmax(maxima, -np.inf)  # a NaN hides its group's maximum
    rows, items = seen.rows_and_columns
    sure[rows, items % n_groups] = -np.inf
    place = max(0, n_groups - k)
    sure.partition(place, axis=1)
    bars = np.maximum(sure[:, place], np.finfo(np.float32).min)

    rows, groups = np.divmod(np.flatnonzero(~(maxima < bars[:, None])), n_groups)
    cells = (groups * n_queries + rows)[:, None] + n_groups * n_queries * np.arange(size + 1)
    scores = by_item.reshape(-1).take(cells, mode="clip")
    scores[groups >= n_left, -1] = -np.inf  # those groups have an item less
    chosen = np.flatnonzero(scores >= bars[rows, None])
    owners, steps = np.divmod(chosen, size + 1)
    return Entries(rows[owners], groups[owners] + n_groups * steps, scores.reshape(-1)[chosen])


@dataclass(frozen=True, eq=False)
class SparseScores(BlockScores):
    """Each query has its `own` scores in a few cells. Other items have the `common` ones, or none."""

    cells: Cells
    own: np.ndarray
    common: CommonScores | None

    @classmethod
    def of(cls, matrix: scipy.sparse.csr_array, common: CommonScores) -> "SparseScores":
        rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
        cells, order = Cells.ordered(rows, matrix.indices, matrix.shape)
        return cls(cells, matrix.data[order].astype(np.float32, copy=False), common)

    @classmethod
    def of_table(cls, items: np.ndarray, scores: np.ndarray, n_items: int) -> "SparseScores":
        """From each query's only items, padded with NONE. One that is there twice takes two ranks."""
        listed = items != NONE
        cells, order = Cells.ordered(listed.nonzero()[0], items[listed], (len(items), n_items))
        return cls(cells, scores[listed][order], None)

    def best(self, k: int, excluded: Excluded, ties: Ties | None) -> Best:
        own = Entries(*self.cells.rows_and_columns, self.own.copy())
        places, is_found = self.cells.find(*excluded.seen.rows_and_columns)
        own.scores[places[is_found]] = -np.inf
        own.scores[excluded.rules_out(own.rows, own.items)] = -np.inf
        best = best_of(own, self.cells.shape[0], k, ties)
        return best if self.common is None else self._with_common(best, self.common, excluded, ties)

    def _with_common(self, best: Best, common: CommonScores, excluded: Excluded, ties: Ties | None) -> Best:
        """Go down the common scores for as long as they can enter any list."""
        n_queries, k = best.items.shape
        start = 0
        while start < len(common.values):
            highest, lasts = common.values[common.order[start]], best.scores[:, -1]
            waiting = np.flatnonzero(lasts < highest if ties is None else lasts <= highest)
            if len(waiting) == 0:
                break
            stop = start + max(k + 8, min(3 * start, MOST_ENTRIES // len(waiting)))
            offered = excluded.open_among(common.order[start:stop])
            rows, items = np.repeat(waiting, len(offered)), np.tile(offered, len(waiting))
            is_new = ~(excluded.holds(rows, items) | self.cells.holds(rows, items))
            added = Entries(rows, items, common.values[items]).take(is_new)
            best = best_of(best.entries() | added, n_queries, k, ties)
            start = stop
        return best

    def at(self, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        places, is_found = self.cells.find(rows, items)
        scores = np.empty(places.shape, np.float32)
        scores[...] = -np.inf if self.common is None else self.common.values[items]
        scores[is_found] = self.own[places[is_found]]
        return scores

    def without(self, score: float) -> "SparseScores":
        """A model whose scores can say nothing gives that score to all other items."""
        return replace(self, own=np.where(self.own == score, -np.inf, self.own), common=None)

    def in_place_of(self, score: float, others: CommonScores) -> "SparseScores":
        own = np.where(self.own == score, others.values[self.cells.rows_and_columns[1]], -np.inf)
        return replace(self, own=own, common=None if self.common is None else others)
