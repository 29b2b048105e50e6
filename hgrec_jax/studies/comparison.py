"""What `compare` returns: its runs, and their means, intervals and tests."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hgrec_jax.errors import HgrecError, unknown_name
from hgrec_jax.evaluation.evaluator import describe
from hgrec_jax.evaluation.report import OWN_MOST_BOUGHT, headline
from hgrec_jax.studies import markup
from hgrec_jax.studies.significance import LEVEL, half_interval, holm, paired_p


class Run(NamedTuple):
    label: str
    seed: int
    summary: dict[str, Any]
    queries: pd.DataFrame


class Comparison:
    """Printing it gives the table, with its protocol.

    Attributes:
        runs: a row for each finished run: label, seed, test metrics and seconds.
        failures: the error of each run that failed, by label and seed.
    """

    def __init__(
        self, runs: list[Run], metrics: list[str], reference: str, failures: dict[tuple[str, int], str]
    ) -> None:
        self._runs, self.metrics, self.reference, self.failures = runs, metrics, reference, failures
        self.runs = pd.DataFrame(
            {"label": run.label, "seed": run.seed}
            | {metric: run.summary["metrics"][metric] for metric in metrics}
            | {"seconds": run.summary["seconds"]}
            for run in runs
        )

    def to_frame(self) -> pd.DataFrame:
        """A row for each label. A metric has three columns: its mean, `±` half its interval, and `p`."""
        by_label, p_values = self.runs.groupby("label", sort=False), self._p_values()
        table = pd.DataFrame(index=by_label.size().index)
        for metric in self.metrics:
            table[metric] = by_label[metric].mean()
            table[f"{metric} ±"] = by_label[metric].agg(half_interval)
            table[f"{metric} p"] = [p_values.get((label, metric), np.nan) for label in table.index]
        return table.assign(seeds=by_label.size(), seconds=by_label["seconds"].mean())

    def by(
        self, column: str, edges: Sequence[float] | None = None, metric: str | None = None
    ) -> pd.DataFrame:
        """One metric for groups of test queries, with each group's size.

        Args:
            column: "history", the events before a query, or "lifespan", the days since the first of them.
            edges: the upper ends of all groups but the last. The default is the quartiles.
        """
        first, metric = self._runs[0].queries, self.metrics[0] if metric is None else metric
        if column not in (columns := [name for name in ("history", "lifespan") if name in first]):
            raise unknown_name("column of these queries:", column, columns)
        if metric not in (metrics := [name for name in self.metrics if name in first]):
            raise unknown_name("metric by query:", metric, metrics)
        cuts = first[column].quantile([0.25, 0.5, 0.75], interpolation="lower") if edges is None else edges
        if len(ends := np.unique(np.asarray(cuts, float))) == 0:
            raise HgrecError("edges must hold at least one number, such as [5]")
        names = [*(f"up to {end:.4g}" for end in ends), f"over {ends[-1]:.4g}"]
        groups = np.searchsorted(ends, first[column])
        scores = pd.DataFrame({label: self._by_query(label, metric) for label in self.runs["label"].unique()})
        table = pd.concat(
            [pd.Series(groups).value_counts().rename("queries"), scores.groupby(groups).mean()], axis=1
        )
        return (
            table.sort_index()
            .rename(index=dict(enumerate(names)))
            .rename_axis(column)
            .rename_axis(metric, axis=1)
        )

    def to_markdown(self) -> str:
        return markup.markdown(self._cells(), self._notes())

    def to_latex(self) -> str:
        """A `tabular` for the booktabs package, with the notes as comments."""
        return markup.latex(self._cells(), self._notes())

    def __repr__(self) -> str:
        return markup.text(self._cells(), self._notes())

    def _repr_html_(self) -> str:
        return markup.html(self._cells(), self._notes())

    def _by_query(self, label: str, metric: str) -> np.ndarray:
        return np.mean([run.queries[metric] for run in self._runs if run.label == label], axis=0)

    def _p_values(self) -> dict[tuple[str, str], float]:
        labels, first = list(self.runs["label"].unique()), self._runs[0].queries
        if self.reference not in labels:
            return {}
        tests = {
            (label, metric): paired_p(
                self._by_query(label, metric),
                self._by_query(self.reference, metric),
                first["user"].to_numpy(),
            )
            for label in labels
            for metric in self.metrics
            if label != self.reference and metric in first  # coverage has no value for a query
        }
        return dict(zip(tests, holm(np.array(list(tests.values()))), strict=True))

    def _cells(self) -> list[list[str]]:
        first, apart = self._runs[0].summary, headline(self.metrics)
        # A run that an earlier release kept has no such scores.
        kinds = [
            kind
            for kind, scores in first.get("by_target", {}).items()
            if apart in scores["metrics"] and all("by_target" in run.summary for run in self._runs)
        ]
        rows = [["", *self.metrics, *(f"{apart}, {kind}" for kind in kinds), "seeds", "seconds"]]
        for label, row in self.to_frame().iterrows():
            scores = [
                f"{row[metric]:.4f}"
                + ("" if np.isnan(half := row[f"{metric} ±"]) else f" ± {half:.4f}")
                + (" *" if row[f"{metric} p"] < LEVEL else "")
                for metric in self.metrics
            ]
            own = [run.summary for run in self._runs if run.label == label]
            scores += [
                f"{np.mean([run['by_target'][kind]['metrics'][apart] for run in own]):.4f}" for kind in kinds
            ]
            rows.append([str(label), *scores, f"{row['seeds']:.0f}", f"{row['seconds']:.0f}"])
        models = {run.summary["model"].lower() for run in self._runs}
        for name in ("popularity", OWN_MOST_BOUGHT):
            if name in first["baselines"] and name not in models:
                values = [first["baselines"][name][metric] for metric in self.metrics]
                values += [first["by_target"][kind]["baselines"][name][apart] for kind in kinds]
                rows.append([f"({name})", *(f"{value:.4f}" for value in values), "", ""])
        return rows

    def _notes(self) -> list[str]:
        notes = ["Test scores: the mean over seeds ± half its 95% interval"]
        if tests := len(self._p_values()):
            test = f"paired t-test over users, p < {LEVEL} after Holm's correction for {tests} tests"
            notes.append(f"* differs from {self.reference}: {test}")
        failed = [
            f"{label} failed with seed {seed}: {error}" for (label, seed), error in self.failures.items()
        ]
        return [*notes, *describe(self._runs[0].summary["protocol"]), *failed]
