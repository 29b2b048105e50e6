"""Transitions: which items have followed the ones in a history."""

from typing import ClassVar

import numpy as np
import scipy.sparse

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.item_sets import sorted_with_places
from hgrec_jax.fields import Decay, Size, Weight
from hgrec_jax.models.baselines.neighbors import NeighborModel, Similarities
from hgrec_jax.models.on_host import by_rows
from hgrec_jax.models.stock import Candidate, Turn, needs_order


class Transitions(NeighborModel):
    """`s(i, j) = T_ij / ((n_i + shrink)^from_power (n_j + shrink)^to_power)`, where `n` is popularity.

    `T_ij` adds `weight / d` for each event of `j` that follows one of `i` by `d ≤ window` steps.
    """

    decay: Decay = 0.5
    window: Size = 5
    shrink: Weight = 5.0
    from_power: Weight = 0.7
    to_power: Weight = 0.2
    history: Size = 20

    repeated: ClassVar = ("window",)

    @classmethod
    def candidates(cls, train: Interactions, exclude_seen: bool) -> dict[str, Candidate]:
        grid = {"decay": (0.3, 0.5, 0.7, 0.9), "to_power": (0.0, 0.2, 0.4), "window": (2, 5, 10, 20)}
        return {"transitions": Candidate(cls(), Turn.FIRST, needs_order(train), grid, {"decay"})}

    def seconds_to_start(self, train: Interactions, n_queries: int) -> float:
        return 1e-7 * self.window * len(train)

    def similarities(self, train: Interactions) -> Similarities:
        totals, counts = train.popularity() + self.shrink, train.item_counts()
        left, right = totals**self.from_power, totals**self.to_power
        by_item = sorted_with_places(train.items)[1].astype(np.int32)
        starts = np.append(0, np.cumsum(counts))
        steps = np.arange(1, self.window + 1, dtype=np.int32)

        def rows_of(items: slice) -> scipy.sparse.csr_array:
            events = by_item[starts[items.start] : starts[items.stop], None]
            follows = steps < train.offsets[train.users[events] + 1] - events
            later = (events + steps)[follows]
            weights = np.broadcast_to(1 / steps.astype(np.float32), follows.shape)[follows]
            if train.weights is not None:
                weights *= train.weights[later]
            rows = np.repeat(train.items[events[:, 0]] - items.start, follows.sum(axis=1))
            found = by_rows(rows, train.items[later], weights, (items.stop - items.start, train.n_items))
            found.sum_duplicates()
            found.data /= np.repeat(left[items], np.diff(found.indptr)) * right[found.indices]
            return found

        return Similarities(rows_of, self.window * counts)
