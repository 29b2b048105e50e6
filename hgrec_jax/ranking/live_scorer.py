"""A trained model's lists, brought up to date with what is trending and with what follows what.

Each of its terms estimates an item's share of a query's next events. docs/live.md has the formula.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from hgrec_jax.data.histories import Histories
from hgrec_jax.data.ids import NONE
from hgrec_jax.data.item_sets import Cells
from hgrec_jax.data.raw_events import are_first
from hgrec_jax.ranking.block_scores import CommonScores, SparseScores
from hgrec_jax.ranking.live_events import FOLLOWED, LiveEvents, narrowed
from hgrec_jax.ranking.rank import Lists, Ranking, Reranker, rank
from hgrec_jax.ranking.reasons import reasons
from hgrec_jax.ranking.scorers import Scorer
from hgrec_jax.ranking.top_k import Entries

_DEPTH = 50  # the places that can change
_SHARE_BY_PLACE = 0.4 / (np.arange(_DEPTH) + 5)
_NOISE = 1.0  # a count must change by so many standard errors before it moves an item
_MOST_SHIFT = 3.0
_DECAY = 0.9  # of an event's say, with each later one of its history
_PRIOR_FOLLOWERS = 15.0
_LEAST_FOR_THE_TREND = 0.1
_SMOOTHING = 1e-3  # as a share of all events
_QUERIES_AT_ONCE = 256


def live_scorer(model: Scorer, events: LiveEvents, follows_trends: bool) -> Scorer:
    """The same one until more events are taken in, so that requests can share its work."""
    if events.is_empty:
        return model
    if model not in events.scorers:
        popularity = events.fast.counts * events.tiebreaks
        scorer = LiveScorer(model=model, events=events, follows_trends=follows_trends, popularity=popularity)
        events.scorers[model] = scorer
    return events.scorers[model]


@dataclass(frozen=True, kw_only=True, eq=False)
class LiveScorer(Reranker):
    """Without `follows_trends` only the followers of new items count, as for a product page's lists."""

    model: Scorer
    events: LiveEvents
    follows_trends: bool

    def lists(self, ranking: Ranking, k: int) -> Lists:
        """The places keep the model's scores, so that those stay on one scale and in order."""
        n_bytes = -(-self.model.n_items // 8)
        masks = [partial(lambda mask, rows: mask(rows)[..., :n_bytes], mask) for mask in ranking.masks]
        histories = narrowed(ranking.histories, self.model.n_items)
        trained = rank(replace(ranking, scorer=self.model, histories=histories, masks=masks), max(k, _DEPTH))
        lists = Lists.empty(len(histories), k)
        for start in range(0, len(histories), _QUERIES_AT_ONCE):
            rows = np.arange(start, min(start + _QUERIES_AT_ONCE, len(histories)))
            lists.put(rows, self._updated(ranking.take(rows), Lists(*(part[rows] for part in trained)), k))
        return lists

    def reasons(self, histories: Histories, lists: np.ndarray, exclude_seen: bool) -> np.ndarray:
        is_new = lists >= self.model.n_items
        histories = narrowed(histories, self.model.n_items)
        found = reasons(self.model, histories, np.where(is_new, NONE, lists), exclude_seen)
        return np.where(is_new, NONE, found)

    def _updated(self, ranking: Ranking, trained: Lists, k: int) -> Lists:
        shape = len(trained.items), self.n_items
        by_model, by_followers = self._of_the_model(trained), self._of_followers(ranking.histories)
        rows, items, shares = map(np.concatenate, zip(by_model, by_followers, strict=True))
        positions, places = np.unique(rows * shape[1] + items, return_inverse=True)
        cells = Cells(positions, shape)
        items = cells.rows_and_columns[1]
        shares = np.bincount(places, shares, len(cells)) * self.events.tiebreaks[items]
        scores = SparseScores(cells, shares.astype(np.float32) + self._common.values[items], self._common)
        best = scores.best(k, ranking.excluded(), None).items
        if k > _DEPTH:  # so that a longer list starts as a shorter one does
            best = _first_distinct(np.hstack([best[:, :_DEPTH], trained.items, best[:, _DEPTH:]]), k)

        with_evidence = np.where(trained.popular, NONE, trained.items)
        is_popular = trained.popular.any(axis=1, keepdims=True) & (best != NONE)
        if is_popular.any():
            followed = Cells.of(by_followers.rows, by_followers.items, shape)
            is_popular &= ~followed.holds(np.arange(len(best))[:, None], best)
            is_popular &= (best[:, :, None] != with_evidence[:, None, :]).all(axis=2)
        return Lists(best, _by_place(trained, k), is_popular)

    def _of_the_model(self, trained: Lists) -> Entries:
        rows, places = np.nonzero(trained.items[:, :_DEPTH] != NONE)
        items = trained.items[rows, places]
        shares = _SHARE_BY_PLACE[places]
        if self.follows_trends:
            shares = shares * self._overlap * self._shifts(items)
        return Entries(rows, items, shares)

    @cached_property
    def _expected(self) -> np.ndarray:
        """The count that each of the model's items would have if no share had changed."""
        trend = self.events.fast
        return trend.old * (trend.total / max(trend.old.sum(), 1e-9))

    @cached_property
    def _overlap(self) -> float:
        """The share of the trend that still goes where it went when the model was trained."""
        trend = self.events.fast
        return max(np.minimum(self._expected, trend.counts[: len(trend.old)]).sum() / trend.total, 1e-3)

    def _shifts(self, items: np.ndarray) -> np.ndarray:
        """How many times as popular these have become, as far as chance does not explain it."""
        counts, expected = self.events.fast.counts[items] + 1, self._expected[items] + 1
        change = np.log(counts / expected)
        beyond_noise = (np.abs(change) - _NOISE / np.sqrt(np.maximum(counts, expected))).clip(0)
        return np.minimum(np.exp(np.sign(change) * beyond_noise), _MOST_SHIFT)

    def _of_followers(self, histories: Histories) -> Entries:
        """What came after the latest items of each history, weighed by how its trend has moved since."""
        fast, slow = self.events.fast, self.events.slow
        rows, events, steps = histories.latest(FOLLOWED)
        says = _DECAY**steps
        says /= np.bincount(rows, says)[rows]
        followed = histories.items[events]
        if not self.follows_trends:
            is_new = followed >= self.model.n_items
            rows, says, followed = rows[is_new], says[is_new], followed[is_new]

        sources, records = self.events.followers.get(followed.tolist())
        weights = slow.weights_of(records)
        # The model has learnt from an item's old events already, so new ones count only beside those.
        old = slow.left_of_old * slow.old.take(followed, mode="clip") * (followed < len(slow.old))
        totals = np.bincount(sources, weights, len(followed)) + _PRIOR_FOLLOWERS + FOLLOWED * old
        shares = weights * (says / totals)[sources]
        rows, items = rows[sources], records["item"]
        shares /= (1 + _LEAST_FOR_THE_TREND - np.bincount(rows, shares, len(histories)))[rows]
        now, then = (trend.counts[items] / trend.total + _SMOOTHING for trend in (fast, slow))
        return Entries(rows, items, shares * now / then)

    @cached_property
    def _common(self) -> CommonScores:
        """The trend counts as far as it is news to the model."""
        trend = self.events.fast
        news = 1 - trend.left_of_old * trend.old.sum() / trend.total if self.follows_trends else 0
        return CommonScores((self.popularity * (max(news, 1e-6) / trend.total)).astype(np.float32))


def _first_distinct(items: np.ndarray, k: int) -> np.ndarray:
    rows = np.repeat(np.arange(len(items)), items.shape[1])
    is_kept = are_first(rows, items.ravel()).reshape(items.shape) & (items != NONE)
    order = np.argsort(~is_kept, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(np.where(is_kept, items, NONE), order, axis=1)


def _by_place(trained: Lists, k: int) -> np.ndarray:
    """Places beyond the model's list take its last score."""
    lengths = (trained.items != NONE).sum(axis=1, keepdims=True)
    scores = np.take_along_axis(trained.scores, np.minimum(np.arange(k), lengths - 1), axis=1)
    return np.where(lengths > 0, scores, 0)
