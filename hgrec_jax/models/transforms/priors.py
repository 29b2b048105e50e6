"""A number for each item that is added to its scores once the model is trained.

Training cannot learn these: a model memorises its rare targets, and knows nothing of what comes after them.
"""

from dataclasses import field

import jax
import numpy as np

from hgrec_jax.batching.queries import Queries
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.fields import Weight
from hgrec_jax.graphs.trends import lift_of
from hgrec_jax.layers.arrays import lookup
from hgrec_jax.models.contract import Graphs, Model

PRIOR = "score_prior"


class WithPriors(Model):
    """Put it before a model's class, as in `class Mine(WithPriors, SHT)`.

    After training, an item with `n` events gains `popularity_prior · log(1 + n)` and
    `trend_prior · log((r + 0.3) / (e + 0.3))`. `r` is its fading count of events, and `e` is what `r` would
    be if they were spread like all events.
    """

    popularity_prior: Weight = field(default=0.0, kw_only=True)
    trend_prior: Weight = field(default=0.0, kw_only=True)

    def graphs(self, train: Interactions) -> Graphs:
        if not self.popularity_prior and not self.trend_prior:
            return super().graphs(train)
        prior = self.popularity_prior * np.log1p(train.item_counts())
        if self.trend_prior:
            prior += self.trend_prior * lift_of(train)
        return super().graphs(train) | {PRIOR: prior.astype(np.float32)}

    def __call__(self, graphs: Graphs, queries: Queries, items: jax.Array | None = None) -> jax.Array:
        return with_prior(super().__call__(graphs, queries, items), graphs.get(PRIOR), items)


def with_prior(scores: jax.Array, prior: jax.Array | None, items: jax.Array | None) -> jax.Array:
    return scores if prior is None else scores + lookup(prior, items)
