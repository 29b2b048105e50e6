"""A number for each item that is added to its scores once the model is trained.

Training cannot learn these: a model memorises its rare targets, and knows nothing of what comes after them.
"""

from dataclasses import field

import jax
import numpy as np

from hgrec_jax.batching.queries import Queries
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.fields import Weight
from hgrec_jax.layers.arrays import lookup
from hgrec_jax.models.contract import Graphs, Model

PRIOR = "score_prior"
_HALF_LIFE = 0.05  # as a share of the training events
_SMOOTHING = 0.3  # events


class WithPriors(Model):
    """Put it before a model's class, as in `class Mine(WithPriors, SHT)`. See docs/transforms.md."""

    popularity_prior: Weight = field(default=0.0, kw_only=True)
    trend_prior: Weight = field(default=0.0, kw_only=True)

    def graphs(self, train: Interactions) -> Graphs:
        if not self.popularity_prior and not self.trend_prior:
            return super().graphs(train)
        prior = self.popularity_prior * np.log1p(train.item_counts())
        if self.trend_prior:
            prior += self.trend_prior * _trend(train)
        return super().graphs(train) | {PRIOR: prior.astype(np.float32)}

    def __call__(self, graphs: Graphs, queries: Queries, items: jax.Array | None = None) -> jax.Array:
        return with_prior(super().__call__(graphs, queries, items), graphs.get(PRIOR), items)


def with_prior(scores: jax.Array, prior: jax.Array | None, items: jax.Array | None) -> jax.Array:
    return scores if prior is None else scores + lookup(prior, items)


def _trend(train: Interactions) -> np.ndarray:
    """The log of how many recent events each item has, over how many its overall share would give it."""
    if train.times is None:
        return np.zeros(train.n_items)
    _, moment, sizes = np.unique(train.times, return_inverse=True, return_counts=True)
    share_later = 1 - np.cumsum(sizes)[moment] / len(train)
    recency = 0.5 ** (share_later / _HALF_LIFE)
    recent = np.bincount(train.items, recency, train.n_items)
    expected = train.item_counts() * recency.mean()
    return np.log((recent + _SMOOTHING) / (expected + _SMOOTHING))
