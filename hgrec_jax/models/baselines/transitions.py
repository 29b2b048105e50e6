"""Transitions: which items have followed the ones in a history."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import scipy.sparse

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.fields import Decay, Size, Weight
from hgrec_jax.models.baselines.neighbors import NeighborModel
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
        return {"transitions": Candidate(cls(), Turn.COUNTS, needs_order(train), grid, {"decay"})}

    def seconds_to_start(self, train: Interactions, n_queries: int) -> float:
        return 3e-7 * self.window * len(train)

    def similarities(self, train: Interactions) -> Iterator[scipy.sparse.csr_array]:
        weights = np.ones(len(train), np.float32) if train.weights is None else train.weights
        counts = scipy.sparse.csr_array((train.n_items,) * 2, dtype=np.float32)
        for steps in range(1, self.window + 1):
            later = steps + np.flatnonzero(train.users[steps:] == train.users[:-steps])
            pairs = train.items[later - steps], train.items[later]
            counts += scipy.sparse.csr_array((weights[later] / steps, pairs), counts.shape)
        totals = train.popularity() + self.shrink
        rows = np.repeat(np.arange(train.n_items), np.diff(counts.indptr))
        counts.data /= totals[rows] ** self.from_power * totals[counts.indices] ** self.to_power
        yield counts
