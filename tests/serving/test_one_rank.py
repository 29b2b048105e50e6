"""A run's test, `evaluate`, `recommend` and the server give the same lists."""

import numpy as np
import pandas as pd
import pytest
from servers import items, served
from two_habits import two_habits

import hgrec_jax as hg
from hgrec_jax.serving.recommender import Recommender
from hgrec_jax.splits.methods import TEST

K = 20
MODELS = {
    # With two neighbours an item, most of a list is filled with popular items, many of which tie.
    "ItemKNN": {"model": hg.models.ItemKNN(neighbors=2, history=3)},
    "MatrixFactorization": {"model": hg.models.MatrixFactorization(dim=4), "epochs": 1},
    "Blend": {
        "members": {
            "next": {"model": hg.models.Transitions(window=1, history=1, neighbors=1)},
            "alike": {"model": hg.models.ItemKNN(decay=1.0, history=7)},
        }
    },
}


@pytest.fixture(scope="module")
def events():
    """Each user's events on eight days, and a dislike of some other item before them."""
    frame = two_habits(users=200)
    frame["time"] = pd.Timestamp("2024-01-02") + pd.to_timedelta(frame.groupby("user").cumcount(), "D")
    disliked = frame.drop_duplicates("user").assign(time=pd.Timestamp("2024-01-01"), event="dislike")
    disliked["item"] = np.roll(disliked["item"], 1)
    return pd.concat([disliked, frame.assign(event="buy")])


def by_query(lists):
    return lists.groupby("query")["item"].agg(list).to_dict()


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_all_four_agree(name, events, tmp_path):
    days = sorted(events["time"].unique())
    data = hg.split(hg.read_interactions(events), "time", validation=days[-2], test=days[-1])
    result = hg.train_and_eval({"data": data, "metrics": [f"hit@{K}"], "refit": True} | MODELS[name])
    tested = by_query(result.lists)
    assert result.model_name == name and len(tested) == 200

    # The recommender as it was before the test events.
    known = data.log.select(data.parts != TEST)
    Recommender.of(result.recommender._scorer, known, known, exclude_seen=True).save(tmp_path)
    recommender = hg.load(tmp_path)
    recommended = recommender.recommend(list(tested), k=K)
    report = hg.evaluate(recommender, events[events["time"] == days[-1]], metrics=[f"hit@{K}"])
    assert by_query(recommended) == by_query(report.lists) == tested and report.metrics == result.metrics
    with served(tmp_path) as client:
        for user in list(tested)[:30]:
            assert items(client.get("/recommend", user=user, k=K)) == tested[user]

    disliked = data.log.disliked.to_frame()
    assert recommended.merge(disliked, left_on=["query", "item"], right_on=["user", "item"]).empty
    assert (recommended["source"] == "popular").any() == (name == "ItemKNN")


def test_a_test_list_knows_only_the_dislikes_that_came_before_it():
    rows = [(user, item, day, "buy") for user in "ABC" for day, item in enumerate("wxyz", 2)]
    rows += [("D", "p", 2, "buy"), ("A", "p", 1, "dislike"), ("B", "p", 9, "dislike")]
    frame = pd.DataFrame(rows, columns=["user", "item", "time", "event"])
    log = hg.read_interactions(frame.assign(time=1_700_000_000 + 86_400 * frame["time"]))
    lists = hg.train_and_eval({"data": hg.split(log), "model": hg.models.Popularity()}).lists
    assert by_query(lists) == {"B": ["p"], "C": ["p"]}
