"""What a ranker is fitted and judged on: the candidates of held-out queries, and which of them were taken."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hgrec_jax.data.item_sets import Cells
from hgrec_jax.data.sort_keys import falling_in_rows
from hgrec_jax.evaluation.metrics import accuracy
from hgrec_jax.ranking.blend import MEMBER_INPUTS, NOMINEES, BlendScorer, ranker_inputs
from hgrec_jax.ranking.blocks import Block, for_each_block
from hgrec_jax.splits.holdout import Holdout


@dataclass(frozen=True, kw_only=True, eq=False)
class Examples:
    """The queries that have a target among their candidates, end to end. The others are misses for all.

    Attributes:
        sizes, n_targets, users: each query's number of candidates, of targets, and its user's number.
        shares: what each query counts in its period's mean.
        hits, nominated: for each candidate, whether it was taken, and `[members + 1]` whose it is. The last
            is the trend's.
        inputs: `[candidates, inputs]`, in half precision to save room.
        alone: each member's own lists, as `ordered_hits` gives them.
    """

    members: list[str]
    spreads: np.ndarray
    sizes: np.ndarray
    n_targets: np.ndarray
    users: np.ndarray
    shares: np.ndarray
    hits: np.ndarray
    nominated: np.ndarray
    inputs: np.ndarray
    alone: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, blend: BlendScorer, held: Holdout, spreads: Sequence[float] = ()) -> "Examples":
        """`spreads` are those of its first members, where a ranker has fixed them already."""
        parts = for_each_block(partial(_found, blend, held), blend.blocks(held.histories), blend.devices)
        best_leads = np.hstack([part.best_leads for part in parts]).mean(axis=1)
        own_spreads = np.where(best_leads > 0, best_leads, 1).astype(np.float32)
        own_spreads[: len(spreads)] = spreads
        queries, sizes, hits, nominated = (
            np.concatenate([getattr(part, name) for part in parts])
            for name in ("queries", "sizes", "hits", "nominated")
        )
        leads = np.hstack([part.leads for part in parts])
        inputs = np.empty((len(hits), MEMBER_INPUTS * len(leads) + len(parts[0].signals)), np.float16)
        for part, stop in zip(parts, np.cumsum([len(part.hits) for part in parts]), strict=True):
            own = ranker_inputs(part.leads, part.ranks, part.signals, own_spreads)
            inputs[stop - len(part.hits) : stop] = own.T
        examples = cls(
            members=list(blend.members),
            spreads=own_spreads,
            sizes=sizes,
            n_targets=held.n_targets[queries],
            users=pd.factorize(held.facts["user"][queries])[0],
            shares=np.full(len(queries), 1 / len(held.histories)),
            hits=hits,
            nominated=nominated,
            inputs=inputs,
            alone={},
        )
        alone = map(examples.ordered_hits, leads, nominated.T)
        return replace(examples, alone=dict(zip(blend.members, alone, strict=True)))

    @classmethod
    def joined(cls, periods: Sequence["Examples"]) -> "Examples":
        """They must have the same members and spreads."""
        if len(periods) == 1:
            return periods[0]
        names = "sizes", "n_targets", "users", "shares", "hits", "nominated", "inputs"
        columns: dict[str, Any] = {
            name: np.concatenate([getattr(own, name) for own in periods]) for name in names
        }
        alone = {name: np.concatenate([own.alone[name] for own in periods]) for name in periods[0].members}
        return replace(periods[0], **columns, alone=alone)

    def of_members(self, kept: np.ndarray) -> "Examples":
        """As if the members that are not flagged had never been there."""
        if kept.all():
            return self
        cells, members = self.candidates(kept), np.array(self.members)[kept].tolist()
        return replace(
            self,
            members=members,
            spreads=self.spreads[kept],
            sizes=np.bincount(self.rows[cells], minlength=len(self.sizes)),
            hits=self.hits[cells],
            nominated=self.nominated[cells].compress(np.append(kept, True), axis=1),
            inputs=self.inputs[cells].compress(self.inputs_of(kept), axis=1),
            alone={name: self.alone[name] for name in members},
        )

    @cached_property
    def starts(self) -> np.ndarray:
        return np.append(0, np.cumsum(self.sizes))

    @cached_property
    def rows(self) -> np.ndarray:
        """Each candidate's query."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def candidates(self, kept: np.ndarray) -> np.ndarray:
        """Flags for those of the kept members and of the trend."""
        return np.logical_or.reduce(self.nominated.T[np.append(kept, True)])

    def inputs_of(self, kept: np.ndarray) -> np.ndarray:
        """Flags for the inputs of the kept members, and for the signals."""
        of_members = np.repeat(kept, MEMBER_INPUTS)
        return np.append(of_members, np.ones(self.inputs.shape[1] - len(of_members), bool))

    def ordered_hits(self, scores: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """`[queries, NOMINEES]` flags for the targets in the lists that these scores make of `candidates`."""
        cells = np.flatnonzero(candidates)
        rows = self.rows[cells]
        found = np.flatnonzero(self.hits[cells[np.argsort(falling_in_rows(rows, scores[cells]))]])
        places = found - np.searchsorted(rows, rows[found])
        lists = np.zeros((len(self.sizes), NOMINEES), bool)
        lists[rows[found[places < NOMINEES]], places[places < NOMINEES]] = True
        return lists

    def gains(self, metric: str, lists: np.ndarray) -> np.ndarray:
        """What each query adds to its period's mean."""
        return accuracy(metric, lists, self.n_targets) * self.shares if len(lists) else np.zeros(0)


class _Part(NamedTuple):
    """One block's. `best_leads` is `[members, all its queries]`."""

    best_leads: np.ndarray
    queries: np.ndarray
    sizes: np.ndarray
    hits: np.ndarray
    nominated: np.ndarray
    leads: np.ndarray
    ranks: np.ndarray
    signals: np.ndarray


def _found(blend: BlendScorer, held: Holdout, block: Block) -> _Part:
    histories = held.histories.take(block.rows)
    found = blend.candidates(histories, block.length)
    rows, items = found.cells.rows_and_columns
    n_queries = len(np.unique(block.rows))  # a block ends in repeats
    owners, targets = held.answers[block.rows].nonzero()
    hits = Cells.of(owners, targets, found.cells.shape).holds(rows, items)
    has_hit = np.bincount(rows[hits], minlength=len(block.rows)) > 0
    has_hit[n_queries:] = False
    best_leads = np.zeros(found.floors.shape, np.float32)
    for best, leads in zip(best_leads, found.leads, strict=True):
        np.maximum.at(best, rows, leads)

    kept = np.flatnonzero(has_hit[rows])
    trending = blend.signals.trending[blend.signals.periods(histories)]
    is_trending = (items[kept, None] == trending[rows[kept]]).any(axis=1)
    return _Part(
        best_leads=best_leads[:, :n_queries],
        queries=block.rows[has_hit],
        sizes=np.bincount(rows, minlength=len(block.rows))[has_hit],
        hits=hits[kept],
        nominated=np.column_stack([found.ranks[:, kept].T <= NOMINEES, is_trending]),
        leads=found.leads[:, kept],
        ranks=found.ranks[:, kept],
        signals=found.signals[:, kept].astype(np.float16),
    )
