"""Items with no events are ranked by their features, in training and in a saved model."""

import io
from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
from fitted import Fitted, small_log
from small_models import SMALL, TRAINED

import hgrec_jax as hg
from hgrec_jax.graphs.features import FEATURES, features_of
from hgrec_jax.models.transforms.item_features import without_new_items
from hgrec_jax.models.transforms.priors import PRIOR
from hgrec_jax.models.transforms.user_item_graphs import with_changed_edges
from hgrec_jax.training.earlier_model import EarlierModel

KINDS = np.array(["red", "green", "blue"])


def table(numbers):
    return pd.DataFrame({"item": numbers, "name": [f"{KINDS[n % 3]} thing {n}" for n in numbers]})


@pytest.fixture(scope="module")
def config():
    """Each user keeps to one kind of item. Items 30 to 35 have no events."""
    rng, users = np.random.default_rng(0), np.repeat(np.arange(60), 6)
    items = 3 * rng.integers(10, size=len(users)) + users % 3
    log = hg.read_interactions(
        pd.DataFrame({"user": users, "item": items, "time": 1_700_000_000 + np.arange(360)})
    )
    data = hg.split(hg.with_items(log, table(range(36))))
    return {"data": data, "model": SMALL["MatrixFactorization"], "epochs": 12, "select": None}


@pytest.fixture(scope="module")
def folder(config, tmp_path_factory):
    hg.train_and_eval(config, folder := tmp_path_factory.mktemp("model"))
    return folder


def share_of_own_kind(recommender, new):
    lists = recommender.recommend(range(60), k=2, allow=new)
    return (lists["item"].astype(int) % 3 == lists["query"].astype(int) % 3).mean()


@pytest.mark.slow
def test_new_items_of_a_users_kind_come_first(folder):
    recommender = hg.load(folder)
    assert share_of_own_kind(recommender, range(30, 36)) > 0.9
    assert share_of_own_kind(recommender.with_items(table(range(100, 106))), range(100, 106)) > 0.9


@pytest.mark.slow
def test_a_saved_model_takes_new_items_again_and_again_and_keeps_the_others_scores(folder, tmp_path):
    before = hg.load(folder)
    renamed = table([1, 100]).assign(name="green thing", stock=["5", "6"])
    before.with_items(renamed).save(tmp_path)
    after = hg.load(tmp_path).with_items(table([205]))
    assert set(after.items) - set(before.items) == {"100", "205"}
    vectors = after.item_vectors()
    np.testing.assert_allclose(vectors.loc[before.items], before.item_vectors(), atol=1e-5)
    np.testing.assert_allclose(vectors.loc[["100", "205"]], vectors.loc[["31", "31"]], atol=1e-5)
    assert set(after.recommend(histories=[["205"]], allow=["1", "2"], columns=["name"])["name"]) == {""}
    lists = hg.load(tmp_path).recommend(histories=[["100"]], allow=["1", "2"], columns=["name", "stock"])
    assert lists[["item", "name", "stock"]].to_numpy().tolist() == [["1", "green thing", "5"], ["2", "", ""]]


def test_new_items_need_the_trained_columns(folder):
    with pytest.raises(hg.HgrecError, match="no column 'name'"):
        hg.load(folder).with_items(pd.DataFrame({"item": [100], "title": ["x"]}))


def test_a_model_with_no_features_takes_only_names(ring_result, caplog):
    recommender = ring_result.recommender
    with pytest.raises(hg.HgrecError, match="no item table"):
        recommender.recommend(["u1"], columns=["name"])
    named = recommender.with_items(pd.DataFrame({"item": ["001", "new"], "score": ["A", "B"]}))
    assert named.items == recommender.items and "1 items of the table are new" in caplog.text
    assert named.recommend(["u1"], allow=["001"], columns=["score"])["item_score"].tolist() == ["A"]


def test_names_stay_text_in_a_spreadsheet(folder, hgrec, tmp_path):
    pd.DataFrame({"item": [1], "=name": ["=HYPERLINK(1)"]}).to_csv(tmp_path / "items.csv", index=False)
    command = f"recommend {folder} --similar-to 4 -k 36 --items {tmp_path}/items.csv --columns =name"
    lists = pd.read_csv(io.StringIO(hgrec(f"{command} --escape-formulas").out))
    assert lists["'=name"].dropna().tolist() == ["'=HYPERLINK(1)"]
    hgrec(f"{command} --out {tmp_path}/lists.parquet")
    assert "=HYPERLINK(1)" in pd.read_parquet(tmp_path / "lists.parquet")["=name"].tolist()


def test_a_warm_start_matches_features_by_name(config, folder):
    changed = table(range(36)).replace("blue", "azure", regex=True)
    old, new = config["data"].train, hg.with_items(config["data"].train, changed)
    earlier, names = EarlierModel(folder, config["model"]), features_of(new).names
    carried = earlier.carry_over({"params": {"features": jax.numpy.zeros((len(names), 8))}}, new)
    weights = pd.DataFrame(np.array(carried["params"]["features"]), names)
    before = pd.DataFrame(
        np.array(hg.load(folder)._scorer.params["params"]["features"]), features_of(old).names
    )
    assert not weights.loc["name=azure"].any()
    pd.testing.assert_frame_equal(weights.drop("name=azure"), before.drop("name=blue"))


def test_the_encoder_is_the_ids_plus_centred_features():
    fitted = Fitted(hg.models.MatrixFactorization(dim=4), hg.with_items(small_log(), table(range(16))))
    (_, tokens, _), params = features_of(fitted.train), fitted.numpy_params
    known = fitted.train.item_counts() > 0
    features = tokens.toarray() - tokens.toarray()[known].mean(axis=0)
    items = np.where(known[:, None], params["items"], params["features_new"]) + features @ params["features"]
    assert (~known).sum() == 2
    fitted.assert_scores([(3, [1])], (items @ params["users"][3])[None])


@pytest.mark.parametrize("name", TRAINED)
@pytest.mark.slow
def test_in_every_model_a_hidden_item_scores_by_its_features_alone(name):
    """Items 1 and 4 are of one kind, and so is item 16, which has no events."""
    log = hg.with_items(small_log(["friends"]), table([*range(14), 16]))
    fitted = Fitted(SMALL[name], log)
    one, four, two, new = (log.item_ids.tolist().index(item) for item in ("1", "4", "2", "16"))
    hidden = np.isin(np.arange(log.n_items), [one, four, two, new])
    queries = hg.Queries(users=np.array([3]), history=np.array([[0, 2]]))
    shown = fitted.apply(fitted.params, fitted.graphs, queries)[0]
    assert shown[one] != pytest.approx(float(shown[four]), rel=1e-3)
    graphs = fitted.graphs | {FEATURES: fitted.graphs[FEATURES] | {"new": hidden}}
    graphs = with_changed_edges(graphs, partial(without_new_items, graphs))
    if PRIOR in graphs:  # it comes from an item's events, so a hidden item gets that of one with none
        graphs[PRIOR] = np.where(hidden, graphs[PRIOR][new], graphs[PRIOR])
    scores = np.array(fitted.apply(fitted.params, graphs, queries)[0])
    np.testing.assert_allclose(scores[[one, four]], scores[new], rtol=1e-5)
    assert scores[two] != pytest.approx(scores[new], rel=1e-4)
