"""What a run returns."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from hgrec_jax.evaluation.evaluator import describe
from hgrec_jax.serving.recommender import Recommender


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Result:
    """Printing it gives the table of test metrics, with its protocol.

    Attributes:
        metrics: the test scores, by names such as "ndcg@10".
        queries: a row for each test query, with its user, history length, lifespan and scores.
        baselines: the test scores of "popularity" and of the config's baselines, under the same protocol.
        validation: the validation scores of the chosen epoch.
        protocol: the split, the kind of ranking, and counts of what could not be scored.
        history: a row for each epoch, with the mean of each loss term, the validation scores and the time.
        params: the parameters of the chosen epoch, as `model.apply` takes them.
        seconds: the whole run, from loading the data to the test scores.
    """

    model_name: str
    metrics: dict[str, float]
    queries: pd.DataFrame
    baselines: dict[str, dict[str, float]]
    validation: dict[str, float]
    protocol: dict[str, Any]
    history: pd.DataFrame
    best_epoch: int
    params: Any
    recommender: Recommender
    seconds: float

    def __repr__(self) -> str:
        others = {name: row for name, row in self.baselines.items() if name != self.model_name.lower()}
        table = pd.DataFrame({self.model_name: self.metrics} | others).to_string(float_format="%.4f")
        chosen = f"epoch {self.best_epoch} of {len(self.history)}" if self.best_epoch else "no epochs"
        chosen += ", chosen on validation; " if self.best_epoch and self.validation else "; "
        return "\n".join([f"Test metrics ({chosen}{self.seconds:.0f} s)", table, *describe(self.protocol)])


def summary(result: Result) -> dict[str, Any]:
    """The part of a result that `metrics.json` and `--json` hold."""
    keys = ("metrics", "baselines", "validation", "protocol", "best_epoch", "seconds")
    return {"model": result.model_name} | {key: getattr(result, key) for key in keys}
