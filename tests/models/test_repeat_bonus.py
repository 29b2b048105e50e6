"""The bonus for repeats against NumPy, on top of the scores that each model gives without it."""

import jax
import numpy as np
import pytest
from dense import linear
from fitted import Fitted, padded, small_log
from scipy.special import logsumexp
from small_models import SMALL

import hgrec_jax as hg


@pytest.mark.parametrize(
    ("name", "negatives"),
    [("DHCNPlus aaai", {"shared": 6, "popularity": 0.5}), ("DHCNPlus aaai", "all"), ("SASRec", 3)],
)
@pytest.mark.slow
def test_scores_and_the_loss_match_the_equations(name, negatives):
    model = SMALL[name].clone(repeats=True, trend_prior=0)
    run = Fitted(model, small_log(), negatives=negatives, exclude_seen=False)
    p, rows, n_items = run.numpy_params["repeat_bonus"], list(run.rows()), run.train.n_items
    queries = hg.Queries(history=padded([history for _, history, _ in rows]))
    expected = np.array(jax.jit(model.clone(repeats=False).apply)(run.params, run.graphs, queries), float)
    lift = np.zeros_like(expected)
    for scores, lifted, (_, history, _) in zip(expected, lift, rows, strict=True):
        for item in set(history):
            back, count = list(history[::-1]).index(item), list(history).count(item)
            facts = [
                np.log1p(len(set(history))),
                back == 0,
                np.log1p(back),
                np.log(count),
                np.log1p(len(history)),
            ]
            learned = 10 * linear(p["output"], np.tanh(linear(p["hidden"], np.array(facts))))[0]
            scores[item], lifted[item] = 0.3 * scores[item] + 7 + learned, 1
    run.assert_scores([(-1, history) for _, history, _ in rows], expected + lift)

    drawn, losses = run.batch.negatives, []
    assert any(run.batch.targets[row] in history for _, history, row in rows)
    for scores, (_, history, row) in zip(expected, rows, strict=True):
        target, others = run.batch.targets[row], range(n_items)
        if drawn.items is not None:
            # Each score less the log of how often its item is expected among the candidates.
            listed = drawn.items if drawn.items.ndim == 1 else drawn.items[row]
            counts = (
                len(listed)
                / n_items
                * np.exp(np.zeros(n_items) if drawn.log_rates is None else drawn.log_rates)
            )
            counts[history] = 1
            scores, others = (
                scores - np.log(counts),
                [*set(history), *(x for x in listed if x not in history)],
            )
        losses.append(logsumexp(scores[[target, *(x for x in others if x != target)]]) - scores[target])
    assert jax.jit(run.terms)(run.params)["rank"] == pytest.approx(np.mean(losses), 1e-3)
