"""Blends on a log that is cut in time: earlier periods, the first model, the bar, and new items."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from news import news
from two_habits import Noise, members, two_habits

import hgrec_jax as hg
from hgrec_jax.blends import timed
from hgrec_jax.blends.periods import Periods
from hgrec_jax.models.stock import Candidate, Turn
from hgrec_jax.splits.methods import TEST
from hgrec_jax.training.stage import Stage

DATA = hg.split(hg.read_interactions(news()), "time", validation=0.04, test=0.04)
HABITS = hg.split(hg.read_interactions(two_habits(users=2000)), "time")
TRAIN = "train events.csv --out model --validation 0.03 --test 0.03"


@pytest.fixture
def counts_alone(monkeypatch):
    def first_turn(*given):
        return {name: own for name, own in timed.candidates_for(*given).items() if own.turn == Turn.FIRST}

    monkeypatch.setattr("hgrec_jax.jobs.auto.candidates_for", first_turn)


def test_the_periods_follow_each_other_and_end_where_validation_starts():
    periods, later = Periods(DATA), DATA.validation
    for number in range(len(periods)):
        data = periods.split(number)
        assert data.train.times.max() < data.validation.times.min() <= data.validation.times.max()
        assert (
            (DATA.log.times > data.validation.times.max()) & (DATA.log.times < later.times.min())
        ).sum() == 0
        assert len(later := data.validation) == pytest.approx(len(DATA.validation), abs=3)
    assert len(periods) == 15 and len(Periods(hg.split(DATA.log, "leave_last_out"))) == 0


def test_a_session_is_never_cut():
    frame = news().sort_values(["user", "time"])
    frame["user"] = frame["user"] * 100 + frame.groupby("user").cumcount() // 3
    log = hg.read_interactions(frame.rename(columns={"user": "session"}))
    data = Periods(hg.split(log, "sessions")).split(1)
    assert data.each_event and not set(data.train.user_ids) & set(data.validation.user_ids)


@pytest.mark.slow
def test_a_blend_beats_the_trend_and_the_test_part_changes_nothing():
    given = {
        "recent": {"model": hg.models.ItemKNN(half_life=0.5, to_power=0.8)},
        "noise": {"model": Noise()},
    }
    result = hg.blend(given, data=DATA)
    assert result.metrics["ndcg@10"] > 1.3 * result.baselines["recent popularity"]["ndcg@10"]
    assert result.leaderboard.loc["(blend)", "outcome"] == "of recent, with 5 periods"
    items = np.where(DATA.parts == TEST, np.roll(DATA.log.items, 7), DATA.log.items)
    other = hg.blend(given, data=replace(DATA, log=replace(DATA.log, items=items)))
    assert (other.weights, other.validation) == (result.weights, result.validation)


@pytest.mark.slow
def test_a_later_member_adds_to_the_base(monkeypatch, tmp_path):
    candidates = {
        "next": Candidate(members()["next"]["model"], Turn.FIRST),
        "later": Candidate(members()["alike"]["model"], Turn.COUNTS),
    }
    monkeypatch.setattr("hgrec_jax.jobs.auto.candidates_for", lambda *_: candidates)
    result = hg.auto(HABITS, 60, tmp_path, baselines={})
    assert result.leaderboard.loc["(blend)", "outcome"].startswith("of next, later, with")
    alone = [hg.train_and_eval({"data": HABITS, "refit": True} | own) for own in members().values()]
    assert result.metrics["ndcg@10"] > 0.03 + max(own.metrics["ndcg@10"] for own in alone)
    assert hg.load(tmp_path).recommend(["1"]).equals(result.recommender.recommend(["1"]))


@pytest.mark.slow
def test_a_killed_first_night_leaves_a_fresh_model_that_stops_no_later_run(
    hgrec, tmp_path, monkeypatch, counts_alone
):
    monkeypatch.chdir(tmp_path)
    news(6000).to_csv("events.csv", index=False)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Stage, "baselines", lambda *_: 1 / 0)
        hgrec(TRAIN)
    assert set(hg.load("model").items) == set(news(6000)["item"].astype(str))

    assert "saved in model/model.npz" in hgrec(TRAIN).err
    left = {file.name for file in (tmp_path / "model").iterdir()}
    assert not left & {"previous", "interrupted.npz", ".unfinished"}
    line = json.loads((tmp_path / "model/runs.jsonl").read_text().splitlines()[-1])
    assert line["rule"] == "recent popularity" and line["score"] > line["rule_score"] > line["popularity"]

    finished = (tmp_path / "model/model.npz").read_bytes()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Stage, "baselines", lambda *_: 1 / 0)
        hgrec(f"{TRAIN} --no-gate")
    assert (tmp_path / "model/model.npz").read_bytes() == finished and hg.load("model/interrupted.npz").items


@pytest.mark.slow
def test_with_no_time_the_tables_baseline_is_still_a_candidate(monkeypatch):
    only_popularity = {"popularity": Candidate(hg.models.Popularity(), Turn.FIRST, is_needed=True)}
    monkeypatch.setattr("hgrec_jax.jobs.auto.candidates_for", lambda *_: only_popularity)
    result = hg.auto(hg.split(hg.read_interactions(two_habits())), 1e-6)
    assert result.leaderboard.loc["item-kNN", "outcome"] == "chosen"
    assert result.metrics["ndcg@10"] >= 0.98 * result.baselines["item-kNN"]["ndcg@10"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("data", "expected"), [(HABITS, ["dropped", "dropped", "skipped"]), (DATA, ["skipped"] * 3)]
)
def test_it_stops_after_two_trainings_in_vain_and_under_trends_tries_none(monkeypatch, data, expected):
    useless = hg.models.Popularity()
    candidates = {"knn": Candidate(hg.models.ItemKNN(half_life=0.5, to_power=0.8), Turn.FIRST)}
    candidates |= {name: Candidate(useless, Turn.TRAINED) for name in "abc"}
    monkeypatch.setattr("hgrec_jax.jobs.auto.candidates_for", lambda *_: candidates)
    outcomes = hg.auto(data, 60, baselines={}).leaderboard["outcome"]
    assert outcomes[list("abc")].str.split(":").str[0].tolist() == expected


@pytest.mark.slow
def test_the_default_model_ranks_products_that_have_no_events(counts_alone, tmp_path):
    kinds = [f"k{item // 10}" for item in (*range(120), 65, 115, 85, 95)]
    table = pd.DataFrame({"item": range(124), "kind": kinds})
    hg.auto(hg.with_items(hg.read_interactions(two_habits()), table[:122]), 60, tmp_path)
    model, histories = hg.load(tmp_path), [["61", "62"], ["111", "112"], ["81", "82"], ["91", "92"]]
    before = model.recommend(histories=histories, k=3)
    wider = model.with_items(table)
    lists = wider.recommend(histories=histories, k=1, allow=range(120, 124))
    assert lists["item"].tolist() == ["120", "121", "122", "123"]
    assert wider.recommend(histories=histories, k=3)["item"].equals(before["item"])
