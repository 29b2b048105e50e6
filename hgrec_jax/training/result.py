"""What a run returns."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
from tabulate import tabulate

from hgrec_jax.evaluation.evaluator import describe
from hgrec_jax.evaluation.metrics import check_metrics
from hgrec_jax.evaluation.overview import log_overview, sentence
from hgrec_jax.evaluation.report import Report, headline
from hgrec_jax.fields import check_value
from hgrec_jax.models.contract import Graphs, Variables
from hgrec_jax.serving.recommender import Recommender
from hgrec_jax.splits.protocol import Metric, Metrics, Protocol


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Result(Report):
    """A report of the test part, with the training that led to it.

    Attributes:
        validation: the validation scores of the chosen epoch, which is `best_epoch`, counted from 1.
        history: a row for each epoch, with the mean of each loss term, the validation scores and the time.
        params, graphs: those of the chosen epoch, or of the refit, as `model.apply` takes them.
        recommender: it holds the test events as history, so score `lists` and never the recommender's.
        seconds: the whole run, from loading the data to the test scores.
        origin: the "version" and "commit" of the package, the "data_digest" and the "settings" that made it.
        leaderboard: for a blend, a row for each member: its validation score, its time and what became of it.
        weights: for a blend, what one standard deviation in each member's or signal's inputs adds to the
            score of a query's best item.
    """

    validation: dict[str, float]
    history: pd.DataFrame
    best_epoch: int
    params: Variables
    graphs: Graphs
    recommender: Recommender
    seconds: float
    origin: dict[str, Any]
    leaderboard: pd.DataFrame | None
    weights: dict[str, float] | None
    _protocol: Protocol  # these two let it stand in a comparison
    _seed: int
    _scoring: Callable[[Sequence[Metric]], dict[str, Any]]

    def with_metrics(self, metrics: Sequence[Metric]) -> "Result":
        """A copy in which the tested model and the baselines are scored with these. Nothing is trained."""
        check_value("metrics", metrics, Metrics)
        check_metrics(metrics)
        return replace(self, **self._scoring(metrics), _protocol=replace(self._protocol, metrics=metrics))

    def _brief(self) -> str:
        """What `hgrec train` prints unless it is asked for more."""
        assert self.overview is not None
        row = self._table().loc[[headline(list(self.metrics))]].to_string(float_format="%.4f")
        return "\n".join([sentence(self.overview, self.protocol), "", row, describe(self.protocol)[0]])

    def _details(self) -> str:
        if self.leaderboard is not None:
            return f"{self._blend_as_text()}\n\nTest metrics ({self.seconds:.0f} s)\n{super()._details()}"
        chosen = f"epoch {self.best_epoch} of {len(self.history)}" if self.best_epoch else "no epochs"
        chosen += ", chosen on validation; " if self.best_epoch and self.validation else "; "
        return f"Test metrics ({chosen}{self.seconds:.0f} s)\n{super()._details()}"

    def _blend_as_text(self) -> str:
        assert self.leaderboard is not None and self.weights is not None
        rows = self.leaderboard.astype(object).where(self.leaderboard.notna(), None)
        table = tabulate(
            rows, "keys", "plain", floatfmt=("", ".4f", ".0f"), missingval="", disable_numparse=[0]
        )
        return f"{table}\nWeights: " + ", ".join(f"{name} {x:.2f}" for name, x in self.weights.items())

    def summary(self) -> dict[str, Any]:
        summary = super().summary() | {
            key: getattr(self, key) for key in ("validation", "best_epoch", "seconds", "origin")
        }
        summary["log"] = log_overview(self._protocol.data)
        if self.leaderboard is None:
            return summary
        return summary | {
            "leaderboard": json.loads(self.leaderboard.to_json(orient="index")),
            "weights": self.weights,
        }
