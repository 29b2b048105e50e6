"""Stray times, late keys, rounded ids and files that differ."""

import json

import numpy as np
import pandas as pd
import pytest

import hgrec_jax as hg
from hgrec_jax.data.strays import are_stray
from hgrec_jax.data.timestamps import DAY, SECOND

START = 19_000 * DAY


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("days", "extra", "are_strays"),
    [
        (7, [30], True),
        (7, [-400, 6000, 6001], True),
        (700, [1000, 1001], True),
        (700, [-19_000] * 2000, True),  # a blank that was written as 1970
        (700, range(-4000, -3000), False),  # an earlier period
        (700, [-300, -100], False),  # a trickle at the start
        (700, [710], False),
        (30, range(60, 300), False),  # too many to be few
    ],
)
def test_stray_times(days, extra, are_strays):
    bulk = np.random.default_rng(0).integers(days * DAY, size=5000)
    found = are_stray(START + np.append(bulk, np.array(extra) * DAY))
    assert found.tolist() == [False] * len(bulk) + [are_strays] * len(extra)


def test_a_stray_time_that_may_be_true_keeps_its_event_and_sets_no_scale(ring_events):
    late = pd.DataFrame({"user": ["u1"], "item": ["new"], "time": pd.to_datetime(["2024-06-01"])})
    log = hg.read_interactions(pd.concat([ring_events, late]))
    assert "new" in log.item_ids and np.ptp(log.times) == 7 * DAY + SECOND


def test_a_stray_among_later_events_does_not_set_now(ring_result):
    recommender = ring_result.recommender
    rows = pd.DataFrame({"user": "u1", "item": ["020", "021"], "time": ["2024-01-09", "2025-06-01"]})
    later = recommender.with_events(rows)
    assert later._live.end == recommender._events.end + DAY
    assert len(later._live.as_log()) == len(recommender._events.items) + 2


@pytest.mark.parametrize(("zeros", "is_a_user"), [(25, True), (60, False)])
def test_the_user_0_stands_for_guests_where_it_stands_out(zeros, is_a_user):
    rows = pd.DataFrame({"user": [0] * zeros + [*range(1, 13)] * 10, "item": "a"})
    assert ("0" in hg.read_interactions(rows).user_ids) == is_a_user


def test_a_key_that_first_appears_late_counts(tmp_path):
    rows = [{"user": "u", "item": f"i{n}"} for n in range(3000)] + [
        {"user": "u", "item": "i7", "event": "refund"}
    ]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert len(hg.read_interactions("log.jsonl")) == 2999


SAVED = {
    "a.csv": lambda rows, name: rows.to_csv(name, index=False),
    "a.parquet": pd.DataFrame.to_parquet,
    "a.xlsx": lambda rows, name: rows.to_excel(name, index=False),
    "a.json": lambda rows, name: rows.to_json(name, orient="records"),
}


@pytest.mark.parametrize("name", [*SAVED, "frame", "objects", "float32"])
@pytest.mark.parametrize("big", [2.0**53 + 2, 1234567890123456789.0])
def test_an_id_that_a_float_cannot_hold_gets_a_message(name, big):
    rows = pd.DataFrame({"user": [7.0, big], "item": "a"})
    frames = {
        "frame": rows,
        "objects": rows.astype(object),
        "float32": rows.assign(user=np.float32([7, 2**24 + 2])),
    }
    if name in SAVED:
        SAVED[name](rows, name)
    with pytest.raises(hg.HgrecError, match="column 'user' was rounded.*as text"):
        hg.read_interactions(frames.get(name, name))


def test_long_whole_numbers_and_times_in_floats_are_exact():
    rows = pd.DataFrame({"user": [1234567890123456789], "item": [2.0**52], "time": [1711377000e9]})
    assert hg.read_interactions(rows).to_frame().iloc[0].tolist() == [
        *("1234567890123456789", str(2**52)),
        pd.Timestamp("2024-03-25 14:30Z"),
    ]


def test_each_parquet_file_of_a_folder_is_read_by_its_own_schema(tmp_path):
    days = {
        "2024-03-01": {"user": [1], "item": [7]},
        "2024-03-02": {"item": ["007"], "user": [2.0], "qty": [1]},
    }
    for day, rows in days.items():
        (tmp_path / f"log/date={day}").mkdir(parents=True)
        pd.DataFrame(rows).to_parquet(f"log/date={day}/part.parquet")
    found = hg.read_interactions("log").to_frame()
    assert found.assign(time=found["time"].dt.day).to_numpy().tolist() == [["1", "7", 1], ["2", "007", 2]]


def test_sheets_with_one_header_are_one_log():
    with pd.ExcelWriter("log.xlsx") as workbook:
        for number, year in enumerate(("2023", "2024")):
            rows = pd.DataFrame({"user": "u", "item": [f"i{year}"]})
            rows.to_excel(workbook, sheet_name=year, index=False, startrow=2 * number)
    assert hg.read_interactions("log.xlsx").item_ids.tolist() == ["i2023", "i2024"]


def test_a_review_may_span_lines(tmp_path):
    (tmp_path / "log.csv").write_text('user,item,text\na,x,"Good, cheap, fast.\nAgain"\nb,y,ok\n')
    assert len(hg.read_interactions("log.csv")) == 2
