"""Fitting a ranker: a softmax over each query's candidates.

It is in NumPy, since a blend fits dozens of rankers, each sooner than JAX could compile its shape.
"""

from typing import NamedTuple

import numpy as np

from hgrec_jax.data.item_sets import spans

Weights = dict[str, np.ndarray]

_HIDDEN, _BATCH, _PASSES, _LEAST_STEPS = 16, 48, 20, 50
_LEARNING_RATE, _PENALTY = 0.02, 5.0
_FIRST_MOMENT, _SECOND_MOMENT = 0.9, 0.99


class Lists(NamedTuple):
    """Query `q` owns the rows `starts[q]:starts[q + 1]` of the other arrays.

    Attributes:
        x: standardised inputs.
        offsets: an earlier ranker's scores, which this one scales and adds to.
        wanted: 0 for a candidate that was not taken.
    """

    starts: np.ndarray
    x: np.ndarray
    offsets: np.ndarray
    wanted: np.ndarray

    def take(self, queries: np.ndarray, candidates: np.ndarray) -> "Lists":
        """Those queries, with only the flagged rows."""
        owners, rows = spans(self.starts[queries], self.starts[queries + 1])
        owners, rows = owners[candidates[rows]], rows[candidates[rows]]
        starts = np.searchsorted(owners, np.arange(len(queries) + 1))
        return Lists(starts, self.x.take(rows, axis=0), self.offsets[rows], self.wanted[rows])


def scores_of(weights: Weights, lists: Lists) -> tuple[np.ndarray, np.ndarray]:
    """The scores, and `[units, rows]` the hidden layer."""
    hidden = weights["hidden"].T @ lists.x.T
    hidden += weights["bias"][:, None]
    np.maximum(hidden, 0, out=hidden)
    return lists.x @ weights["linear"] + weights["output"] @ hidden + weights[
        "offset"
    ] * lists.offsets, hidden


def gradient_of(weights: Weights, lists: Lists) -> Weights:
    """Of `-Σ wanted · log softmax(scores) / Σ wanted`. Every query must have a row."""
    scores, hidden = scores_of(weights, lists)
    firsts, sizes = lists.starts[:-1], np.diff(lists.starts)
    chances = np.exp((scores - np.repeat(np.maximum.reduceat(scores, firsts), sizes)).clip(-30))
    totals = np.add.reduceat(lists.wanted, firsts) / np.add.reduceat(chances, firsts)
    errors = (chances * np.repeat(totals, sizes) - lists.wanted) / lists.wanted.sum()
    by_unit = (hidden > 0) * errors
    return {
        "linear": errors @ lists.x,
        "hidden": (by_unit @ lists.x).T * weights["output"],
        "bias": by_unit.sum(axis=1) * weights["output"],
        "output": hidden @ errors,
        "offset": errors @ lists.offsets,
    }


def fitted(
    lists: Lists,
    *,
    candidates: np.ndarray,
    chances: np.ndarray,
    used: np.ndarray,
    prior: np.ndarray,
    most_steps: int,
    seed: int,
) -> Weights:
    """By Adam, on the flagged `candidates` and the `used` inputs.

    Args:
        chances: in proportion to how often each query is drawn.
        prior: the linear weights that a penalty pulls towards, which is what remains with few queries.
    """
    rng, n_inputs = np.random.default_rng(seed), len(used)
    priors: Weights = {
        "linear": (prior * used).astype(np.float32),
        "hidden": np.zeros((n_inputs, _HIDDEN), np.float32),
        "bias": np.zeros(_HIDDEN, np.float32),
        "output": np.zeros(_HIDDEN, np.float32),
        "offset": np.ones((), np.float32),
    }
    taken = np.flatnonzero((lists.wanted > 0) & candidates)
    n_hits = np.diff(np.searchsorted(taken, lists.starts)) * (chances > 0)
    if not n_hits.any():
        return priors
    chances = chances * (n_hits > 0)
    n_queries = int(np.count_nonzero(n_hits))
    steps = int(np.clip(_PASSES * n_queries // _BATCH, _LEAST_STEPS, most_steps))
    batches = rng.choice(len(chances), (steps, min(_BATCH, n_queries)), p=chances / chances.sum())

    masks = {"linear": used, "hidden": used[:, None]}
    weights = {name: values.copy() for name, values in priors.items()}
    weights["hidden"] += rng.standard_normal((n_inputs, _HIDDEN)) * used[:, None] / max(1, used.sum()) ** 0.5
    means, squares = ({name: np.zeros_like(values) for name, values in priors.items()} for _ in range(2))
    penalty = 2 * _PENALTY / float(n_hits.sum())
    for step, batch in enumerate(batches, 1):
        rate = _LEARNING_RATE * (1 + np.cos(np.pi * (step - 1) / steps)) / 2
        rate *= (1 - _SECOND_MOMENT**step) ** 0.5 / (1 - _FIRST_MOMENT**step)
        for name, gradient in gradient_of(weights, lists.take(batch, candidates)).items():
            gradient = (gradient + penalty * (weights[name] - priors[name])) * masks.get(name, 1)
            means[name] += (1 - _FIRST_MOMENT) * (gradient - means[name])
            squares[name] += (1 - _SECOND_MOMENT) * (gradient**2 - squares[name])
            weights[name] -= rate * means[name] / (squares[name] ** 0.5 + 1e-8)
    return weights
