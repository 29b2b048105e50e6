"""`hgrec train --gate` never replaces a good model with a bad one."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from hgrec_jax.cli import main

NIGHT = "train events.csv --model transitions --out model --gate"


def stored():
    return {file.name: file.read_bytes() for file in Path("model").iterdir() if file.name != "runs.jsonl"}


def record():
    return pd.read_json("model/runs.jsonl", lines=True)


@pytest.fixture(autouse=True)
def last_night(tmp_path, monkeypatch, ring_events, hgrec):
    monkeypatch.chdir(tmp_path)
    ring_events.to_csv("events.csv", index=False)
    hgrec(NIGHT)


def scrambled(events, share):
    rng = np.random.default_rng(0)
    is_late = (events["time"] == events["time"].max()) & (rng.random(len(events)) < share)
    return events.assign(item=events["item"].mask(is_late, rng.permutation(events["item"])))


@pytest.mark.parametrize(
    ("spoiled", "reason"),
    [
        (lambda events: events[:200], "the log has 200 events, and the last model had 488"),
        (lambda events: events[events["time"] < "2024-01-08"], "the log ends at 2024-01-07"),
        (lambda events: scrambled(events, 0.5), "and the last model's was 1.0000"),
        (
            lambda events: events.assign(item=events["item"].mask(events["time"] > "2024-01-07", "new")),
            "does not beat popularity",
        ),
    ],
)
def test_a_bad_night_leaves_the_model_and_says_why(ring_events, capsys, spoiled, reason):
    before = stored()
    spoiled(ring_events).to_csv("events.csv", index=False)
    assert main(NIGHT.split()) == 6 and reason in capsys.readouterr().err.splitlines()[-1]
    assert stored() == before and record()["outcome"].tolist() == ["published", "refused"]
    assert reason in record()["reason"][1]


def test_each_run_adds_a_dated_line_and_a_run_with_no_gate_overrides_it(ring_events, hgrec):
    hgrec(NIGHT)
    assert main(NIGHT.replace("events.csv", "missing.csv").split()) == 2
    ring_events[:200].to_csv("events.csv", index=False)
    hgrec(NIGHT.removesuffix(" --gate"))
    hgrec(NIGHT)
    lines = record()
    assert lines["outcome"].tolist() == ["published", "published", "failed", "published", "published"]
    assert lines["events"].dropna().tolist() == [488, 488, 200, 200] and lines["date"].is_monotonic_increasing
    assert lines["score"][4] == json.loads(Path("model/metrics.json").read_text())["metrics"]["ndcg@10"]
