"""From a scorer to lists or ranks, in bounded memory. The evaluator and the recommender both use it."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from hgrec_jax.data.histories import Histories
from hgrec_jax.data.ids import NONE
from hgrec_jax.scoring.scorers import SMALL_BLOCKS, SMALL_REQUEST, Block, ModelScorer, PopularFiller, Scorer
from hgrec_jax.scoring.top_k import masked_top_k, target_ranks

# From queries' positions to the bits of items that they may not get.
Mask = Callable[[np.ndarray], np.ndarray]

# A list is cut from one of a few lengths, so that another k is seldom another program. For few queries the
# compiler takes longer than the work, so one length serves every usual k.
_LEAST_LENGTH, USUAL_K, _FEW_QUERIES = 20, 100, 2048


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

    def best_items(self, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Items and scores `[queries, k]`, best first. A list that runs out of items ends in NONE."""
        n_items, shape = self.scorer.n_items, (len(self.histories), min(k, self._n_scored))
        length = _LEAST_LENGTH if len(self.histories) > _FEW_QUERIES else USUAL_K
        while length < k:
            length *= 2
        items, scores = np.full(shape, NONE, np.int32), np.zeros(shape, np.float32)

        def answer(rows: np.ndarray, *scored: Any) -> None:
            best = masked_top_k(*scored, n_items=n_items, k=min(length, self._n_scored))
            items[rows], scores[rows] = (
                np.asarray(part)[:, :k] for part in self.scorer.devices.to_host(best)
            )

        self._for_each_block(answer)
        return items, scores

    def served_items(self, k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`best_items`, and flags for the places that hold popular items for want of any evidence."""
        items, scores = self.best_items(k)
        popular = np.repeat(self.histories.cold[:, None], items.shape[1], axis=1)
        if not isinstance(self.scorer, ModelScorer) or self.scorer.model.no_evidence is None:
            return items, scores, popular
        empty = (scores == self.scorer.model.no_evidence) & ~popular
        short = np.flatnonzero(empty.any(axis=1))
        filler = replace(self.take(short), scorer=PopularFiller.of(self.scorer)).best_items(k)
        needed = np.arange(items.shape[1]) < empty[short].sum(axis=1, keepdims=True)
        items[empty], scores[empty] = (part[needed] for part in filler)
        return items, scores, popular | empty

    def take(self, rows: np.ndarray) -> "Ranking":
        masks = [partial(lambda mask, block: mask(rows[block]), mask) for mask in self.masks]
        candidates = None if self.candidates is None else self.candidates[rows]
        return replace(self, histories=self.histories.take(rows), masks=masks, candidates=candidates)

    def ranks_of(self, targets: np.ndarray) -> np.ndarray:
        """The place, from 0, that each query's one target has in its list, or NONE if it has no place."""
        ranks = np.full(len(targets), NONE, np.int32)

        def answer(rows: np.ndarray, *scored: Any) -> None:
            found = target_ranks(*scored, targets=targets[rows], n_items=self.scorer.n_items)
            ranks[rows] = self.scorer.devices.to_host(found)

        self._for_each_block(answer)
        return ranks

    @property
    def _n_scored(self) -> int:
        return self.scorer.n_items if self.candidates is None else self.candidates.shape[1]

    def _for_each_block(self, answer: Callable[..., None]) -> None:
        scorer, candidates = self.scorer.for_lists(self.exclude_seen), self.candidates

        def work(block: Block) -> None:
            rows, length = block
            histories, tie_starts = self.histories.take(rows), self._tie_starts[rows]
            if candidates is None:
                answer(rows, scorer.scores(histories, length), self._excluded(rows), tie_starts)
            else:
                own = candidates[rows]
                scores = scorer.candidate_scores(histories, length, own)
                answer(rows, scores, np.packbits(own == NONE, axis=1), tie_starts, own)

        blocks = list(
            scorer.blocks(self.histories, None if candidates is None else scorer.room_for(self._n_scored))
        )
        if self.warming_up:
            blocks = list({length: (rows, length) for rows, length in blocks}.values())
        # Two blocks at a time, since parts of each use one core. The first goes alone and encodes the graphs
        # for all. The devices of a mesh must all take the blocks in one order.
        alone = 1 if scorer.devices.mesh is None and len(self.histories) > SMALL_REQUEST else len(blocks)
        for block in blocks[:alone]:
            work(block)
        if blocks[alone:]:
            with ThreadPoolExecutor(2) as pool:
                list(pool.map(work, blocks[alone:]))

    def _excluded(self, rows: np.ndarray) -> np.ndarray:
        bits = self.histories.take(rows).excluded_bits(self.scorer.n_items, self.exclude_seen)
        for mask in self.masks:
            bits |= mask(rows)
        return bits

    @cached_property
    def _tie_starts(self) -> np.ndarray:
        """A random-looking item for each query that depends on that query alone."""
        histories = self.histories
        last = np.full(len(histories), NONE)
        last[histories.lengths > 0] = histories.items[histories.stops[histories.lengths > 0] - 1]
        mixed = np.zeros(len(histories), np.uint64)
        for part in (histories.users, histories.lengths, last):
            mixed = (mixed + part.astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
            mixed ^= mixed >> np.uint64(32)
        return (mixed % np.uint64(self.scorer.n_items)).astype(np.int32)


def compile_small_requests(scorer: Scorer, query: Histories) -> None:
    """Run every program that a small request can need, on copies of one query."""
    scorers = [scorer]
    if isinstance(scorer, ModelScorer) and scorer.model.no_evidence is not None:
        scorers.append(PopularFiller.of(scorer))
    for own in scorers:
        for size in SMALL_BLOCKS:
            Ranking(own, query.take(np.zeros(size, int))).best_items(USUAL_K)
