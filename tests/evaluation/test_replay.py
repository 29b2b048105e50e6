"""`evaluate(every=)`, against the same steps made by hand."""

import json

import numpy as np
import pandas as pd
import pytest
from news import news

import hgrec_jax as hg

EVENTS = news(4000, 200).astype({"user": str, "item": str})
CUT = pd.Timestamp("2024-01-04 18:00")
PAST, LATER = EVENTS[EVENTS["time"] < CUT], EVENTS[EVENTS["time"] >= CUT]


def trained(log):
    config = {"data": hg.split(log, "time"), "model": hg.models.ItemKNN(), "refit": "all"}
    return hg.train_and_eval(config).recommender


@pytest.fixture(scope="module")
def model():
    return trained(hg.read_interactions(PAST))


def recalls(model, events):
    lists = model.recommend(sorted(set(events["user"])), k=3).groupby("query")["item"].agg(set)
    return [len(lists[user] & set(items)) / len(items) for user, items in events.groupby("user")["item"]]


def test_each_period_is_scored_before_it_is_taken_in(model, hgrec, tmp_path):
    live, by_hand, frozen = model, [], []
    for _, events in LATER.groupby(LATER["time"].dt.floor("2h")):
        by_hand += recalls(live, events)
        frozen += recalls(model, events)
        live = live.with_events(events)
    model.save(tmp_path)
    LATER.to_csv(tmp_path / "later.csv", index=False)
    report = json.loads(
        hgrec(f"evaluate {tmp_path} {tmp_path}/later.csv --every 2h --metrics recall@3 --json").out
    )
    assert report["protocol"]["queries"] == len(by_hand)
    assert report["metrics"]["recall@3"] == pytest.approx(np.mean(by_hand))
    assert report["baselines"]["frozen"]["recall@3"] == pytest.approx(np.mean(frozen))
    assert np.mean(by_hand) > report["baselines"]["recent popularity"]["recall@3"] > np.mean(frozen)


def test_a_model_with_newer_events_is_scored_on_the_lists_that_it_gives(model):
    is_first = LATER["time"] < CUT + pd.Timedelta(hours=6)
    live = model.with_events(LATER[is_first])
    report = hg.evaluate(live, LATER, metrics=["recall@3"])
    assert report.protocol["overlapping_events"] == is_first.sum()
    assert report.metrics["recall@3"] == pytest.approx(np.mean(recalls(live, LATER[~is_first])))


def test_sessions_are_asked_at_each_event_with_the_site_as_of_the_periods_start():
    past, later = (hg.sessions(hg.read_interactions(part), "3h") for part in (PAST, LATER))
    model = trained(past)
    report = hg.evaluate(model, later, every="1h", metrics=["hit@5"])
    assert report.protocol["queries"] == len(later) - later.n_users
    assert report.metrics["hit@5"] > report.baselines["frozen"]["hit@5"] + 0.2


def test_every_needs_a_length_and_times(model):
    with pytest.raises(hg.HgrecError, match="length of time"):
        hg.evaluate(model, LATER, every="1")
    with pytest.raises(hg.HgrecError, match="every needs times"):
        hg.evaluate(model, LATER[["user", "item"]], every="1h")
