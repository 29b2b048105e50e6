"""From checked requests to lists of item numbers. Several requests can share the device's calls."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hgrec_jax.data.histories import joined
from hgrec_jax.data.ids import NONE
from hgrec_jax.ranking.conditions import Cap
from hgrec_jax.ranking.rank import USUAL_K, Lists, Mask, Ranking, rank
from hgrec_jax.ranking.reasons import reasons


class Answer(NamedTuple):
    """Each is `[queries, k]`. A list that is short ends in the item NONE."""

    items: np.ndarray
    scores: np.ndarray
    popular: np.ndarray
    because: np.ndarray | None

    def columns(self, ids: np.ndarray) -> dict[str, np.ndarray]:
        """A row for each listed item, in raw ids."""
        listed = self.items != NONE
        columns = {
            "item": ids[self.items[listed]],
            "score": self.scores[listed],
            "source": np.array(["model", "popular"], object)[self.popular[listed].astype(int)],
        }
        if self.because is None:
            return columns
        return columns | {"because": np.where(self.because == NONE, "", ids[self.because])[listed]}


@dataclass(frozen=True, eq=False)
class Request:
    """`labels` has each query's value in the column `query`."""

    ranking: Ranking
    labels: np.ndarray
    k: int = 10
    caps: Sequence[Cap] = ()
    because: bool = False

    def masked(self, masks: Iterable[Mask]) -> "Request":
        return replace(self, ranking=replace(self.ranking, masks=[*self.ranking.masks, *masks]))

    def take(self, rows: np.ndarray) -> "Request":
        return replace(self, ranking=self.ranking.take(rows), labels=self.labels[rows])

    @property
    def depth(self) -> int:
        """How far down the ranking it looks at first."""
        return max(self.k, USUAL_K) if self.caps else self.k

    def answer(self, best: Lists | None = None) -> Answer:
        """`best` has at least the first `depth` items of each query, if they have been found already."""
        best = best or rank(self.ranking, self.depth)
        items, scores, popular = self._capped(best) if self.caps else (part[:, : self.k] for part in best)
        if not self.because:
            return Answer(items, scores, popular, None)
        found = reasons(self.ranking.scorer, self.ranking.histories, items, self.ranking.exclude_seen)
        return Answer(items, scores, popular, np.where(popular, NONE, found))

    def _capped(self, best: Lists) -> Lists:
        """Lists that the caps leave short are asked again, without the categories that are full."""
        shape = len(self.labels), min(self.k, best.items.shape[1])
        lists = Lists.empty(*shape)
        rows = np.arange(shape[0])
        while True:
            for place, row in enumerate(rows):
                chosen = lists.items[row][lists.items[row] != NONE]
                added = _within_caps(self.caps, chosen, best.items[place], shape[1])
                for own, found in zip(lists, best, strict=True):
                    own[row, len(chosen) : len(chosen) + len(added)] = found[place, added]
            rows = rows[(lists.items[rows, -1] == NONE) & (best.items[:, -1] != NONE)]
            if len(rows) == 0:
                return lists
            rest = self.masked([lambda block: np.stack([self._closed(own) for own in lists.items[block]])])
            best = rank(rest.ranking.take(rows), self.depth)

    def _closed(self, chosen: np.ndarray) -> np.ndarray:
        """The bits of the items that a list with these can no longer take."""
        closed = np.zeros(self.ranking.scorer.n_items, bool)
        closed[chosen := chosen[chosen != NONE]] = True
        for categories, most in self.caps:
            closed |= categories @ (categories[chosen].sum(axis=0) >= most)
        return np.packbits(closed)


def _within_caps(caps: Sequence[Cap], chosen: np.ndarray, offered: np.ndarray, k: int) -> list[int]:
    """The places of the offered items that a list takes, in order, after those that it has."""
    counts = [Counter(category for item in chosen for category in cap.of(item)) for cap in caps]
    places: list[int] = []
    for place, item in enumerate(offered[offered != NONE].tolist()):
        if len(chosen) + len(places) == k:
            break
        needed = [(count, cap.of(item), cap.most) for count, cap in zip(counts, caps, strict=True)]
        if all(count[category] < most for count, categories, most in needed for category in categories):
            places.append(place)
            for count, categories, _ in needed:
                count.update(categories)
    return places


def best_together(requests: Sequence[Request]) -> list[Lists]:
    """The `best` of requests of one query each, from one ranking for all that have the same scorer."""
    kinds = defaultdict(list)
    found: dict[Request, Lists] = {}
    for request in requests:
        kinds[request.ranking.scorer, request.ranking.exclude_seen].append(request)
    for (scorer, exclude_seen), alike in kinds.items():
        histories = joined([request.ranking.histories for request in alike])
        ranking = Ranking(scorer, histories, exclude_seen, _joined_masks(alike, scorer.n_items))
        items, scores, popular = rank(ranking, max(request.depth for request in alike))
        found |= {
            request: Lists(items[[row]], scores[[row]], popular[[row]]) for row, request in enumerate(alike)
        }
    return [found[request] for request in requests]


def _joined_masks(requests: Sequence[Request], n_items: int) -> list[Mask]:
    if not any(request.ranking.masks for request in requests):
        return []
    bits = np.zeros((len(requests), -(-n_items // 8)), np.uint8)
    for row, request in enumerate(requests):
        for mask in request.ranking.masks:
            bits[row : row + 1] |= mask(np.zeros(1, int))
    return [bits.__getitem__]
