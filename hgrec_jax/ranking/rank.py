"""The one way from a scorer to lists, for a run's test, `evaluate`, `recommend` and the server."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from hgrec_jax.data.histories import Histories
from hgrec_jax.data.ids import NONE
from hgrec_jax.ranking.block_scores import BlockScores, SparseScores
from hgrec_jax.ranking.blocks import SMALL_BLOCKS, Block, for_each_block
from hgrec_jax.ranking.excluded import Excluded
from hgrec_jax.ranking.scorers import Scorer
from hgrec_jax.ranking.top_k import Ties

# From queries' positions to the bits of items that they may not get: a row for each, or one for all.
Mask = Callable[[np.ndarray], np.ndarray]

USUAL_K = 100


@dataclass(frozen=True, eq=False)
class Ranking:
    """Some queries, and the items that each may get.

    Attributes:
        candidates: `[queries, n]` the only items to score, padded with NONE. One that is listed twice takes
            two ranks. They replace `exclude_seen` and `masks`.
        warming_up: answer only one block of each shape, to have the programs compiled.
    """

    scorer: Scorer
    histories: Histories
    exclude_seen: bool = False
    masks: Sequence[Mask] = ()
    candidates: np.ndarray | None = None
    warming_up: bool = False

    def take(self, rows: np.ndarray) -> "Ranking":
        masks = [partial(lambda mask, block: mask(rows[block]), mask) for mask in self.masks]
        candidates = None if self.candidates is None else self.candidates[rows]
        return replace(self, histories=self.histories.take(rows), masks=masks, candidates=candidates)

    @property
    def n_scored(self) -> int:
        return self.scorer.n_items if self.candidates is None else self.candidates.shape[1]

    def blocks(self) -> list[Block]:
        n_scores = None if self.candidates is None else self.scorer.room_for(self.n_scored)
        blocks = self.scorer.blocks(self.histories, n_scores)
        return list({block.length: block for block in blocks}.values()) if self.warming_up else blocks

    def scores(self, length: int) -> BlockScores:
        scorer = self.scorer.for_lists(self.exclude_seen)
        if self.candidates is None:
            return scorer.scores(self.histories, length)
        scores = scorer.candidate_scores(self.histories, length, self.candidates)
        return SparseScores.of_table(self.candidates, scores, scorer.n_items)

    def excluded(self) -> Excluded:
        has_rules = self.candidates is None
        seen = self.histories.seen_cells(self.scorer.n_items, self.exclude_seen and has_rules)
        rows = np.arange(len(self.histories))
        bits = [np.atleast_2d(mask(rows)) for mask in self.masks if has_rules]
        return Excluded(seen, reduce(np.bitwise_or, bits) if bits else None)

    def ties(self) -> Ties:
        """From a random-looking item for each query that depends on that query alone."""
        histories = self.histories
        last = np.full(len(histories), NONE)
        last[histories.lengths > 0] = histories.items[histories.stops[histories.lengths > 0] - 1]
        mixed = np.zeros(len(histories), np.uint64)
        for part in (histories.users, histories.lengths, last):
            mixed = (mixed + part.astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
            mixed ^= mixed >> np.uint64(32)
        return Ties((mixed % np.uint64(self.scorer.n_items)).astype(np.int32), self.scorer.n_items)


class Lists(NamedTuple):
    """Each is `[queries, k]`, best first. A list that runs out of items ends in NONE.

    Attributes:
        popular: flags for the places that hold popular items for want of any evidence.
    """

    items: np.ndarray
    scores: np.ndarray
    popular: np.ndarray

    @classmethod
    def empty(cls, n_queries: int, k: int) -> "Lists":
        shape = n_queries, k
        return cls(np.full(shape, NONE, np.int32), np.zeros(shape, np.float32), np.zeros(shape, bool))

    def put(self, rows: np.ndarray, lists: "Lists") -> None:
        for own, found in zip(self, lists, strict=True):
            own[rows] = found


@dataclass(frozen=True, kw_only=True, eq=False)
class Reranker(Scorer):
    """One that makes its lists from those of another."""

    def lists(self, ranking: Ranking, k: int) -> Lists:
        raise NotImplementedError

    def reasons(self, histories: Histories, lists: np.ndarray, exclude_seen: bool) -> np.ndarray:
        raise NotImplementedError


def rank(ranking: Ranking, k: int) -> Lists:
    """A query that the scorer knows nothing about gets popular items."""
    lists = Lists.empty(len(ranking.histories), min(k, ranking.n_scored))
    cold = ranking.histories.cold
    _fill(lists, np.flatnonzero(~cold), ranking)
    _fill(lists, np.flatnonzero(cold), replace(ranking, scorer=ranking.scorer.popular))
    lists.popular[cold] = True
    return lists


def _fill(lists: Lists, rows: np.ndarray, ranking: Ranking) -> None:
    def answer(block: Block) -> None:
        own = rows[block.rows]
        lists.put(own, _lists_of_block(ranking.take(own), block.length, lists.items.shape[1]))

    if len(rows) == 0:
        return
    if isinstance(ranking.scorer, Reranker):
        lists.put(rows, ranking.scorer.lists(ranking.take(rows), lists.items.shape[1]))
    else:
        for_each_block(answer, ranking.take(rows).blocks(), ranking.scorer.devices)


def _lists_of_block(ranking: Ranking, length: int, k: int) -> Lists:
    """The items for which a model has no evidence stand where their score puts them, by their popularity."""
    scores, excluded, ties = ranking.scores(length), ranking.excluded(), ranking.ties()
    nothing = ranking.scorer.no_evidence
    best = (scores if nothing is None else scores.without(nothing)).best(k, excluded, ties)
    if nothing is None or ((best.scores[:, -1] > nothing).all() and not ranking.warming_up):
        return Lists(*best, np.zeros(best.items.shape, bool))
    popular = scores.in_place_of(nothing, ranking.scorer.popular.common).best(k, excluded, ties)
    standing = np.hstack([best.scores, np.where(popular.items == NONE, -np.inf, nothing)])
    order = np.argsort(-standing, axis=1, kind="stable")[:, :k]
    items, shown = (
        np.take_along_axis(np.hstack(parts), order, 1) for parts in zip(best, popular, strict=True)
    )
    return Lists(items, shown, (order >= k) & (items != NONE))


def compile_small_requests(scorer: Scorer, query: Histories) -> None:
    """Do all that a small request could have to wait for, on copies of one query."""
    for own in (scorer, scorer.popular):
        for size in SMALL_BLOCKS:
            rank(Ranking(own, query.take(np.zeros(size, int)), warming_up=True), USUAL_K)
