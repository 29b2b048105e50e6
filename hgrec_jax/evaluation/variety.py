"""Metrics of what the lists hold, right or wrong.

Each takes `lists[queries, k]`, padded with NONE, and the events that the model was trained on. It gives a
value for each query, or one number.
"""

from collections.abc import Callable

import numpy as np
import scipy.sparse

from hgrec_jax.data.ids import NONE
from hgrec_jax.data.interactions import Interactions

_HEAD = 0.2  # the share of the catalogue that is not its long tail
_ENTRIES_AT_ONCE = 2**23


def _coverage(lists: np.ndarray, known: Interactions) -> np.ndarray:
    return np.array(len(np.setdiff1d(lists, [NONE])) / known.n_items)


def _gini(lists: np.ndarray, known: Interactions) -> np.ndarray:
    counts, n = np.sort(np.bincount(lists[lists != NONE], minlength=known.n_items)), known.n_items
    return np.array((2 * np.arange(n) + 1 - n) @ counts / (n * max(counts.sum(), 1)))


def _novelty(lists: np.ndarray, known: Interactions) -> np.ndarray:
    return _mean_of_listed(np.log2(known.n_users / np.maximum(_holders(known), 1)), lists)


def _long_tail(lists: np.ndarray, known: Interactions) -> np.ndarray:
    """Items that tie with the head's last are in the head."""
    holders = _holders(known)
    return _mean_of_listed(holders < np.sort(holders)[-max(1, int(_HEAD * known.n_items))], lists)


def _diversity(lists: np.ndarray, known: Interactions) -> np.ndarray:
    """The cosines of all pairs of unit vectors add up to the squared length of their sum."""
    holders, real = _holders(known), lists != NONE
    vectors = scipy.sparse.diags_array(np.maximum(holders, 1) ** -0.5) @ known.matrix().T.tocsr()
    listed = scipy.sparse.csr_array(
        (np.ones(real.sum()), (real.nonzero()[0], lists[real])), (len(lists), known.n_items)
    )
    cuts = np.flatnonzero(np.diff(np.cumsum(listed @ holders) // _ENTRIES_AT_ONCE)) + 1
    squares = [
        (listed[rows] @ vectors).power(2).sum(axis=1) for rows in np.split(np.arange(len(lists)), cuts)
    ]
    cosines, sizes = np.concatenate(squares) - listed @ (holders > 0), real.sum(axis=1)
    return np.where(sizes > 1, 1 - cosines / np.maximum(sizes * (sizes - 1), 1), 0)


def _holders(known: Interactions) -> np.ndarray:
    """How many users, or sessions, have each item."""
    return known.matrix().sum(axis=0)


def _mean_of_listed(by_item: np.ndarray, lists: np.ndarray) -> np.ndarray:
    real = lists != NONE
    return (by_item[lists] * real).sum(axis=1) / np.maximum(real.sum(axis=1), 1)


VARIETY: dict[str, Callable[[np.ndarray, Interactions], np.ndarray]] = {
    "coverage": _coverage,
    "gini": _gini,
    "novelty": _novelty,
    "long_tail": _long_tail,
    "diversity": _diversity,
}
