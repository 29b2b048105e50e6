"""A nightly job never replaces a good model with a bad one, and never loses a good one."""

import json
import os
import re
import shutil
import stat
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from auto_limits import leave_time_only_for

import hgrec_jax as hg
from hgrec_jax.cli import main

TRAIN = "train events.csv --model transitions --out model"
START, N_USERS, N_ITEMS = pd.Timestamp("2024-01-01"), 320, 40


def generated(days=50):
    """Each day each user takes one item: mostly the next of a ring, and else any."""
    rng = np.random.default_rng(0)
    steps = np.where(rng.random((days, N_USERS)) < 0.8, 1, rng.integers(N_ITEMS, size=(days, N_USERS)))
    steps[0] = rng.integers(N_ITEMS, size=N_USERS)
    seconds = 86_400 * np.arange(days)[:, None] + rng.integers(86_400, size=steps.shape)
    rows = {
        "user": np.tile(17_000 + np.arange(N_USERS), days),
        "item": [f"i{item}" for item in (steps.cumsum(axis=0) % N_ITEMS).ravel()],
        "time": START + pd.to_timedelta(seconds.ravel(), "s"),
    }
    return pd.DataFrame(rows).sort_values("time", ignore_index=True)


EVENTS = generated()


def until(day):
    return EVENTS[EVENTS["time"] < START + pd.Timedelta(days=day)]


def stored():
    files = (file for file in Path("model").rglob("*") if file.is_file() and file.name != "runs.jsonl")
    return {file: file.read_bytes() for file in files}


def record():
    return pd.read_json("model/runs.jsonl", lines=True)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def night(capsys):
    """The exit code of a run on these events, and its last line."""

    def run(events, line=TRAIN):
        events.to_csv(line.split()[1], index=False)
        code = main(line.split())
        return code, capsys.readouterr().err.splitlines()[-1]

    return run


def shuffled(column):
    return np.random.default_rng(0).permutation(column)


def renamed(column):
    return column.map(dict(zip(column.unique(), shuffled(column.unique()), strict=True)))


def with_a_row_years_ahead(events):
    return pd.concat([events, events[-1:].assign(time=pd.Timestamp("2042-03-01"))])


def with_new_days(day, spoil):
    """An export that grows each night, and whose new rows alone are wrong."""
    return pd.concat([until(day - 1), spoil(until(day)[len(until(day - 1)) :])])


# By night: what goes wrong with the export of that day, and the cause that is given.
FAULTS = {
    2: (lambda day: until(day)[: len(until(day)) // 2], "ends .* days before the last model's"),
    4: (lambda day: until(day).astype({"user": float}), "user ids are not spelled"),
    6: (lambda day: until(day).assign(item=lambda rows: renamed(rows["item"])), "ids may be permuted"),
    8: (lambda day: until(day).assign(user=lambda rows: shuffled(rows["user"])), "ids may be permuted"),
    10: (lambda day: until(day).rename(columns={"user": "item", "item": "user"}), "columns are swapped"),
    12: (lambda day: until(day).drop(columns="time"), "no time column"),
    14: (lambda day: pd.concat([until(day)] * 2), "2.0 times .* doubled"),
    16: (lambda day: until(day - 1), "stalled"),
    18: (lambda day: with_a_row_years_ahead(until(day)), "far from the others"),
    20: (lambda day: until(day).query("user < 17_270"), "lacks 1.% of the last model's events"),
    22: (lambda day: until(day)[len(until(day)) // 3 :], "shrunk"),
    24: (lambda day: until(day).assign(item="sku-" + until(day)["item"]), "shares no item id"),
}


@pytest.mark.slow
def test_thirty_nights(night, hgrec):
    good = None
    for number in range(30):
        day = 12 + number
        spoil, cause = FAULTS.get(number, (until, None))
        if number == 11:  # as a kill just after a save leaves it
            Path("model/metrics.json").unlink()
        before = stored()
        # The file's name changes each night, and the flag that only watches on one.
        line = f"train {day}.csv --model transitions --keep-seen --out model"
        code, said = night(spoil(day), line + " --set metrics=['hit@5']" * (number == 16))
        if cause is None:
            assert code == 0, (number, said)
            hgrec("recommend model --all-users -k 1 --out lists.csv")
            good = until(day)
        else:
            assert code == (2 if number == 18 else 6) and re.search(cause, said), (number, said)
            assert stored() == before and (number == 18 or "--no-gate" in said)

        lists, latest = (
            pd.read_csv("lists.csv", index_col="query")["item"],
            good.groupby("user")["item"].last(),
        )
        follows = "i" + ((latest.str[1:].astype(int) + 1) % N_ITEMS).astype(str)
        assert (lists == follows).mean() > 0.7, number
        assert hg.load("model").recommend(lists.index, k=1)["item"].tolist() == lists.tolist()
    assert (record()["outcome"] == "published").tolist() == [number not in FAULTS for number in range(30)]


@pytest.mark.parametrize(
    ("spoiled", "cause"),
    [
        (until(21).assign(time=START + pd.Timedelta(days=21)), "covers 0.0 days"),
        (until(21).assign(time=until(21)["time"] + pd.Timedelta(days=365)), "starts .* days after"),
        (until(21).query("user < 17_300"), "lacks 6%"),
        (pd.concat([until(20), until(20)[-400:]]), "stalled"),
        (
            with_new_days(21, lambda rows: rows.assign(user=rows["item"], item=rows["user"])),
            "0% of the new events",
        ),
        (with_new_days(21, lambda rows: rows.assign(item=rows["item"].str.upper())), "have a known item"),
        (with_new_days(21, lambda rows: pd.concat([rows] * 2)), "50% of the new events are copies"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.slow
def test_more_faults(night, spoiled, cause):
    night(until(20))
    code, said = night(spoiled)
    assert code == 6 and re.search(cause, said)


@pytest.mark.slow
def test_permuted_items_are_refused_where_every_user_has_had_them_all(night):
    events = EVENTS.assign(item="i" + (EVENTS["item"].str[1:].astype(int) % 5).astype(str))
    night(events[:-N_USERS], f"{TRAIN} --keep-seen")
    code, said = night(
        events.assign(item=events["item"].map({f"i{n}": f"i{(n + 1) % 5}" for n in range(5)})),
        f"{TRAIN} --keep-seen",
    )
    assert code == 6 and "permuted" in said


@pytest.mark.slow
def test_a_column_of_ratings_that_has_gone_blank_is_refused(night):
    night(until(20).assign(rating=np.resize([5] * 18 + [1], len(until(20)))))
    code, said = night(until(21).assign(rating=None))
    assert code == 6 and "may be blank" in said


@pytest.mark.slow
def test_a_row_that_is_dated_days_ahead_locks_no_later_log_out(night):
    early = pd.concat([until(20), until(20)[-1:].assign(time=START + pd.Timedelta(days=23))])
    assert [night(events)[0] for events in (until(19), early, until(21))] == [0, 0, 0]


@pytest.mark.slow
def test_a_log_that_shrinks_a_little_each_night_is_refused_before_long(night):
    codes = [night(until(30 + n)[len(until(3 * n)) :])[0] for n in range(5)]
    assert codes == [0, 0, 0, 0, 6] and "shrunk" in record()["reason"].iloc[-1]


@pytest.mark.slow
def test_a_rolling_window_and_returns_are_ordinary(night):
    events = EVENTS.assign(quantity=1)
    returns = events[::9].assign(quantity=-1, time=events["time"] + pd.Timedelta(days=2))
    events = pd.concat([events, returns])
    for day in (20, 21, 24):
        days = (events["time"] - START).dt.days
        assert night(events[(days >= day - 15) & (days < day)])[0] == 0


@pytest.mark.slow
def test_a_model_that_loses_to_recent_popularity_is_refused(night):
    """Half of the events are of eight items that change every ten days."""
    days = (EVENTS["time"] - START).dt.days
    trending = "news" + (days // 10 * 8 + np.random.default_rng(0).integers(8, size=len(days))).astype(str)
    events = EVENTS.assign(item=EVENTS["item"].mask(EVENTS.index % 2 == 0, trending))
    line = "train events.csv --model popularity --test 0.02 --validation 0.02 --out model"
    night(events[days < 31], line)
    code, said = night(events[days < 34], line)
    assert code == 6 and "that of recent popularity is" in said


@pytest.mark.slow
def test_a_model_that_loses_to_own_most_bought_is_refused(night):
    habits = until(20).assign(
        item=lambda rows: rows["item"].mask(rows.index % 5 < 2, "own" + (rows["user"] % 97).astype(str))
    )
    code, said = night(habits, "train events.csv --model popularity --keep-seen --out model --gate")
    assert code == 6 and "own most-bought" in said and not Path("model/model.npz").exists()


@pytest.mark.slow
def test_a_model_that_is_clearly_worse_than_the_last_is_refused(night):
    night(until(20), f"{TRAIN} --keep-seen --each-event")
    weaker = "train events.csv --model itemknn --keep-seen --each-event --set model.decay=1 --out model"
    code, said = night(until(22), f"{weaker} --gate")
    assert code == 6 and "on the events that are new to both" in said
    assert night(until(22), weaker)[0] == 0 and record()["gate"].tolist() == [False, True, False]


@pytest.mark.slow
def test_a_new_customer_whose_id_sorts_last_is_an_ordinary_night(night):
    events = until(20)
    newcomer = events[-1:].assign(user=99_999)
    assert night(pd.concat([events, newcomer]), "train events.csv --model repeat --out model")[0] == 0


@pytest.mark.slow
def test_no_gate_accepts_a_change_and_the_next_night_goes_by_it(night):
    codes = [
        night(until(30))[0],
        night(until(10))[0],
        night(until(10), f"{TRAIN} --no-gate")[0],
        night(until(11))[0],
    ]
    assert codes == [0, 6, 0, 0] and record()["events"].tolist() == [
        N_USERS * days for days in (30, 10, 10, 11)
    ]
    saved = json.loads(Path("model/metrics.json").read_text())
    assert record()["score"][3] == pytest.approx(saved["metrics"]["ndcg@10"])


def test_an_earlier_releases_model_is_protected_and_its_stray_time_refuses_nothing(night):
    log = hg.read_interactions(with_a_row_years_ahead(until(20)), as_written=True)
    hg.train_and_eval({"data": hg.split(log), "model": hg.models.Transitions.tuned()}, "model")
    Path("model/runs.jsonl").touch()
    assert [night(until(day))[0] for day in (15, 21)] == [6, 0]


def test_a_warning_says_that_another_model_than_an_earlier_releases_turns_the_gate_off(hgrec):
    hg.train_and_eval(
        {"data": hg.split(hg.read_interactions(until(20))), "model": hg.models.Popularity()}, "model"
    )
    Path("model/runs.jsonl").touch()
    until(21).to_csv(TRAIN.split()[1], index=False)
    assert "the gate is off, since the model in model is another: Popularity" in hgrec(TRAIN).err


def test_rollback_brings_back_the_model_before_the_last(night, hgrec, refusal):
    assert "no earlier model" in refusal("rollback model")
    night(until(10))
    first = stored()
    night(until(11))
    last = Path("model/model.npz").read_bytes()
    hgrec("rollback model")
    assert stored().items() >= first.items() and Path("model/rolled_back/model.npz").read_bytes() == last
    assert "no earlier model" in refusal("rollback model")
    assert night(until(11))[0] == 0
    assert record()["outcome"].tolist() == ["published", "published", "rolled back", "published"]


def test_a_damaged_model_never_takes_the_place_of_the_previous_one(night):
    night(until(10))
    first = Path("model/model.npz").read_bytes()
    night(until(11))
    Path("model/model.npz").write_bytes(Path("model/model.npz").read_bytes()[:2000])
    assert night(until(12))[0] == 0 and Path("model/previous/model.npz").read_bytes() == first


@pytest.mark.slow
def test_reuse_never_locks_in_popularity(night, monkeypatch):
    night(until(10), "train events.csv --model popularity --out model")
    leave_time_only_for(hg.models.Transitions, monkeypatch)
    assert night(until(11), "train events.csv --reuse model --out model")[0] == 0
    assert [own.name for own in hg.load("model")._scorer.models] != ["Popularity"]


def test_the_record_quotes_no_cell(night):
    events = until(10).astype({"time": str}).replace({"user": {17_001: "ann@example.org"}})
    night(events)
    night(events.assign(time=events["time"].mask(events.index == 7, "ann@example.org")))
    night(events.assign(item="ann@example.org"))
    night(events[:99], f"{TRAIN} --test 2030-01-01")
    text = Path("model/runs.jsonl").read_text()
    assert record()["outcome"].tolist() == ["published", "failed", "refused", "failed"]
    assert "line 9: the time" in text and "ann@" not in text and "2024-01" not in text


@pytest.mark.parametrize("line", ["train {} --model itemknn --out model", "train model/*.csv --out model"])
def test_a_run_never_overwrites_its_log(night, refusal, line):
    night(until(10))
    shutil.copy("events.csv", "model/history.csv")
    before = stored()
    assert "is an input" in refusal(line.format("model/history.csv"))
    with pytest.raises(hg.HgrecError, match="history.csv is not from a run"):
        hg.auto("model/history.csv", workdir="model")
    assert stored() == before


def test_lists_never_overwrite_the_file_that_denies_them(night, hgrec, refusal):
    night(until(10))
    hgrec("recommend model --all-users --out lists.csv")
    Path("link.csv").symlink_to("lists.csv")
    assert "link.csv is an input" in refusal(
        "recommend model --all-users --deny-each link.csv --out lists.csv"
    )


def test_a_new_model_is_private_and_a_replaced_one_keeps_its_rights(night):
    def rights(name):
        facts = Path(f"model/{name}").stat()
        return stat.S_IMODE(facts.st_mode), facts.st_gid

    night(until(10))
    assert rights("model.npz")[0] == 0o600
    group = 4321 if os.geteuid() == 0 else max(os.getgroups(), default=os.getegid())
    os.chown("model/model.npz", -1, group)
    Path("model/model.npz").chmod(0o640)
    night(until(11))
    assert rights("model.npz") == rights("previous/model.npz") == (0o640, group)
