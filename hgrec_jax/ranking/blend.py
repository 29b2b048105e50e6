"""A blend: its members' best items are the candidates, and a small ranker puts them in order."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from hgrec_jax.data.histories import Histories
from hgrec_jax.data.ids import NONE
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.item_sets import Cells
from hgrec_jax.data.sort_keys import falling_in_rows
from hgrec_jax.devices import Devices
from hgrec_jax.ranking.block_scores import MOST_ENTRIES, BlockScores
from hgrec_jax.ranking.excluded import Excluded
from hgrec_jax.ranking.scorers import ModelScorer, Scorer
from hgrec_jax.ranking.signals import Signals
from hgrec_jax.ranking.top_k import Best, Entries, Ties, best_of

# A member's scores are measured from its DEPTH-th best, and its first NOMINEES items are candidates.
DEPTH, NOMINEES = 100, 50
MEMBER_INPUTS = 3  # the ranker has these for each member, and then the signals

Ranker = dict[str, Any]
BY_INPUT = ("mean", "scale", "linear", "hidden")  # its arrays that have a row for each input


@dataclass(frozen=True, kw_only=True, eq=False)
class BlendScorer(Scorer):
    """The items that are not candidates follow those that are, by the sum of the members' scaled scores.

    Attributes:
        ranker: the arrays of `ranker_inputs` and `ranker_scores`.
        exclude_seen: whether the items of a query's history are passed over as candidates.
    """

    members: dict[str, ModelScorer]
    signals: Signals
    ranker: Ranker
    exclude_seen: bool

    name: ClassVar[str] = "Blend"
    item_vectors: ClassVar[None] = None

    @classmethod
    def of(
        cls, members: dict[str, ModelScorer], signals: Signals, ranker: Ranker, exclude_seen: bool
    ) -> "BlendScorer":
        first = next(iter(members.values()))
        return cls(
            members=members,
            signals=signals,
            ranker=ranker,
            exclude_seen=exclude_seen,
            popularity=first.popularity,
            history_length=max(signals.history, *(member.history_length for member in members.values())),
            devices=first.devices,
        )

    @property
    def models(self) -> list[ModelScorer]:
        return list(self.members.values())

    @property
    def params(self) -> dict[str, Any]:
        return {name: member.params for name, member in self.members.items()}

    @property
    def graphs(self) -> dict[str, Any]:
        return {name: member.graphs for name, member in self.members.items()}

    @property
    def _compiled(self) -> list[ModelScorer]:
        return [member for member in self.models if member.compiled_length is not None]

    @property
    def compiled_length(self) -> int | None:
        return max((member.history_length for member in self._compiled), default=None)

    @property
    def is_sparse(self) -> bool:
        return all(member.is_sparse for member in self.models)

    @property
    def scratch(self) -> int:
        """The members take turns, and their scores are held until all are known."""
        return sum(not member.is_sparse for member in self.models) * self.n_items + max(
            member.scratch for member in self._compiled
        )

    def is_whole(self) -> bool:
        """Whether its own arrays are finite, and fit its members and its items."""
        if not self.signals.is_whole(self.n_items):
            return False
        n_inputs = MEMBER_INPUTS * len(self.members) + sum(self.signals.sizes.values())
        return (
            all(np.isfinite(array).all() for array in self.ranker.values())
            and self.ranker["spreads"].shape == (len(self.members),)
            and all(len(self.ranker[name]) == n_inputs for name in BY_INPUT)
            and self.ranker["hidden"].shape[1:] == self.ranker["bias"].shape == self.ranker["output"].shape
        )

    def with_models(self, models: list[ModelScorer], train: Interactions) -> "BlendScorer":
        members = dict(zip(self.members, models, strict=True))
        return self.of(members, self.signals.of_another(train), self.ranker, self.exclude_seen)

    def with_wider_models(self, models: list[ModelScorer], numbers: np.ndarray) -> "BlendScorer":
        members = dict(zip(self.members, models, strict=True))
        return self.of(
            members, self.signals.among(models[0].n_items, numbers), self.ranker, self.exclude_seen
        )

    def on(self, devices: Devices) -> "BlendScorer":
        members = {name: member.on(devices) for name, member in self.members.items()}
        return replace(self, members=members, devices=devices)

    def for_lists(self, exclude_seen: bool) -> Scorer:
        return self if exclude_seen == self.exclude_seen else self._opposite

    @cached_property
    def _opposite(self) -> "BlendScorer":
        return replace(self, exclude_seen=not self.exclude_seen)

    @cached_property
    def prior(self) -> np.ndarray:
        """It only orders the items for which no member has any evidence."""
        return np.float32(0.01) * np.log1p(self.popularity)

    def scores(self, histories: Histories, length: int) -> BlockScores:
        found = self.candidates(histories, length)
        inputs = ranker_inputs(found.leads, found.ranks, found.signals, self.ranker["spreads"])
        return _BlendScores(self, found, ranker_scores(self.ranker, inputs))

    def candidates(self, histories: Histories, length: int) -> "Candidates":
        excluded = Excluded(histories.seen_cells(self.n_items, self.exclude_seen))
        scores, tops = [], []
        for member in self.models:  # its best are found while its scores are in the processor's cache
            scores.append(member.scores(histories, min(length, member.history_length)))
            tops.append(scores[-1].best(min(DEPTH, self.n_items), excluded, None))
        floors = np.array([_lowest_finite(top.scores) for top in tops])

        nominees = [
            np.where(top.scores > floor[:, None], top.items, NONE)[:, :NOMINEES]
            for top, floor in zip(tops, floors, strict=True)
        ]
        table = np.hstack([*nominees, self.signals.trending[self.signals.periods(histories)]])
        rows, items = (table != NONE).nonzero()[0], table[table != NONE]
        is_open = ~excluded.seen.holds(rows, items)
        cells = Cells.of(rows[is_open], items[is_open], excluded.seen.shape)

        standings = [_standing(cells, *member) for member in zip(scores, tops, floors, strict=True)]
        leads, ranks = map(np.array, zip(*standings, strict=True))
        return Candidates(cells, scores, floors, leads, ranks, self.signals.at(cells, histories))


TrainedScorer = ModelScorer | BlendScorer


@dataclass(frozen=True, eq=False)
class Candidates:
    """Those of a block of queries, and what the ranker is told of each.

    Attributes:
        scores: each member's, of all items.
        floors: `[members, queries]` each one's DEPTH-th score.
        leads: `[members, cells]` a score above its floor.
        ranks: `[members, cells]` from 1, where equal scores all take the last of their places.
        signals: `[signals, cells]`.
    """

    cells: Cells
    scores: list[BlockScores]
    floors: np.ndarray
    leads: np.ndarray
    ranks: np.ndarray
    signals: np.ndarray


def _lowest_finite(best: np.ndarray) -> np.ndarray:
    return np.nan_to_num(best.min(axis=1, where=best > -np.inf, initial=np.inf), posinf=0)


def _standing(
    cells: Cells, scores: BlockScores, top: Best, floors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """One member's leads and ranks."""
    rows, items = cells.rows_and_columns
    own = scores.at(rows, items)
    leads = np.where(np.isfinite(own), own - floors[rows], 0)
    above, (n_queries, depth) = np.flatnonzero(leads > 0), top.scores.shape
    ordered = falling_in_rows(np.arange(n_queries)[:, None], top.scores).ravel()
    ranks = np.full(len(cells), DEPTH, np.float32)
    ranks[above] = (
        np.searchsorted(ordered, falling_in_rows(rows[above], own[above]), "right") - depth * rows[above]
    )
    return leads, ranks


def ranker_inputs(
    leads: np.ndarray, ranks: np.ndarray, signals: np.ndarray, spreads: np.ndarray
) -> np.ndarray:
    """`[inputs, cells]`. `spreads` has the usual lead of each member's best item, which sets its scale."""
    leads = leads / spreads[:, None]
    of_members = [np.log(DEPTH / ranks), np.log1p(10 * leads.clip(0)), leads.clip(-2, 0)]
    return np.vstack([np.stack(of_members, axis=1).reshape(MEMBER_INPUTS * len(leads), -1), signals])


def standardized(inputs: np.ndarray, mean: np.ndarray, scale: np.ndarray) -> np.ndarray:
    x = inputs - mean[:, None]
    x *= scale[:, None]
    return x.clip(-10, 10, out=x)


def ranker_scores(ranker: Ranker, inputs: np.ndarray) -> np.ndarray:
    """A weighted sum of the standardised inputs, plus one small hidden layer."""
    used = np.flatnonzero(ranker["scale"])
    x = standardized(inputs[used], ranker["mean"][used], ranker["scale"][used])
    # In float32, a product's last digit would depend on a cell's place, and equal inputs would not tie.
    sums = np.vstack([ranker["linear"][used], ranker["hidden"][used].T], dtype=float) @ x.astype(float)
    hidden = np.maximum(sums[1:] + ranker["bias"][:, None], 0)
    return (sums[0] + ranker["output"] @ hidden).astype(np.float32)


@dataclass(frozen=True, eq=False)
class _BlendScores(BlockScores):
    """The other items are scored only where a list has too few candidates."""

    blend: BlendScorer
    found: Candidates
    ranked: np.ndarray

    def best(self, k: int, excluded: Excluded, ties: Ties | None) -> Best:
        n_queries = self.found.cells.shape[0]
        own = Entries(*self.found.cells.rows_and_columns, self.ranked)
        best = best_of(own.take(~excluded.holds(own.rows, own.items)), n_queries, k, ties)
        short = np.flatnonzero(best.items[:, -1] == NONE)
        if len(short) == 0:
            return best
        items = excluded.open_items()
        size = max(1, MOST_ENTRIES // max(1, len(items)))
        for start in range(0, len(short), size):
            rows = short[start : start + size]
            pairs = np.repeat(rows, len(items)), np.tile(items, len(rows))
            own = Entries(*pairs, self.at(*pairs))
            whole = best_of(own.take(~excluded.holds(own.rows, own.items)), n_queries, k, ties)
            best.items[rows], best.scores[rows] = whole.items[rows], whole.scores[rows]
        return best

    def at(self, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        found, spreads = self.found, self.blend.ranker["spreads"]
        scores = self.blend.prior[items] + (self._lowest - len(spreads) - 1)[rows]
        for own, floors, spread in zip(found.scores, found.floors, spreads, strict=True):
            scores += ((own.at(rows, items) - floors[rows]) / spread).clip(-100, 1)
        places, is_found = found.cells.find(rows, items)
        scores[is_found] = self.ranked[places[is_found]]
        return scores

    @cached_property
    def _lowest(self) -> np.ndarray:
        lowest = np.zeros(self.found.cells.shape[0], np.float32)
        np.minimum.at(lowest, self.found.cells.rows_and_columns[0], self.ranked)
        return lowest
