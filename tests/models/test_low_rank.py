"""LowRank against a dense decomposition, and its vectors for items with no events."""

import numpy as np
import pandas as pd
import pytest
from dense import unit
from fitted import Fitted, small_log
from two_habits import two_habits

import hgrec_jax as hg
from hgrec_jax.graphs.features import features_of


def test_scores_match_the_equations():
    run = Fitted(hg.models.LowRank(rank=4, sharpness=3.0, decay=0.5, history=2), small_log())
    log, events = run.train, run.train.matrix().toarray()
    normalized = events / np.sqrt(np.outer(events.sum(1) + 5, events.sum(0) + 5))
    vectors = unit(np.linalg.svd(normalized)[2][:4].T)
    ages = log.times.max() - log.times
    pace = np.median(abs(ages - pd.Series(ages).groupby(log.items).transform("mean")))
    prior = np.log(np.bincount(log.items, 0.5 ** (2 * ages / pace)) + 0.5)
    tastes = unit(np.array([vectors[4] + 0.5 * vectors[1], vectors[2]]))
    run.assert_scores([(-1, [3, 1, 4]), (-1, [2])], 3 * tastes @ vectors.T + prior)


def test_a_new_items_vector_is_a_ridge_regression_on_its_features():
    table = pd.DataFrame({"item": range(122), "kind": [f"k{n // 10 % 12}" for n in range(122)]})
    log = hg.with_items(hg.read_interactions(two_habits()), table.assign(price=np.arange(122) % 7))
    vectors = hg.models.LowRank(rank=8).graphs(log)["vectors"]
    _, tokens, numbers = features_of(log)
    x, n_users = np.hstack([tokens.toarray(), numbers]), log.matrix().sum(axis=0)
    weights = n_users / (n_users + 10)
    mean, penalty = np.average(vectors, 0, weights), np.average((x**2).sum(1), 0, weights)
    slopes = np.linalg.solve(
        x.T * weights @ x + penalty * np.eye(x.shape[1]), x.T * weights @ (vectors - mean)
    )
    np.testing.assert_allclose(vectors[n_users == 0], (mean + x @ slopes)[n_users == 0], atol=2e-3)


def test_a_sentence_model_links_names_that_share_no_word(
    sentence_model, hgrec, refusal, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    names = [f"{'cmpt'[n // 30]}{n}" for n in range(120)]
    pd.DataFrame({"item": range(120), "name": ["", *names[1:]]}).to_csv("items.csv", index=False)
    two_habits().to_csv("events.csv", index=False)
    line = "train events.csv --model lowrank --out model --items items.csv"
    hgrec(f"{line} --items-embed name")
    arrivals = pd.DataFrame({"item": ["x", "y"], "name": ["teapot", "plate"]})
    model = hg.load("model").with_items(arrivals)
    assert model.recommend(histories=[["61"], ["111"]], k=1, allow=["x", "y"])["item"].tolist() == ["y", "x"]

    assert "did you mean 'name'" in refusal(f"{line} --items-embed nam")
    assert "cannot load the sentence model" in refusal(f"{line} --items-embed name --items-embedder absent")
    with pytest.raises(hg.HgrecError, match="needs a column"):
        hg.with_items(small_log(), "items.csv", embedder="any")
