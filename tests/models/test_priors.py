"""The priors that are added to a trained model's scores, against values worked by hand."""

import jax
import numpy as np
import pandas as pd
import pytest
from fitted import Fitted, small_log
from small_models import SMALL

import hgrec_jax as hg
from hgrec_jax.models.transforms.priors import PRIOR


def prior_of(frame, **fields):
    return hg.models.SASRec(**fields).graphs(hg.read_interactions(frame))[PRIOR]


def test_an_event_counts_half_for_each_quarter_of_a_pace():
    # Every event is four days from the mean time of its item's, so an event halves each day.
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta([0, 8, 0, 8, 2, 10], "D")
    frame = pd.DataFrame({"user": range(6), "item": list("aaaabb"), "time": days})
    recent, counts = np.array([2 / 1024 + 2 / 4, 1 / 256 + 1]), np.array([4, 2])
    trend = np.log((recent + 0.3) / (counts * recent.sum() / 6 + 0.3))
    expected = 2 * trend + 0.5 * np.log(1 + counts)
    np.testing.assert_allclose(prior_of(frame, trend_prior=2, popularity_prior=0.5), expected, 1e-5)


@pytest.mark.parametrize("times", [{}, {"time": pd.Timestamp("2024-01-01")}])
def test_a_log_with_no_order_in_time_has_no_trend(times):
    frame = pd.DataFrame({"user": [0, 0, 1], "item": list("aba")} | times)
    np.testing.assert_array_equal(prior_of(frame, trend_prior=1), [0, 0])


@pytest.mark.parametrize("name", ["DHCNPlus aaai", "GRU4Rec"])
@pytest.mark.slow
def test_the_prior_moves_the_scores_and_not_the_loss(name):
    runs = [
        Fitted(SMALL[name].clone(popularity_prior=weight, trend_prior=0), small_log()) for weight in (0, 2)
    ]
    queries = hg.Queries(history=np.array([[1, 2], [-1, 3]]))
    without, having = (run.apply(run.params, run.graphs, queries) for run in runs)
    expected = 2 * np.log1p(np.bincount(runs[0].train.items))
    np.testing.assert_allclose(having - without, [expected] * 2, atol=1e-4)
    without, having = (jax.jit(run.terms)(run.params)["rank"] for run in runs)
    assert having == without


@pytest.mark.slow
def test_a_saved_recommender_lists_by_the_dot_product_plus_the_prior(tmp_path):
    data = hg.split(small_log())
    model = SMALL["GRU4Rec"].clone(popularity_prior=2)
    hg.train_and_eval({"data": data, "model": model, "epochs": 1}).recommender.save(tmp_path)
    recommender = hg.load(tmp_path)
    lists = recommender.recommend(["3"])
    dots = recommender.item_vectors() @ recommender.user_vectors().loc["3"]
    counts = data.train.to_frame()["item"].value_counts()
    expected = (dots + 2 * np.log1p(counts))[lists["item"]]
    np.testing.assert_allclose(lists["score"], expected, 1e-4)
