"""Metrics of accuracy. Each takes `hits[queries, k]`, true at a list's targets, and the target counts."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hgrec_jax.errors import HgrecError, unknown_name
from hgrec_jax.evaluation.variety import VARIETY
from hgrec_jax.fields import accepts
from hgrec_jax.splits.protocol import metric_name

LOWER_IS_BETTER = ("gini@",)


def _ranks(hits: np.ndarray) -> np.ndarray:
    return np.arange(1, hits.shape[1] + 1)


def _ndcg(hits: np.ndarray, n_targets: np.ndarray, k: int) -> np.ndarray:
    ideal_hits = np.minimum(n_targets, k)
    ideal = np.cumsum(1 / np.log2(np.arange(ideal_hits.max()) + 2))[ideal_hits - 1]
    return (hits / np.log2(_ranks(hits) + 1)).sum(axis=1) / ideal


def _average_precision(hits: np.ndarray, n_targets: np.ndarray, k: int) -> np.ndarray:
    return (hits * hits.cumsum(axis=1) / _ranks(hits)).sum(axis=1) / np.minimum(n_targets, k)


ACCURACY: dict[str, Callable[[np.ndarray, np.ndarray, int], np.ndarray]] = {
    "hit": lambda hits, n_targets, k: hits.max(axis=1),
    "recall": lambda hits, n_targets, k: hits.sum(axis=1) / n_targets,
    "precision": lambda hits, n_targets, k: hits.sum(axis=1) / k,
    "ndcg": _ndcg,
    "mrr": lambda hits, n_targets, k: (hits / _ranks(hits)).max(axis=1),
    "map": _average_precision,
}


def parse_metric(metric: object) -> tuple[str, int]:
    match = re.fullmatch(r"(\w+)@([1-9]\d*)", str(metric))
    if not match:
        raise HgrecError(f"a metric is a name and a list length, such as 'ndcg@10', not {metric!r}")
    if match[1] not in (names := [*ACCURACY, *VARIETY]):
        raise unknown_name("metric", match[1], names)
    return match[1], int(match[2])


def check_metrics(metrics: Sequence[Any], select: str | None = None) -> None:
    own = [metric_name(metric) for metric in metrics if callable(metric)]
    named = [metric for metric in metrics if not callable(metric)]
    for name in own:
        if [*own, *named, "query", "user", "history", "lifespan", "popularity"].count(name) > 1:
            raise HgrecError(f"the name {name!r} of a metric is taken; give that function another name")
    for function in filter(callable, metrics):
        if not accepts(function, 2):
            raise HgrecError(f"the metric {metric_name(function)!r} must take (lists, targets)")
    for metric in named if select is None or select in own else [*named, select]:
        parse_metric(metric)
    if select is not None and select.startswith(LOWER_IS_BETTER):
        raise HgrecError(f"select is maximised, and a lower {select} is better; choose another metric")


def is_accuracy(metric: Any) -> bool:
    """Whether the places of the hits are enough to work it out."""
    return isinstance(metric, str) and metric.partition("@")[0] in ACCURACY and "@" in metric


def accuracy(metric: str, hits: np.ndarray, n_targets: np.ndarray) -> np.ndarray:
    """Each query's value."""
    name, k = parse_metric(metric)
    return ACCURACY[name](hits[:, :k], n_targets, k).astype(float)
