"""Why an item is listed: the item of the history whose removal lowers its score the most."""

from dataclasses import replace

import numpy as np
import pandas as pd

from hgrec_jax.data.histories import Histories
from hgrec_jax.data.ids import NONE
from hgrec_jax.data.item_sets import spans
from hgrec_jax.ranking.rank import Reranker
from hgrec_jax.ranking.scorers import Scorer

MOST_REASONS = 50  # the latest distinct items of a history that are tried
_QUERIES_AT_ONCE = 256


def reasons(scorer: Scorer, histories: Histories, lists: np.ndarray, exclude_seen: bool) -> np.ndarray:
    """A history item for each place of `lists`, or NONE where none adds to the score.

    A query is asked as a visitor's, since a trained user's own vector does not change with their history.
    """
    if isinstance(scorer, Reranker):
        return scorer.reasons(histories, lists, exclude_seen)
    scorer = scorer.for_lists(exclude_seen)
    starts = np.maximum(histories.starts, histories.stops - scorer.history_length)
    histories, found = (
        replace(histories, users=np.full(len(lists), NONE), starts=starts),
        np.full_like(lists, NONE),
    )
    for start in range(0, len(lists), _QUERIES_AT_ONCE):
        rows = np.arange(start, min(start + _QUERIES_AT_ONCE, len(lists)))
        found[rows] = _reasons(scorer, histories.take(rows), lists[rows])
    return found


def _reasons(scorer: Scorer, histories: Histories, lists: np.ndarray) -> np.ndarray:
    rows, events = spans(histories.starts, histories.stops)
    tried = pd.DataFrame({"row": rows, "item": histories.items[events]})
    tried = tried.drop_duplicates(keep="last").groupby("row").tail(MOST_REASONS)[::-1]
    # Each history whole, and then without each of its items.
    whole = np.arange(len(lists))
    owners, removed = np.append(whole, tried["row"]), np.append(np.full(len(lists), NONE), tried["item"])
    variants = histories.take(owners).packed()
    is_removed = variants.items == np.repeat(removed, variants.lengths)
    variants = replace(variants, items=np.where(is_removed, NONE, variants.items)).without_unknown_items()

    scores = np.zeros((len(owners), lists.shape[1]), np.float32)
    for block, length in scorer.blocks(variants):
        of_all = scorer.scores(variants.take(block), length)
        scores[block] = of_all.at(np.arange(len(block))[:, None], lists[owners[block]].clip(0))
    # An only item is the whole reason. A whole history loses nothing, and so wins where no item adds.
    losses = np.where((variants.cold & (removed != NONE))[:, None], np.inf, scores[owners] - scores)
    return removed[pd.DataFrame(np.nan_to_num(losses)).groupby(owners).idxmax().to_numpy()]
