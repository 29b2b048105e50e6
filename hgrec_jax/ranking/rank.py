"""The one way from a scorer to lists, for a run's test, `evaluate`, `recommend` and the server."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from hgrec_jax.data.histories import Histories
from hgrec_jax.data.ids import NONE
from hgrec_jax.ranking.scorers import SMALL_BLOCKS, SMALL_REQUEST, Block, PopularFiller, Scorer
from hgrec_jax.ranking.top_k import masked_top_k, target_ranks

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

    def take(self, rows: np.ndarray) -> "Ranking":
        masks = [partial(lambda mask, block: mask(rows[block]), mask) for mask in self.masks]
        candidates = None if self.candidates is None else self.candidates[rows]
        return replace(self, histories=self.histories.take(rows), masks=masks, candidates=candidates)

    @property
    def n_scored(self) -> int:
        return self.scorer.n_items if self.candidates is None else self.candidates.shape[1]

    def for_each_block(self, answer: Callable[..., None]) -> None:
        scorer = self.scorer.for_lists(self.exclude_seen)
        candidates = self.candidates

        def work(block: Block) -> None:
            rows, length = block
            histories = self.histories.take(rows)
            tie_starts = self._tie_starts[rows]
            if candidates is None:
                answer(rows, scorer.scores(histories, length), self._excluded(rows), tie_starts)
            else:
                own = candidates[rows]
                scores = scorer.candidate_scores(histories, length, own)
                answer(rows, scores, np.packbits(own == NONE, axis=1), tie_starts, own)

        blocks = list(
            scorer.blocks(self.histories, None if candidates is None else scorer.room_for(self.n_scored))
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


class Lists(NamedTuple):
    """Each is `[queries, k]`, best first. A list that runs out of items ends in NONE.

    Attributes:
        popular: flags for the places that hold popular items for want of any evidence.
    """

    items: np.ndarray
    scores: np.ndarray
    popular: np.ndarray


def rank(ranking: Ranking, k: int) -> Lists:
    items, scores = _best_items(ranking, k)
    popular = np.repeat(ranking.histories.cold[:, None], items.shape[1], axis=1)
    filler = PopularFiller.of(ranking.scorer)
    if filler is None:
        return Lists(items, scores, popular)
    empty = (scores == filler.no_evidence) & (items != NONE) & ~popular
    short = np.flatnonzero(empty.any(axis=1))
    popular_items, counts = _best_items(replace(ranking.take(short), scorer=filler), k)
    needed = np.arange(items.shape[1]) < empty[short].sum(axis=1, keepdims=True)
    items[empty] = popular_items[needed]
    scores[empty] = counts[needed]
    return Lists(items, scores, popular | empty)


def places_of(ranking: Ranking, targets: np.ndarray) -> np.ndarray:
    """The place, from 0, that `rank` would give each query's one target, or NONE. It needs no sorting."""
    scorer = ranking.scorer
    filler = PopularFiller.of(scorer)
    filling = None if filler is None else (np.float32(filler.no_evidence), scorer.popularity)
    places = np.full(len(targets), NONE, np.int32)

    def answer(rows: np.ndarray, *scored: Any) -> None:
        found = target_ranks(*scored, targets=targets[rows], filling=filling, n_items=scorer.n_items)
        places[rows] = scorer.devices.to_host(found)

    ranking.for_each_block(answer)
    return places


def _best_items(ranking: Ranking, k: int) -> tuple[np.ndarray, np.ndarray]:
    scorer = ranking.scorer
    length = _LEAST_LENGTH if len(ranking.histories) > _FEW_QUERIES else USUAL_K
    while length < k:
        length *= 2
    items = np.full((len(ranking.histories), min(k, ranking.n_scored)), NONE, np.int32)
    scores = np.zeros(items.shape, np.float32)

    def answer(rows: np.ndarray, *scored: Any) -> None:
        best = masked_top_k(*scored, n_items=scorer.n_items, k=min(length, ranking.n_scored))
        items[rows], scores[rows] = (np.asarray(part)[:, :k] for part in scorer.devices.to_host(best))

    ranking.for_each_block(answer)
    return items, scores


def compile_small_requests(scorer: Scorer, query: Histories) -> None:
    """Run every program that a small request can need, on copies of one query."""
    for own in filter(None, [scorer, PopularFiller.of(scorer)]):
        for size in SMALL_BLOCKS:
            _best_items(Ranking(own, query.take(np.zeros(size, int))), USUAL_K)
