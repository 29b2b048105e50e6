"""Pictures of results. Each function returns a Matplotlib figure."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from hgrec_jax.errors import HgrecError, import_extra, unknown_name
from hgrec_jax.layers.arrays import unit_length
from hgrec_jax.serving.recommender import Recommender
from hgrec_jax.studies.comparison import Comparison
from hgrec_jax.training.result import Result

__all__ = ["intervals", "item_drift", "score_against_time", "training_curves"]


def training_curves(result: Result) -> Any:
    """A panel for each loss term, and one for the validation scores. A line marks the chosen epoch."""
    history = result.history
    if history.empty:
        raise HgrecError(f"{result.model_name} trains in one pass, so it has no curves")
    panels = {name: [name] for name in history if name.startswith(("loss/", "share/"))}
    if result.validation:
        panels["validation"] = list(result.validation)
    figure, row = _figure(3.2 * len(panels), 3, len(panels))
    for axes, (title, columns) in zip(row, panels.items(), strict=True):
        axes.plot(
            history["epoch"], history[columns], marker=".", label=columns if len(columns) > 1 else columns[0]
        )
        axes.axvline(result.best_epoch, color="grey", linestyle=":")
        axes.set(title=_as_text(title), xlabel="epoch")
        axes.xaxis.get_major_locator().set_params(integer=True)
    if result.validation:
        row[-1].legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def intervals(comparison: Comparison, metric: str | None = None) -> Any:
    """Each label's mean and 95% interval over seeds, beside a line at the reference: for ablations."""
    table, metric = comparison.to_frame(), _metric(comparison, metric)
    figure, (axes,) = _figure(6, 1 + 0.4 * len(table))
    places = np.arange(len(table))
    axes.errorbar(table[metric], places, xerr=table[f"{metric} ±"].fillna(0), fmt="o", capsize=3)
    if comparison.reference in table.index:
        axes.axvline(table.loc[comparison.reference, metric], color="grey", linestyle=":")
    axes.set_yticks(places, map(_as_text, table.index))
    axes.set(xlabel=f"test {metric}", ylim=(len(table) - 0.5, -0.5))
    return figure


def score_against_time(comparison: Comparison, metric: str | None = None) -> Any:
    """A point for each run."""
    metric = _metric(comparison, metric)
    figure, (axes,) = _figure(6.5, 3.5)
    groups = dict(iter(comparison.runs.groupby("label", sort=False)))
    points = [axes.scatter(runs["seconds"], runs[metric]) for runs in groups.values()]
    figure.legend(points, list(map(_as_text, groups)), loc="outside right upper")
    axes.set(xlabel="seconds for the whole run", ylabel=f"test {metric}", xlim=(0, None))
    return figure


def item_drift(recommender: Recommender, items: Iterable[Any]) -> Any:
    """The cosine of each item's vector in each period with its first."""
    groups = dict(iter(recommender.item_drift(items).groupby("item", sort=False)))
    figure, (axes,) = _figure(6.5, 3.5)
    lines = []
    for table in groups.values():
        vectors = np.asarray(unit_length(table.to_numpy()))
        lines += axes.plot(table.index.get_level_values("until"), vectors @ vectors[0], marker="o")
    figure.legend(lines, list(map(_as_text, groups)), loc="outside right upper")
    axes.set(xlabel="end of the period", ylabel="cosine with its first period")
    axes.tick_params("x", rotation=30)
    return figure


def _figure(width: float, height: float, panels: int = 1) -> tuple[Any, Any]:
    pyplot = import_extra("matplotlib.pyplot", "plots")
    figure, grid = pyplot.subplots(1, panels, figsize=(width, height), layout="constrained", squeeze=False)
    pyplot.close(figure)  # or a notebook would show it twice
    return figure, grid[0]


def _metric(comparison: Comparison, metric: str | None) -> str:
    if metric is not None and metric not in comparison.metrics:
        raise unknown_name("metric", metric, comparison.metrics)
    return metric or comparison.metrics[0]


def _as_text(label: str) -> str:
    """Matplotlib reads a formula between dollar signs."""
    return label.replace("$", r"\$")
