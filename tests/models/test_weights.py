"""Weights, from the reader to each model's scores and loss."""

import jax
import numpy as np
import pandas as pd
import pytest
from fitted import RELATIONS, Fitted, small_frame
from small_models import SMALL

import hgrec_jax as hg

EVENTS = pd.DataFrame({"user": list("aabb"), "item": list("pqpq"), "event": ["view", "Buy", "buy", "view"]})


def weighted_log(weights):
    log = hg.read_interactions(small_frame().assign(n=weights), weight="n")
    return hg.with_relations(log, friends=RELATIONS["friends"])


def test_a_column_and_the_event_types_multiply_and_zero_drops_a_row(caplog):
    events = EVENTS.assign(n=["2", "1,5", "0", "1"])
    log = hg.read_interactions(events, weight="n", event_weights={"view": 1, "buy": 4})
    assert log.weights.tolist() == [2, 6, 1] and "1 rows have the weight 0" in caplog.text


@pytest.mark.parametrize(
    "cell, cause",
    [(None, "no weight"), ("inf", "finite"), ("x", "finite"), ("1,000", "thousands")],
)
def test_a_bad_weight_is_a_broken_row(cell, cause):
    events = EVENTS.assign(n=["1", cell, "2", "3"])
    with pytest.raises(hg.HgrecError, match=f"row 1.*{cause}"):
        hg.read_interactions(events, weight="n")
    assert hg.read_interactions(events, weight="n", skip_broken=True).weights.tolist() == [1, 2, 3]


def test_a_negative_weight_is_a_return_and_is_broken_where_every_row_is_a_like():
    events = EVENTS.assign(n=["1", "-1", "2", "3"])
    assert len(hg.read_interactions(events, weight="n").disliked) == 1
    with pytest.raises(hg.HgrecError, match="row 1.*negative"):
        hg.read_interactions(events, weight="n", keep_dislikes=True)


@pytest.mark.parametrize("weights, cause", [({"view": 1}, "'Buy'"), ({"view": 1, "buy": -2}, "from 0")])
def test_every_event_type_needs_a_usable_weight(weights, cause):
    with pytest.raises(hg.HgrecError, match=cause):
        hg.read_interactions(EVENTS, event_weights=weights)


@pytest.mark.parametrize("name", ["bpr", "hinge", "softmax", "binary_cross_entropy"])
@pytest.mark.slow
def test_a_weight_of_three_counts_a_row_three_times(name):
    loss, scores, labels = (
        getattr(hg.losses, name),
        np.random.default_rng(0).normal(size=(2, 4)),
        np.eye(4)[:2],
    )
    rows = [0, 1, 1, 1]
    weighted = loss(scores, labels, weights=np.array([[1.0], [3.0]]))
    assert weighted == pytest.approx(float(loss(scores[rows], labels[rows])), rel=1e-5)


@pytest.mark.parametrize("model", [hg.models.ItemKNN(decay=1), hg.models.EASE(l2=5)], ids=["kNN", "EASE"])
@pytest.mark.slow
def test_a_closed_form_model_matches_dense_weighted_matrices(model):
    log = weighted_log(np.random.default_rng(0).integers(1, 5, 110))
    matrix = np.zeros((log.n_users, log.n_items))
    np.maximum.at(matrix, (log.users, log.items), log.weights)
    gram = matrix.T @ matrix
    if isinstance(model, hg.models.EASE):
        inverse = np.linalg.inv(gram + 5 * np.eye(log.n_items))
        links = np.eye(log.n_items) - inverse / inverse.diagonal()
    else:
        links = gram / np.sqrt(np.outer(gram.diagonal(), gram.diagonal()))
    queries = hg.Queries(history=np.array([[2, 5]]), weights=np.array([[3.0, 0.5]]))
    scores = model.apply({}, model.graphs(log), queries)
    np.testing.assert_allclose(scores[0], 3 * links[2] + 0.5 * links[5], rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    "name", ["SelfGNNPlus", "DHCNPlus", "HyperRecPlus", "SHTPlus", "HGCLPlus", "LightGCN", "GRU4Rec"]
)
@pytest.mark.slow
def test_weights_of_one_change_nothing_and_others_reach_the_ranking_loss(name):
    def rank_loss(log):
        fitted = Fitted(SMALL[name], log)
        return float(jax.jit(lambda params: fitted.terms(params)["rank"])(fitted.params))

    plain = rank_loss(hg.with_relations(hg.read_interactions(small_frame()), friends=RELATIONS["friends"]))
    assert rank_loss(weighted_log(1)) == pytest.approx(plain, rel=1e-5)
    assert rank_loss(weighted_log(np.arange(110) % 5 + 1)) != pytest.approx(plain, rel=1e-3)


def test_a_saved_model_keeps_its_histories_weights(tmp_path):
    config = {"data": hg.split(weighted_log(np.arange(110) % 5 + 1)), "model": hg.models.ItemKNN()}
    lists = hg.train_and_eval(config, tmp_path).recommender.recommend(["1"], exclude_seen=False)
    saved = hg.load(tmp_path)
    pd.testing.assert_frame_equal(saved.recommend(["1"], exclude_seen=False), lists)
    history = config["data"].log.to_frame().query("user == '1'")["item"]
    assert saved.recommend(histories=[history], exclude_seen=False)["score"][0] < lists["score"][0]
