"""Alternatives and complements, on a shop in which both are known."""

import io

import numpy as np
import pandas as pd
import pytest
from pantry import MEALS, pantry

import hgrec_jax as hg
from hgrec_jax.ranking import item_pages

EVENTS = pantry()
IS_PAST = EVENTS["time"] < "2024-04-10"


def trained(events, **reading):
    data = hg.split(hg.read_interactions(events, **reading), "one_per_user")
    return hg.train_and_eval({"data": data, "model": hg.models.Popularity(), "refit": "all"}).recommender


@pytest.fixture(scope="module")
def model():
    return trained(EVENTS[IS_PAST])


def test_alternatives_are_the_other_brands_and_the_complement_is_the_side(model):
    for meal in range(MEALS):
        assert sorted(model.similar_items([f"main {meal} a"], k=2)["item"]) == [
            f"main {meal} {x}" for x in "bc"
        ]
        assert model.bought_with(f"main {meal} a", k=2)["item"].tolist() == [f"side {meal}", "bananas"]


def test_named_baskets_hold_without_times(tmp_path):
    trained(EVENTS.rename(columns={"time": "cart"}).astype(str), basket="cart").save(tmp_path)
    assert hg.load(tmp_path).bought_with("main 0 a", k=2)["item"].tolist() == ["side 0", "bananas"]


def test_a_complements_score_is_its_share_times_the_root_of_its_lift(model):
    past = EVENTS[IS_PAST]
    baskets = pd.crosstab(past["time"], past["item"])
    own = baskets[baskets["side 3"] == 1]
    by_chance = (own.sum(axis=1) - 1).sum() * baskets.sum() / len(past)
    expected = own.mean() * np.sqrt((own.sum() + 2) / (by_chance + 2))
    found = model.bought_with(["side 3"], k=5).set_index("item")
    np.testing.assert_allclose(found["score"][:4], expected.drop("side 3").nlargest(4), 1e-5)
    assert found["source"].tolist() == ["model"] * 4 + ["popular"]


def test_a_cart_gets_one_list_without_its_items_and_rules_hold(model, hgrec, tmp_path):
    cart = ["main 1 a", "main 2 b", "bananas"]
    table = model.bought_with(cart, 2)
    assert sorted(table["item"]) == ["side 1", "side 2"] and set(table["query"]) == {",".join(cart)}
    assert model.bought_with([cart, ["main 4 c"]], 1, deny=["side 1"])["item"].tolist() == [
        "side 2",
        "side 4",
    ]
    model.save(tmp_path)
    printed = hgrec(f"recommend {tmp_path} -k 2 --bought-with", ",".join(cart)).out
    assert pd.read_csv(io.StringIO(printed))["item"].tolist() == table["item"].tolist()
    with pytest.raises(hg.HgrecError, match="mixes ids and lists"):
        model.bought_with([cart, "bananas"])


def test_the_item_table_finds_alternatives_that_no_event_shows_and_a_common_value_does_not(model):
    table = pd.DataFrame({"item": model.items, "in_stock": ["yes", "no"] * 24 + ["yes"]})
    table["kind"] = ["dip" if item in ("side 0", "side 5", "side 9") else item for item in model.items]
    assert {"side 5", "side 9"} <= set(model.with_items(table).similar_items(["side 0"], k=5)["item"])
    assert not {"side 5", "side 9"} <= set(model.similar_items(["side 0"], k=5)["item"])
    found = model.with_items(table[["item", "in_stock"]]).similar_items(["main 7 a"], k=2)
    assert sorted(found["item"]) == ["main 7 b", "main 7 c"]


def test_a_sample_of_a_popular_items_baskets_stands_for_all(model, monkeypatch):
    monkeypatch.setattr(item_pages, "_MOST_PAIRS", 500)
    sampled = trained(EVENTS[IS_PAST])
    totals = [own.bought_with("bananas", k=48)["score"].sum() for own in (model, sampled)]
    assert totals[0] != totals[1] == pytest.approx(totals[0], 0.1)


def test_each_task_is_scored_on_later_baskets_beside_trivial_rules(model):
    later = EVENTS[~IS_PAST]
    for task, ask in (("alternatives", model.similar_items), ("complements", model.bought_with)):
        report = hg.evaluate(model, later, task=task)
        assert report.metrics["recall_by_item"] > report.baselines["popularity"]["recall_by_item"]
        baskets = later.groupby(["user", "time"])["item"].agg(set).tolist()
        for query, targets in [*report.targets.groupby("query")["item"]][:20]:
            basket, found = baskets[int(query)], report.lists["item"][report.lists["query"] == query].tolist()
            asked = basket - set(targets)
            assert len(asked) == (1 if task == "complements" else len(basket))
            assert found[0] in [ask([item], k=1)["item"][0] for item in asked]
    with pytest.raises(hg.HgrecError, match="for users' lists"):
        hg.evaluate(model, later, task="complements", every="1h")
