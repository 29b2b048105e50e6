"""Conditions, caps, groups and reasons, against the whole ranking worked through by hand."""

import io
import os
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from fitted import small_frame

import hgrec_jax as hg

EVENTS = small_frame(users=80, items=260, events=4000)
TABLE = pd.DataFrame({"item": np.arange(250).astype(str), "price": np.arange(250) % 50})
TABLE["kind"] = np.select([TABLE.index < 240, TABLE.index < 247], ["common", "rare"], "")
TABLE["brand"] = np.resize(["007", "7", "a=b"], 250)
USERS = [str(user) for user in range(70)]


@pytest.fixture(scope="module")
def model():
    data = hg.split(hg.with_items(hg.read_interactions(EVENTS), TABLE))
    return hg.train_and_eval({"data": data, "model": hg.models.ItemKNN(neighbors=5, history=20)}).recommender


@pytest.fixture(scope="module")
def whole(model):
    return model.recommend(USERS, k=260).merge(TABLE, "left").fillna({"kind": "", "brand": ""})


def pairs(table):
    return table[["query", "item", "source"]].to_numpy().tolist()


@pytest.mark.parametrize(
    ("where", "query"),
    [
        ("kind=rare", "kind == 'rare'"),
        (["price >= 10", "price<12.5", "brand!=7"], "10 <= price < 12.5 and brand != '7'"),
        (["brand=007", "brand=a=b", "price=3.0"], "brand in ['007', 'a=b'] and price == 3"),
        ("kind=", "kind == ''"),
    ],
)
def test_conditions_keep_the_best_items_that_meet_them(model, whole, where, query):
    assert pairs(model.recommend(USERS, k=5, where=where)) == pairs(
        whole.query(query).groupby("query").head(5)
    )


@pytest.mark.parametrize("most_per", [{"kind": 2}, {"kind": 4, "brand": 2}])
def test_a_cap_looks_as_far_down_the_ranking_as_it_must(model, whole, most_per):
    kept, counts = [], Counter()
    for row in whole.itertuples():
        used = {
            (row.query, name, getattr(row, name)): most
            for name, most in most_per.items()
            if getattr(row, name)
        }
        if all(counts[key] < most for key, most in used.items()):
            kept.append(row.Index)
            counts.update(used.keys())
    expected = whole.loc[kept].groupby("query").head(12)
    assert expected["rank"].max() > 200 and pairs(model.recommend(USERS, k=12, most_per=most_per)) == pairs(
        expected
    )


def test_a_group_shares_its_lists(model, hgrec, tmp_path, monkeypatch):
    stock, stores = (
        {"north": ["1", "2", "3"], "south": ["4", "5"]},
        {"0": "north", "1": "south", "2": "north"},
    )
    expected = model.recommend(stores, allow={user: stock[store] for user, store in stores.items()})
    assert model.recommend(stores, allow=stock, groups=stores).equals(expected)
    assert set(model.recommend(histories=[["9"]], allow=stock, groups="south")["item"]) == {"4", "5"}

    monkeypatch.chdir(tmp_path)
    model.save("model")
    pd.Series(stock).explode().to_csv("stock.csv", index_label="store", header=["item"])
    pd.Series(stores).to_csv("stores.csv", index_label="user", header=["store"])
    flags = "--allow-each stock.csv --groups stores.csv --where price>1 --most-per brand=1 --because"
    printed = pd.read_csv(io.StringIO(hgrec(f"recommend model --users 0,1,2 {flags}").out), dtype=str)
    assert pairs(printed) == pairs(expected[expected["item"] != "1"]) and "because" in printed


def test_because_names_the_history_item_that_adds_most(model):
    histories = [["9"], ["3", "40", "3", "77", "120"], []]
    found = model.recommend(histories=histories, k=30, because=True)
    # With no decay, a score is the sum of what each event adds alone.
    alone = model.recommend(histories=[[item] for item in histories[1]], k=260).query("source == 'model'")
    adds = alone.assign(had=np.array(histories[1])[alone["query"]]).groupby(["item", "had"])["score"].sum()
    own = found.query("source == 'model' and query == 1")
    assert own["because"].tolist() == [adds[item].idxmax() for item in own["item"]] and len(own) > 10
    assert set(found.query("source == 'model' and query == 0")["because"]) == {"9"}
    assert set(found.query("source == 'popular'")["because"]) == {""}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "price"}, "a condition is text such as"),
        ({"where": {"kind": "rare"}}, "a condition is text such as"),
        ({"where": "prize<3"}, "did you mean 'price'"),
        ({"where": "kind<3"}, "compares numbers"),
        ({"most_per": {"kind": 0}}, "most_per.kind must be a whole number from 1"),
        ({"groups": "north", "allow": ["1"]}, "groups need lists by group"),
        ({"groups": "nrth", "allow": {"north": ["1"]}}, "no key of the lists"),
        ({"groups": pd.DataFrame([["0", "a"], ["0", "b"]]), "deny": {"a": ["1"]}}, "in several groups"),
    ],
)
def test_a_bad_rule_is_named(model, options, message):
    with pytest.raises(hg.HgrecError, match=message):
        model.recommend(["0"], **options)


def test_a_forked_process_gets_an_error_and_does_not_hang(model, monkeypatch):
    monkeypatch.setattr(os, "getpid", lambda: -1)
    for call in (
        lambda: model.recommend(["0"]),
        lambda: hg.load("model"),
    ):
        with pytest.raises(hg.HgrecError, match="only after the fork"):
            call()
