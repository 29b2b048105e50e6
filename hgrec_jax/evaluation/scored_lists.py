"""The lists that a held-out part was scored on, and the metrics that need them."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Real

import numpy as np
import pandas as pd

from hgrec_jax.data.ids import NONE
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.item_sets import looked_up
from hgrec_jax.errors import HgrecError
from hgrec_jax.evaluation.metrics import parse_metric
from hgrec_jax.evaluation.variety import VARIETY
from hgrec_jax.splits.holdout import Holdout
from hgrec_jax.splits.protocol import Metric, metric_name


@dataclass(frozen=True, eq=False)
class ScoredLists:
    """`items` and `scores` are `[queries, k]`. The tables in raw ids are made on demand."""

    items: np.ndarray
    scores: np.ndarray
    held: Holdout
    known: Interactions

    @cached_property
    def hits(self) -> np.ndarray:
        return looked_up(self.held.answers, self.items) > 0

    @cached_property
    def lists(self) -> pd.DataFrame:
        rows, ranks = np.nonzero(listed := self.items != NONE)
        return pd.DataFrame(
            {
                "query": self.held.facts["query"][rows],
                "rank": ranks + 1,
                "item": self.known.item_ids[self.items[listed]],
                "score": self.scores[listed],
                "hit": self.hits[listed],
            }
        )

    @cached_property
    def targets(self) -> pd.DataFrame:
        rows, items = self.held.targets.nonzero()
        return pd.DataFrame({"query": self.held.facts["query"][rows], "item": self.held.target_ids[items]})

    def measure(self, metric: Metric) -> np.ndarray:
        """A value for each query, or one number, of a metric of variety or of the user's own."""
        if not callable(metric):
            name, k = parse_metric(metric)
            return VARIETY[name](self.items[:, :k], self.known)
        value = metric(self.lists.copy(), self.targets.copy())
        queries = pd.Index(self.held.facts["query"])
        if isinstance(value, pd.Series) and value.index.is_unique and value.index.isin(queries).all():
            value = value.astype(float).reindex(queries, fill_value=0)
        elif not isinstance(value, Real) and getattr(value, "shape", None) != ():
            raise HgrecError(
                f"the metric {metric_name(metric)!r} must return a number, or a pandas Series by query"
            )
        if not np.isfinite(values := np.asarray(value, float)).all():
            raise HgrecError(f"the metric {metric_name(metric)!r} gave a value that is not finite")
        return values
