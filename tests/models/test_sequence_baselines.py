"""Item-kNN, SASRec and GRU4Rec against dense float64 NumPy."""

import numpy as np
import pandas as pd
import pytest
from dense import layer_norm, linear, sigmoid, transformer_block
from fitted import Fitted, small_log

import hgrec_jax as hg
from hgrec_jax.models.baselines import item_knn

HISTORIES = [[3, 1, 4], [1, 2, 3, 4, 5, 6, 7], [5, 5], [2]]


@pytest.mark.parametrize("shrink", [0.0, 3.0])
def test_item_knn_sums_cosines_with_recency_weights(shrink, monkeypatch):
    monkeypatch.setattr(item_knn, "_PAIRS_AT_ONCE", 50)
    run = Fitted(hg.models.ItemKNN(decay=0.5, shrink=shrink, history=5), small_log())
    holders = np.zeros((run.train.n_items, run.train.n_users))
    holders[run.train.items, run.train.users] = 1
    norms = np.linalg.norm(holders, axis=1)
    cosines = holders @ holders.T / (np.outer(norms, norms) + shrink)
    expected = [sum(0.5**age * cosines[item] for age, item in enumerate(h[::-1][:5])) for h in HISTORIES]
    run.assert_scores([(-1, history) for history in HISTORIES], expected)

    nearest = hg.models.ItemKNN(neighbors=4, shrink=shrink).graphs(run.train)
    np.testing.assert_allclose(nearest["similarities"], -np.sort(-cosines)[:, :4], 1e-6)
    np.testing.assert_allclose(
        np.take_along_axis(cosines, nearest["neighbors"], 1), nearest["similarities"], 1e-6
    )


def sasrec(p, items):
    states = items + p["positions"][: len(items)]
    for block in range(2):
        states = transformer_block(p[f"transformer_{block}"], states, heads=2)
    return layer_norm(p["norm"], states[-1])


def gru4rec(p, items):
    state = np.zeros(items.shape[1])
    for item in items:
        now, past = np.split(linear(p["from_item"], item), 3), np.split(state @ p["from_state"], 3)
        reset, keep = sigmoid(now[0] + past[0]), sigmoid(now[1] + past[1])
        state = keep * state + (1 - keep) * np.tanh(now[2] + reset * past[2])
    return state


@pytest.mark.parametrize(
    ("model", "reference"),
    [(hg.models.SASRec(dim=6, heads=2, history=5), sasrec), (hg.models.GRU4Rec(dim=6, history=5), gru4rec)],
    ids=["SASRec", "GRU4Rec"],
)
@pytest.mark.slow
def test_one_pass_scores_each_prefix_as_if_it_stood_alone(model, reference):
    run = Fitted(model, small_log(), losses={"rank": hg.losses.bpr})
    table = run.numpy_params["items"]

    def scores(history):
        return table @ reference(run.numpy_params, table[history] * 6**0.5)

    run.assert_scores([(-1, history) for history in HISTORIES], [scores(h[-5:]) for h in HISTORIES])

    run.assert_terms(rank=np.logaddexp(0, -run.margins(lambda row: scores(row[1]))).mean())


def test_item_knn_counts_only_a_users_latest_items():
    def similarities(items, **fields):
        log = hg.read_interactions(
            pd.DataFrame({"user": ["all"] * len(items) + list("pqrst"), "item": list(items + "abcde")})
        )
        graphs = hg.models.ItemKNN(**fields).graphs(log)
        dense = np.zeros((5, 5))
        np.add.at(dense, (np.arange(5)[:, None], graphs["neighbors"]), graphs["similarities"])
        return dense

    bounded = similarities("abcdeae", items_per_user=3)
    np.testing.assert_array_equal(bounded, similarities("dae", items_per_user=None))
    assert bounded[0, 4] == pytest.approx(0.5) and bounded[0, 1] == 0 < similarities("abcdeae")[0, 1]
