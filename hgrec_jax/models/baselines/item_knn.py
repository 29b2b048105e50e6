"""Item-kNN: items are alike when the same users, or sessions, hold them."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
import pandas as pd
import scipy.sparse

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.fields import Positive, Rate, Size, Weight
from hgrec_jax.graphs.trends import faded_events
from hgrec_jax.models.baselines.neighbors import NeighborModel, Similarities
from hgrec_jax.models.stock import Candidate, Turn, recency_fields, recency_grid

_QUICK_PAIRS = 2e7
_HALF_LIFE, _FADED_AWAY, _MOST_RECENT_EVENTS = 0.5, 1 / 64, 3_000_000


class ItemKNN(NeighborModel):
    """`s(i, j) = c_ij / (c_i^(1 - to_power) c_j^to_power + shrink)`, which is the cosine by default.

    `c` counts the users that hold the items. In `c_ij`, a user with n items counts as `n^-user_power`.

    Attributes:
        items_per_user: only so many of a user's latest items count, since n items make n² pairs.
        half_life: in the log's time scale, as docs/blending.md defines it.
            With it, the events of `j` fade in `c_ij` and in `c_j`, which gains 1.
    """

    shrink: Weight = 0.0
    history: Size = 50
    items_per_user: Size | None = 1000
    to_power: Rate = 0.5
    user_power: Weight = 0.0
    half_life: Positive | None = None

    tuned_fields: ClassVar = {"decay": 0.7, "shrink": 20.0}
    untimed_fields: ClassVar = {"decay": 1.0, "history": 200}  # no event is more recent than another

    @classmethod
    def candidates(cls, train: Interactions, exclude_seen: bool) -> dict[str, Candidate]:
        quick = cls(**recency_fields(train), user_power=0.5, items_per_user=_quick_items_per_user(train))
        powers = {"to_power": (0.0, 0.15, 0.3, 0.45, 0.6), "user_power": (0.0, 0.25, 0.5, 0.75, 1.0)}
        grid = recency_grid(train) | powers
        # It says who prefers an item of the day, and leaves to the trend how many take it.
        recent = quick.clone(half_life=_HALF_LIFE, to_power=0.8, decay=0.95, neighbors=400)
        return {
            "itemknn": Candidate(
                quick.clone(to_power=0.3), Turn.FIRST, None, grid, {"decay"}, is_needed=True
            ),
            "recent neighbours": Candidate(recent, Turn.FIRST, _obstacle_to_fading(train)),
        }

    def seconds_to_start(self, train: Interactions, n_queries: int) -> float:
        sizes = np.minimum(np.diff(train.offsets), min(self.items_per_user or train.n_items, train.n_items))
        pairs = np.square(sizes, dtype=float).sum()
        return min(5e-8 * pairs, 5e-9 * pairs + 5e-8 * train.n_items**2)

    def similarities(self, train: Interactions) -> Similarities:
        held = _latest_items(train, self.items_per_user).weighted_matrix()
        holders, sizes = held.T.tocsr(), np.diff(held.indptr)
        totals = totals_to = holders.power(2).sum(axis=1)
        if self.half_life is not None:
            held = _faded_matrix(train, self.half_life, self.items_per_user)
            totals_to = held.sum(axis=0) + 1
        left, right = totals ** (1 - self.to_power), totals_to**self.to_power
        lengths = np.diff(held.indptr)
        held.data *= np.repeat((sizes.clip(1) ** -float(self.user_power)).astype(np.float32), lengths)

        def rows_of(items: slice) -> scipy.sparse.csr_array:
            shared = holders[items] @ held
            shared.data /= (
                np.repeat(left[items], np.diff(shared.indptr)) * right[shared.indices] + self.shrink
            )
            return shared

        return Similarities(
            rows_of, np.minimum(holders @ lengths.astype(np.float32), train.n_items).astype(int)
        )


def _obstacle_to_fading(train: Interactions) -> str | None:
    if train.times is None:
        return "the log has no times"
    is_large = np.count_nonzero(faded_events(train, _HALF_LIFE) > _FADED_AWAY) > _MOST_RECENT_EVENTS
    return "too many recent events for a second set of neighbours" if is_large else None


def _quick_items_per_user(train: Interactions) -> int:
    sizes = np.diff(train.offsets).astype(float)
    fitting = (most for most in (1000, 500, 200) if np.square(sizes.clip(max=most)).sum() <= _QUICK_PAIRS)
    return next(fitting, 100)


def _faded_matrix(train: Interactions, paces: float, most: int | None) -> scipy.sparse.csr_array:
    left = faded_events(train, paces)
    recent = replace(train, weights=left if train.weights is None else left * train.weights)
    return _latest_items(recent.take(left > _FADED_AWAY), most).weighted_matrix()


def _latest_items(train: Interactions, most: int | None) -> Interactions:
    """Each user's events with their latest `most` distinct items. A user with n items makes n² pairs."""
    counts = np.diff(train.offsets)
    if most is None or counts.max() <= most:
        return train
    heavy = np.flatnonzero(counts[train.users] > most)[::-1]
    latest = heavy[~pd.Series(train.pair_numbers()[heavy]).duplicated().to_numpy()]
    ages = pd.Series(latest).groupby(train.users[latest]).cumcount().to_numpy()
    keep = counts[train.users] <= most
    keep[latest[ages < most]] = True
    return train.take(keep)
