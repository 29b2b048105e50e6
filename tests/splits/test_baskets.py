"""Baskets are held out whole, and their row order tells a model nothing."""

import numpy as np
import pandas as pd
import pytest

import hgrec_jax as hg
from hgrec_jax.splits.default import default_split
from hgrec_jax.splits.holdout import holdout
from hgrec_jax.splits.methods import TEST


def frame(text):
    rows = [row.split() for row in text.split(",")]
    table = pd.DataFrame(rows, columns=["user", "item", "day"])
    return table.assign(time="2024-01-0" + table.pop("day"))


SHOP = frame("a p 1, a q 1, a r 2, a s 2, a p 3, a r 3, b q 1, b r 1, b s 1, b p 3")


def noise(users=150, baskets=8, size=6, items=40):
    """Each basket is random, and sorted by id as an export would be."""
    rng = np.random.default_rng(0)
    chosen = np.sort(rng.random((users * baskets, items)).argsort(axis=1)[:, :size], axis=1)
    basket = np.repeat(np.arange(users * baskets), size)
    time = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.permutation(users * baskets)[basket], "h")
    return pd.DataFrame({"user": basket // baskets, "item": chosen.ravel(), "time": time, "order_id": basket})


def queries(data):
    held, ids = holdout(data, TEST, data.log), data.log.item_ids
    histories = held.histories
    return sorted(
        ("".join(sorted(ids[histories.items[start:stop]])), "".join(ids[row.nonzero()[0]]))
        for start, stop, row in zip(histories.starts, histories.stops, held.answers.toarray(), strict=True)
    )


def test_the_last_basket_tests_whole():
    data = hg.split(hg.read_interactions(SHOP), "last_basket")
    assert queries(data) == [("pqrs", "pr")]  # b has two baskets, and only trains
    assert np.bincount(data.parts).tolist() == [6, 2, 2]


def test_each_event_is_a_query_whose_history_stops_before_its_basket():
    log, cuts = hg.read_interactions(SHOP), {"validation": "2024-01-02", "test": "2024-01-03"}
    assert queries(hg.split(log, "time", **cuts)) == [("pqrs", "pr"), ("qrs", "p")]
    each = hg.split(log, "time", **cuts, each_event=True)
    assert queries(each) == [("pqrs", "p"), ("pqrs", "r"), ("qrs", "p")]


def test_no_cut_parts_a_named_basket():
    events = SHOP.assign(order_id=[1, 1, 2, 3, 3, 4, 1, 1, 1, 2])
    events.loc[[3, 4], "time"] = "2024-01-02 23:50", "2024-01-03 00:10"  # a's third spans midnight
    log = hg.read_interactions(events, basket="order_id")
    assert queries(hg.split(log, "time", validation="2024-01-02", test="2024-01-03"))[0] == ("ppqrs", "r")


@pytest.mark.parametrize("owner", [["user"], []])
def test_a_basket_id_that_comes_back_moves_no_event(owner):
    times = pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta([0, 5, 180, 1440, 1441, 50_000], "min")
    events = pd.DataFrame({"user": "a", "item": list("pqrstu"), "time": times, "till": 7})
    found = hg.read_interactions(events[[*owner, "item", "time", "till"]], basket="till").to_frame()
    assert found["time"].tolist() == times[[0, 0, 2, 3, 3, 5]].tolist()
    assert found["basket"].nunique() == 4 and (owner or found["session"].nunique() == 4)


def test_an_order_column_is_a_real_order():
    log = hg.read_interactions(SHOP.assign(position=range(10, 0, -1)), order="position")
    data = default_split(log)
    assert "".join(data.log.to_frame()["item"]) == "qpsrrpsrqp"
    assert queries(data) == [("pqrrs", "p"), ("qrs", "p")]


def test_a_cart_with_no_user_is_completed():
    carts = noise(users=30)[["order_id", "item"]]
    data = default_split(hg.read_interactions(carts, basket="order_id"))
    result = hg.train_and_eval({"data": data, "model": hg.models.Repeat(fitted=False, history=8)})
    assert "except in the 240 sessions that are one basket" in data.rule
    assert result.protocol["exclude_seen"] and sorted(set(result.queries["history"])) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("method", [None, "time", "last_basket"])
@pytest.mark.parametrize("basket", [None, "order_id"])
@pytest.mark.slow
def test_shuffling_a_baskets_rows_changes_nothing(method, basket):
    events = noise(users=40)
    first, second = (
        default_split(hg.read_interactions(rows, basket=basket), method)
        for rows in (events, events.sample(frac=1, random_state=0))
    )
    assert first.log.items.tolist() == second.log.items.tolist()
    assert first.parts.tolist() == second.parts.tolist()


@pytest.mark.parametrize("method", ["leave_last_out", "last_basket"])
def test_the_command_line_means_by_a_method_what_python_does(method, monkeypatch):
    monkeypatch.setattr("hgrec_jax.splits.default._HELD_OUT_USERS", 5)
    log = hg.read_interactions(noise(users=40))
    named, in_python = default_split(log, method), hg.split(log, method)
    assert named.rule == in_python.rule and named.test.to_frame().equals(in_python.test.to_frame())


@pytest.mark.parametrize("options", [{}, {"each_event": True}])
@pytest.mark.slow
def test_sorted_noise_scores_at_chance_under_the_default_split(ring_config, options):
    log, config = (
        hg.read_interactions(noise()),
        {"exclude_seen": False, "metrics": ["precision@5"], "epochs": 2},
    )

    def times_chance(data):
        result = hg.train_and_eval(ring_config | config | {"data": data})
        return result.metrics["precision@5"] * 40 * result.protocol["queries"] / result.protocol["targets"]

    assert times_chance(default_split(log, "time", test=0.2, **options)) == pytest.approx(1, abs=0.25)
    assert options or times_chance(hg.split(log, "leave_last_out")) > 2.5


@pytest.mark.parametrize(
    "sizes, rule, each_event",
    [
        ({"users": 1000, "size": 1}, "by time", False),
        ({"users": 100}, "by time", True),
        ({"users": 10}, "the last basket", False),
        ({"users": 10, "size": 1}, "leave-last-out", False),
    ],
)
def test_the_default_split_is_by_time_where_that_gives_enough_queries(sizes, rule, each_event):
    data = default_split(hg.read_interactions(noise(**sizes)))
    assert data.rule.startswith(rule) and data.each_event == each_event


@pytest.mark.slow
def test_the_command_tests_from_a_date_and_saves_a_model_of_all_events(hgrec, tmp_path):
    late = frame("b z 4")
    pd.concat([SHOP, late]).to_csv(tmp_path / "shop.csv", index=False)
    flags = f"--model repeat --validation 2024-01-02 --test 2024-01-03 --out {tmp_path}/model"
    table = hgrec(f"train {tmp_path}/shop.csv {flags} --verbose").out
    assert "test from 2024-01-03" in table and "own most-bought" in table and "ndcg@10, new items" in table
    assert "z" in hg.load(tmp_path / "model").items


@pytest.mark.slow
def test_the_command_says_that_a_random_split_cannot_score_repeats(hgrec, tmp_path):
    noise(users=10)[["user", "item"]].to_csv(tmp_path / "shop.csv", index=False)
    said = hgrec(f"train {tmp_path}/shop.csv --model repeat --out {tmp_path}/model").err
    assert "cannot score repeats" in said and "loses to" not in said
