"""What `auto` tries and skips, how it keeps to its time, and how it resumes and repeats a choice."""

import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from fitted import small_frame, small_log
from small_models import SMALL
from two_habits import two_habits

import hgrec_jax as hg
from hgrec_jax.blends import fitting, trials
from hgrec_jax.blends.timed import candidates_for
from hgrec_jax.blends.tuning import climb
from hgrec_jax.models.stock import Candidate
from hgrec_jax.training.trainer import Trainer


class Huge(hg.models.ItemKNN):
    def graphs(self, train):
        raise MemoryError


def tried(log, exclude_seen=True):
    return [name for name, own in candidates_for(log, exclude_seen).items() if own.obstacle is None]


def test_the_logs_shape_decides_the_candidates():
    frame = two_habits()
    with_times, untimed = (
        tried(hg.read_interactions(frame)),
        tried(hg.read_interactions(frame.drop(columns="time"))),
    )
    sessions = tried(hg.read_interactions(frame.rename(columns={"user": "session"})), exclude_seen=False)
    friends = tried(small_log(events=2000))
    assert {"sasrec", "hyperrecplus", "selfgnnplus", "shtplus", "transitions"} <= set(with_times)
    assert not {"dhcnplus", "hgclplus", "repeat"} & set(with_times) and "hgclplus" in friends
    assert {"matrixfactorization", "lightgcn", "shtplus"} <= set(untimed)
    assert not {"sasrec", "transitions", "selfgnnplus"} & set(untimed)
    assert {"dhcnplus", "repeat"} <= set(sessions) and not {"shtplus", "hyperrecplus"} & set(sessions)


def test_every_model_is_a_candidate_and_starts_on_its_grid():
    candidates = candidates_for(small_log(), True).values()
    papers = {name.removesuffix("Plus") for name in hg.models.__all__ if name.endswith("Plus")}
    papers |= {"BERT4Rec", "NARM", "SRGNN"}  # they are there to compare with
    assert {type(own.model).__name__ for own in candidates} == set(hg.models.__all__) - papers
    assert all(
        getattr(own.model, field) in values for own in candidates for field, values in own.grid.items()
    )


def test_climbing_goes_either_way_and_stops_at_the_top():
    seen = [{"a": 2, "b": 2}]

    def is_better(trial):
        best = min(abs(x["a"] - 4) + abs(x["b"] - 1) for x in seen)
        seen.append(trial)
        return abs(trial["a"] - 4) + abs(trial["b"] - 1) < best

    assert climb(seen[0], {"a": range(9), "b": range(9)}, is_better) == {"a": 4, "b": 1}
    assert [tuple(x.values()) for x in seen[1:]] == [(3, 2), (4, 2), (5, 2), (4, 3), (4, 1), (4, 0)]


@pytest.mark.parametrize(("until", "epochs_that_fit"), [(106, None), (104, 9), (45, 3)])
def test_the_speed_of_the_first_steps_says_how_many_epochs_fit(monkeypatch, until, epochs_that_fit):
    """Starting takes 5 s, and each of 10 epochs takes 10 s."""
    clock = iter([0, 5, 6, 8, 1000])
    monkeypatch.setattr(trials, "time", SimpleNamespace(perf_counter=lambda: next(clock)))
    watch, found = trials.speed_watch(10, until), None
    try:
        for done in (0.0, 0.1, 0.3, 0.4):
            watch(done)
    except hg.HgrecError as late:
        found = late.epochs_that_fit
    assert found == epochs_that_fit


@pytest.mark.slow
def test_with_no_time_there_is_still_a_model_and_repeats_are_kept():
    result = hg.auto(small_frame(events=400), minutes=1e-6)
    assert result.leaderboard.loc["transitions", "outcome"] == "skipped: not enough time"
    assert (
        result.leaderboard.loc[["itemknn", "own most-bought", "item-kNN"]].iloc[:, 0].notna().all()
    )  # the table has their like
    assert not result.protocol["exclude_seen"] and len(result.recommender.recommend(["1"], k=3)) == 3


@pytest.mark.slow
def test_the_default_command_on_200_events_and_the_next_night(hgrec, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    users, steps = np.divmod(np.arange(200), 8)
    frame = pd.DataFrame({"user": users, "item": (7 * users + steps) % 30, "time": 1_700_000_000 + steps})
    frame.to_csv("events.csv", index=False)
    first = hgrec("train events.csv --out model --reuse model --verbose")
    assert "no choice to reuse yet" in first.err and "skipped: too few events to train it" in first.out
    lists = hg.load("model").recommend(histories=[["3", "4", "5"]], k=1)
    assert lists["item"].tolist() == ["6"]

    chosen = json.loads((tmp_path / "model/metrics.json").read_text())
    monkeypatch.setattr(trials, "climb", lambda *_: pytest.fail("it tunes again"))
    again = json.loads(hgrec("train events.csv --out model --reuse model --json --minutes 0.000001").out)
    assert again["metrics"] == chosen["metrics"] and again["weights"].keys() == chosen["weights"].keys()
    assert not any("skipped" in row["outcome"] for row in again["leaderboard"].values())


@pytest.mark.slow
def test_a_slow_training_gets_fewer_epochs_and_a_killed_run_goes_on(tmp_path, monkeypatch):
    candidates = {
        "knn": Candidate(hg.models.ItemKNN(decay=1.0, history=7), grid={"decay": (0.5, 1.0)}),
        "mf": Candidate(SMALL["MatrixFactorization"]),
        "huge": Candidate(Huge()),
        "ease": Candidate(hg.models.EASE(max_gigabytes=1e-9)),
    }
    epochs, train_epoch, choose = [], Trainer.train_epoch, fitting.choose

    def too_slow(planned, until):
        def watch(done):
            if planned > 2:
                raise trials.NoTime(2)

        return watch

    def killed():
        raise SystemExit

    monkeypatch.setattr("hgrec_jax.jobs.auto.candidates_for", lambda *_: candidates)
    monkeypatch.setattr(trials, "speed_watch", too_slow)
    monkeypatch.setattr(trials, "_LEAST_SHARE_OF_EPOCHS", 0)
    monkeypatch.setattr(Trainer, "train_epoch", lambda *given: epochs.append(given[1]) or train_epoch(*given))
    monkeypatch.setattr(
        fitting, "choose", lambda *given, **named: killed() if epochs else choose(*given, **named)
    )
    data = hg.split(hg.read_interactions(two_habits()))
    with pytest.raises(SystemExit):
        hg.auto(data, 60, tmp_path, refit=False)
    assert epochs == [1, 1, 2]

    monkeypatch.setattr(fitting, "choose", choose)
    monkeypatch.setattr(trials, "climb", lambda *_: pytest.fail("it tunes again"))
    with pytest.raises(hg.HgrecError, match="unfinished run with other seed"):
        hg.auto(data, 60, tmp_path, refit=False, seed=1)
    result = hg.auto(data, 60, tmp_path, refit=False)
    assert epochs == [1, 1, 2] and result.history["epoch"].tolist() == [1, 2]
    assert result.leaderboard.loc["ease", "outcome"].startswith("skipped: EASE needs about")
    assert result.leaderboard.loc["huge", "outcome"] == "skipped: not enough memory"
    record = json.loads((tmp_path / "config.json").read_text())["members"]
    assert (record["knn"]["model"]["decay"], record["mf"]["epochs"]) == (0.5, 2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--minutes 0", "--minutes must be a number above 0"),
        ("--minutes 1 --model itemknn", "--minutes belongs to auto"),
        ("--reuse absent", "no saved model at absent"),
        ("--init-from model", "use --reuse"),
        ("--set epochs=2", "epochs belongs to one model"),
        ("--set model.dim=2", "needs one model"),
        ("--model autoo", "did you mean 'auto'"),
    ],
)
def test_a_flag_that_does_not_fit_gets_a_message(flags, message, refusal, tmp_path):
    assert message in refusal(f"train demo --out {tmp_path} {flags}")
