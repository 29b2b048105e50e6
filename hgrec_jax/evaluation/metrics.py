"""Ranking metrics. Each takes `hits[queries, k]`, true where a list holds a target, and the target counts."""

import re
from collections.abc import Callable

import numpy as np

from hgrec_jax.data.ids import NONE
from hgrec_jax.errors import HgrecError, unknown_name


def _ranks(hits: np.ndarray) -> np.ndarray:
    return np.arange(1, hits.shape[1] + 1)


def _ndcg(hits: np.ndarray, n_targets: np.ndarray, k: int) -> np.ndarray:
    ideal_hits = np.minimum(n_targets, k)
    ideal = np.cumsum(1 / np.log2(np.arange(ideal_hits.max()) + 2))[ideal_hits - 1]
    return (hits / np.log2(_ranks(hits) + 1)).sum(axis=1) / ideal


def _average_precision(hits: np.ndarray, n_targets: np.ndarray, k: int) -> np.ndarray:
    return (hits * hits.cumsum(axis=1) / _ranks(hits)).sum(axis=1) / np.minimum(n_targets, k)


_BY_QUERY: dict[str, Callable[[np.ndarray, np.ndarray, int], np.ndarray]] = {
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
    if match[1] not in (names := [*_BY_QUERY, "coverage"]):
        raise unknown_name("metric", match[1], names)
    return match[1], int(match[2])


def measure(
    metric: str, lists: np.ndarray | None, hits: np.ndarray, n_targets: np.ndarray, n_items: int
) -> np.ndarray:
    """Each query's value or, for coverage, one number: the share of the catalogue in any list."""
    name, k = parse_metric(metric)
    if name == "coverage":
        assert lists is not None
        return np.array(len(np.setdiff1d(lists[:, :k], [NONE])) / n_items)
    return _BY_QUERY[name](hits[:, :k], n_targets, k).astype(float)
