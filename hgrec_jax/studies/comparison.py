"""What `compare` returns: its runs, and their means, intervals and tests."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hgrec_jax.errors import HgrecError, unknown_name
from hgrec_jax.evaluation.evaluator import describe
from hgrec_jax.evaluation.overview import OWN_MOST_BOUGHT, grouped
from hgrec_jax.evaluation.report import headline
from hgrec_jax.evaluation.significance import LEVEL, half_interval, half_interval_over_users, holm, paired_p
from hgrec_jax.studies import markup
from hgrec_jax.studies.paper_table import Columns, PaperTable

GROUPS = ("history", "lifespan", "popularity")


class Run(NamedTuple):
    label: str
    seed: int
    summary: dict[str, Any]
    queries: pd.DataFrame


class Comparison:
    """Printing it gives the table, with its protocol.

    Attributes:
        runs: a row for each finished run: label, seed, test metrics, validation score and seconds.
        failures: the error of each run that failed, by label and seed.
    """

    def __init__(
        self,
        runs: list[Run],
        metrics: list[str],
        reference: str,
        failures: dict[tuple[str, int], str],
        select: str | None = None,
    ) -> None:
        self._runs, self.metrics, self.reference, self.failures = runs, metrics, reference, failures
        has_validation = any(select in run.summary["validation"] for run in runs)
        self._validation = [f"validation {select}"] if has_validation else []
        self.runs = pd.DataFrame(
            {"label": run.label, "seed": run.seed}
            | {metric: run.summary["metrics"][metric] for metric in metrics}
            | dict.fromkeys(self._validation, run.summary["validation"].get(select, np.nan))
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
        table = table.join(by_label[self._validation].mean())
        return table.assign(seeds=by_label.size(), seconds=by_label["seconds"].mean())

    def by(
        self, column: str, edges: Sequence[float] | None = None, metric: str | None = None
    ) -> pd.DataFrame:
        """One metric for groups of test queries, with each group's size.

        A label has two columns: its mean, and `±` half its 95% interval over both seeds and users.

        Args:
            column: "history", the events before a query; "lifespan", the days since the first of them; or
                "popularity", the training events of its target, or their mean over its targets.
            edges: the upper ends of all groups but the last. The default is the quartiles.
        """
        first, metric = self._runs[0].queries, self.metrics[0] if metric is None else metric
        if column not in (columns := [name for name in GROUPS if name in first]):
            raise unknown_name("column of these queries:", column, columns)
        if metric not in (metrics := [name for name in self.metrics if name in first]):
            raise unknown_name("metric by query:", metric, metrics)
        if edges is not None and len(edges) == 0:
            raise HgrecError("edges must hold at least one number, such as [5]")
        names, groups = grouped(first[column].to_numpy(), edges)
        rows = {names[group]: self._of_group(groups == group, metric) for group in np.unique(groups)}
        return pd.DataFrame.from_dict(rows, "index").rename_axis(index=column, columns=metric)

    def _of_group(self, is_in: np.ndarray, metric: str) -> dict[str, float]:
        users = self._runs[0].queries["user"].to_numpy()[is_in]
        row: dict[str, float] = {"queries": len(users)}
        for label in self.runs["label"].unique():
            scores = self._by_seed(label, metric)[:, is_in]
            row[label] = scores.mean()
            row[f"{label} ±"] = half_interval_over_users(scores, users)
        return row

    def to_markdown(self) -> str:
        return markup.markdown(self._cells(), self._notes() + self._choice())

    def to_latex(self, *, seconds: bool = False) -> str:
        """A paper's table, for the booktabs package, with the notes as comments. See `side_by_side`."""
        return PaperTable({"": self._columns()}).to_latex(seconds=seconds)

    def _record(self) -> dict[str, Any]:
        """For `hgrec report`, which is about one label. The test scores play no part in choosing it."""
        frame, metric = self.to_frame(), headline(self.metrics)
        label, chosen_as = self._runs[0].label, "which is listed first"
        for name in self._validation:
            label, chosen_as = frame[name].idxmax(), f"which has the best {name}"
        return {
            "label": label,
            "chosen_as": chosen_as,
            "metric": metric,
            "scores": frame[metric].to_dict(),
            "cells": self._cells(),
            "notes": self._notes(),
            "run": next(run.summary for run in self._runs if run.label == label),
        }

    def __repr__(self) -> str:
        return markup.text(self._cells(), self._notes() + self._choice())

    def _repr_html_(self) -> str:
        return markup.html(self._cells(), self._notes() + self._choice())

    def _by_query(self, label: str, metric: str) -> np.ndarray:
        return self._by_seed(label, metric).mean(axis=0)

    def _by_seed(self, label: str, metric: str) -> np.ndarray:
        return np.array([run.queries[metric] for run in self._runs if run.label == label], float)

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
        frame, texts = self.to_frame(), self._columns().texts
        others = {name: frame[name].map("{:.4f}".format, na_action="ignore") for name in self._validation}
        others |= {name: frame[name].map("{:.0f}".format) for name in ("seeds", "seconds")}
        table = texts.assign(**others).fillna("")
        return [["", *table.columns], *map(list, table.itertuples())]

    def _columns(self) -> Columns:
        """The test scores of each label, and of the baselines that every run has."""
        first, apart, frame = self._runs[0].summary, headline(self.metrics), self.to_frame()
        scores = frame[self.metrics].copy()
        # A run that an earlier release kept has no such scores.
        kinds = [
            kind
            for kind, by_kind in first.get("by_target", {}).items()
            if apart in by_kind["metrics"] and all("by_target" in run.summary for run in self._runs)
        ]
        for kind in kinds:
            by_run = pd.Series([run.summary["by_target"][kind]["metrics"][apart] for run in self._runs])
            scores[f"{apart}, {kind}"] = by_run.groupby(self.runs["label"]).mean()
        models = {run.summary["model"].lower() for run in self._runs}
        for name in ("popularity", OWN_MOST_BOUGHT):
            if name in first["baselines"] and name not in models:
                values = [first["baselines"][name][metric] for metric in self.metrics]
                scores.loc[f"({name})"] = values + [
                    first["by_target"][kind]["baselines"][name][apart] for kind in kinds
                ]
        texts = scores.map("{:.4f}".format)
        for metric in self.metrics:
            for label, half, p in frame[[f"{metric} ±", f"{metric} p"]].itertuples():
                texts.loc[label, metric] += ("" if np.isnan(half) else f" ± {half:.4f}") + (
                    " *" if p < LEVEL else ""
                )
        return Columns(scores, texts, frame["seconds"], self.reference, self._notes())

    def _choice(self) -> list[str]:
        best = self.to_frame()[self._validation].idxmax()
        return [
            f"Choose settings by {name}, not by the test scores. Its best is {label}"
            for name, label in best.items()
        ]

    def _notes(self) -> list[str]:
        notes = ["Test scores: the mean over seeds ± half its 95% interval"]
        if tests := len(self._p_values()):
            test = f"paired t-test over users, p < {LEVEL} after Holm's correction for {tests} tests"
            notes.append(f"* differs from {self.reference}: {test}")
        failed = [
            f"{label} failed with seed {seed}: {error}" for (label, seed), error in self.failures.items()
        ]
        return [*notes, *describe(self._runs[0].summary["protocol"]), *failed]


def side_by_side(comparisons: Mapping[str, Comparison]) -> PaperTable:
    """One table from `{data set's name: comparison}`, with a group of columns for each."""
    is_dict = isinstance(comparisons, Mapping) and comparisons
    if not is_dict or not all(isinstance(table, Comparison) for table in comparisons.values()):
        raise HgrecError("side_by_side takes a dict of what hg.compare returned, by the data set's name")
    return PaperTable({str(name): table._columns() for name, table in comparisons.items()})
