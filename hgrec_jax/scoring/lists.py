"""From a scorer to top-k lists, in bounded memory. The evaluator and the recommender both use it."""

import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from hgrec_jax.data.histories import Histories
from hgrec_jax.data.ids import NONE
from hgrec_jax.data.item_sets import set_bits, spans
from hgrec_jax.scoring.scorers import Scorer
from hgrec_jax.scoring.top_k import masked_top_k

# From queries' positions to the bits of items that they may not get.
Mask = Callable[[np.ndarray], np.ndarray]


def best_items(
    scorer: Scorer,
    histories: Histories,
    k: int,
    *,
    exclude_seen: bool,
    masks: Sequence[Mask] = (),
    rows: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Items and scores `[queries, k]`, best first. A list that runs out of items ends in NONE.

    Args:
        rows: the positions of the queries to answer. The default is all.
    """
    rows = np.arange(len(histories)) if rows is None else rows
    histories, k = histories.take(rows), min(k, scorer.n_items)
    items, scores = np.empty((len(rows), k), np.int32), np.empty((len(rows), k), np.float32)
    tie_starts = _tie_starts(histories, scorer.n_items)

    def answer(members: np.ndarray, length: int) -> None:
        block = histories.take(members)
        excluded = np.zeros((len(block), -(-scorer.n_items // 8)), np.uint8)
        if exclude_seen:
            owners, events = spans(block.starts, block.stops)
            set_bits(excluded, owners, block.items[events])
        for mask in masks:
            excluded |= mask(rows[members])
        best = masked_top_k(scorer.scores(block, length), excluded, tie_starts[members], k)
        items[members], scores[members] = scorer.devices.to_host(best)

    # Two blocks at a time, since parts of each use one core. The first goes alone and encodes the graphs
    # for all. The devices of a mesh must all take the blocks in one order.
    blocks = scorer.blocks(histories)
    for block in itertools.islice(blocks, 1 if scorer.devices.mesh is None else None):
        answer(*block)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda block: answer(*block), blocks))
    return items, scores


def _tie_starts(histories: Histories, n_items: int) -> np.ndarray:
    """A random-looking item for each query that depends on that query alone."""
    last = np.full(len(histories), NONE)
    last[histories.lengths > 0] = histories.items[histories.stops[histories.lengths > 0] - 1]
    mixed = np.zeros(len(histories), np.uint64)
    for part in (histories.users, histories.lengths, last):
        mixed = (mixed + part.astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(32)
    return (mixed % np.uint64(n_items)).astype(np.int32)
