"""What a run returns."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from hgrec_jax.evaluation.report import Report
from hgrec_jax.serving.recommender import Recommender


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Result(Report):
    """A report of the test part, with the training that led to it.

    Attributes:
        validation: the validation scores of the chosen epoch.
        history: a row for each epoch, with the mean of each loss term, the validation scores and the time.
        params: the parameters of the chosen epoch, as `model.apply` takes them.
        seconds: the whole run, from loading the data to the test scores.
    """

    validation: dict[str, float]
    history: pd.DataFrame
    best_epoch: int
    params: Any
    recommender: Recommender
    seconds: float

    def __repr__(self) -> str:
        chosen = f"epoch {self.best_epoch} of {len(self.history)}" if self.best_epoch else "no epochs"
        chosen += ", chosen on validation; " if self.best_epoch and self.validation else "; "
        return f"Test metrics ({chosen}{self.seconds:.0f} s)\n{super().__repr__()}"

    def summary(self) -> dict[str, Any]:
        return super().summary() | {
            key: getattr(self, key) for key in ("validation", "best_epoch", "seconds")
        }
