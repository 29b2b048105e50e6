"""One log in each kind of file and table; filters; broken rows; the real samples."""

import csv
import gzip
import io
import json
import zipfile

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from case_files import written
from real_data import real

import hgrec_jax as hg
from hgrec_jax.reading.logs import read_log
from hgrec_jax.reading.pickles import load_pickle

COLUMNS = {"user": ["ann", "bob", "ann"], "item": ["007", "7", "NA"], "time": [30, 10, 20]}
EVENTS = [("ann", "NA", 20), ("ann", "007", 30), ("bob", "7", 10)]
FRAME = pd.DataFrame(COLUMNS)
LINES = FRAME.to_json(orient="records", lines=True)
SHOP = "user,item,action,stars\na,x,view,5\na,y,Buy,3\nb,x,cart,4.5\nb,z,buy,\nc,y,,4\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def events(source, **options):
    log = hg.read_interactions(source, **options)
    return list(zip(log.user_ids[log.users], log.item_ids[log.items], log.times / 1e6, strict=True))


def pairs(log):
    return sorted(zip(log.user_ids[log.users], log.item_ids[log.items], strict=True))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("log.parquet", FRAME.to_parquet()),
        ("log.jsonl", LINES),
        ("log.jsonl.gz", gzip.compress(LINES.encode())),
        ("log.json", "\ufeff" + LINES.replace("\n", "\r\n\r\n")),
        ("log [1].csv", FRAME.to_csv(index=False)),
        ("it's.csv", FRAME.to_csv()),
    ],
    ids=lambda value: value if str(value).startswith(("log", "it")) else "",
)
def test_every_kind_of_file_gives_the_same_log(name, content):
    assert events(written(name, content)) == EVENTS


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
def test_every_kind_of_table_gives_the_same_log(kind):
    assert events(kind(COLUMNS)) == EVENTS


def test_a_pattern_joins_files_of_different_layouts():
    written("day1.csv", "time;Item;User\n30;007;ann\n")
    written("day2.csv", "user,item,time\nbob,7,10\nann,NA,20\n")
    assert events("day*.csv") == events(["day2.csv", "day1.csv"]) == EVENTS

    written("day3.csv", "user,item,time\nbob,7,10\n\nbob,,11\n")
    with pytest.raises(hg.HgrecError, match=r"day3\.csv: line 4 has no item"):
        events("day*.csv")
    written("day3.csv", "user,item\nbob,7\n")
    with pytest.raises(hg.HgrecError, match="has a time column"):
        events("day*.csv")


@pytest.mark.parametrize(
    ("options", "kept", "dropped"),
    [
        ({"keep_events": ["buy"]}, ["ay", "bz"], {"event type": 3}),
        ({"min_rating": 4}, ["ax", "bx", "cy"], {"rating": 2}),
        ({"keep_events": ["buy", "cart"], "min_rating": 4}, ["bx"], {"event type": 2, "rating": 2}),
    ],
)
def test_filters_keep_the_rows_worked_out_by_hand_and_count_the_rest(options, kept, dropped):
    reading = read_log(written("shop.csv", SHOP), **options)
    assert ["".join(pair) for pair in pairs(reading.log)] == kept and reading.dropped == dropped


@pytest.mark.parametrize(
    ("options", "message"),
    [({"keep_events": ["purchase"]}, "its types are .*'view'"), ({"min_rating": 6}, "lower min_rating")],
)
def test_a_filter_that_keeps_nothing_says_why(options, message):
    with pytest.raises(hg.HgrecError, match=message):
        hg.read_interactions(written("shop.csv", SHOP), **options)


@pytest.mark.parametrize("row", ["cy,9", "cy,9,5,5", "cy,NULL,5", "cy,,5", "cy,9,soon", "user,item,time"])
def test_a_broken_row_is_refused_by_line_or_skipped_and_counted(row, caplog):
    name = written("log.csv", f"user,item,time\nann,007,30\n\nbob,7,10\n{row}\nann,NA,20\n")
    with pytest.raises(hg.HgrecError, match=r"line 5\b.*--skip-broken"):
        events(name)
    assert events(name, skip_broken=True) == EVENTS
    assert "skipped 1 broken of 4 rows, as where line 5" in caplog.text


def test_a_mostly_broken_file_is_not_skipped_through():
    with pytest.raises(hg.HgrecError, match="most rows are broken"):
        events(written("log.csv", "user,item,time\na,b,1\na,,2\nb,,3\n"), skip_broken=True)


def test_the_movielens_zip_matches_the_csv_module():
    with zipfile.ZipFile(path := real("samples/ml-latest-small.zip")) as archive:
        rows = list(csv.DictReader(io.StringIO(archive.read("ratings.csv").decode())))
    liked = [
        (row["userId"], row["movieId"], int(row["timestamp"])) for row in rows if float(row["rating"]) >= 4
    ]
    assert len(hg.read_interactions(path)) == len(rows) == 100_836
    assert sorted(events(path, min_rating=4)) == sorted(liked)


def test_the_pickled_matrix_matches_its_own_entries():
    matrix = load_pickle(path := real("samples/coo_matrix.pkl"))
    assert pairs(hg.read_interactions(path)) == sorted(
        set(zip(*map(map, [str] * 2, matrix.nonzero()), strict=True))
    )


def test_diginetica_sessions_follow_the_timeframe():
    with (path := real("samples/diginetica_item_views.csv")).open() as file:
        rows = list(csv.DictReader(file, delimiter=";"))
    rows.sort(key=lambda row: (row["session_id"], row["eventdate"], int(row["timeframe"])))
    found = events(path, user="session_id", order="timeframe")
    assert [event[:2] for event in found] == [(row["session_id"], row["item_id"]) for row in rows]
    log = hg.read_interactions(path)
    assert len(log) == len(rows) and {row["user_id"] for row in rows} - set(log.user_ids) == {"NA"}
    assert log.order is not None and not log.anonymous


def test_inspect_gives_the_counts_worked_out_by_hand(hgrec):
    written(
        "log.csv",
        "Customer,SKU,date\n"
        + "".join(f"{u},{i},2024-01-0{d}\n" for u, i, d in ["ax1", "ax2", "ay3", "bz5"]),
    )
    facts = json.loads(hgrec("inspect log.csv --json").out)
    expected = {"events": 4, "users": 2, "items": 3, "days": 4, "density": 0.5, "repeat_share": 0.25}
    assert facts | expected == facts and facts["would_drop"]["--first-visits"] == 1
    assert facts["columns"] == {"user": "Customer", "item": "SKU", "time": "date"}
    assert "4 events, 2 users, 3 items" in hgrec("inspect log.csv").out
