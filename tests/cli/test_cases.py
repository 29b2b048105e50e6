"""Small inputs that are easy to get wrong, each with its right value. The files are in tests/cases/."""

import gzip
import os
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from case_files import inspecting, work_among_cases, written

import hgrec_jax as hg
from hgrec_jax.reading.side_tables import read_ids

TRAIN = "--model itemknn --out m"


cases = pytest.fixture(work_among_cases, autouse=True, name="cases")
inspect = pytest.fixture(inspecting, name="inspect")


@pytest.fixture
def listed(hgrec):
    """The rows of a `recommend` command, as "item" or "item (popular)"."""

    def call(flags):
        rows = [line.split(",") for line in hgrec(f"recommend m {flags}").out.splitlines()[1:]]
        return [item + " (popular)" * (source == "popular") for _, _, item, _, source in rows]

    return call


@pytest.fixture
def disliked(hgrec):
    hgrec(f"train disliked.csv --min-rating 4 --refit {TRAIN}")


# Unwanted items.


@pytest.mark.slow
def test_a_rating_under_the_bar_counts_as_seen(disliked, listed):
    assert sorted(listed("--users me -k 3")) == ["d", "e"]
    assert "b" in listed("--users me -k 5 --keep-seen")
    written("today.csv", "user,item,rating,time\nme,d,2,1700000009\nnew,a,1,1700000009\np0,a,5,1700000009\n")
    assert listed("--users me --events today.csv --min-rating 4") == ["e"]
    assert "a (popular)" not in listed("--users new --events today.csv --min-rating 4")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--deny deny_with_names.txt", "several columns; give one id a line"),
        ("--deny-each deny_by_store.csv", "no key of the lists to deny is a query.*--deny"),
        ("--allow-each deny_by_store.csv", "no key of the lists to allow is a query"),
        ("--allow skus.txt", "no item to allow is known"),
        ("--allow empty.txt", "lists no items"),
        ("--allow header.txt", "lists no items"),
    ],
)
@pytest.mark.slow
def test_a_filter_that_cannot_work_is_refused_and_the_old_lists_stay(
    disliked, hgrec, refusal, flags, message
):
    for name, text in {"skus.txt": "SKU-d\nSKU-e\n", "empty.txt": "", "header.txt": "item_id\n"}.items():
        written(name, text)
    hgrec("recommend m --users me --out lists.csv")
    before = Path("lists.csv").read_bytes()
    assert re.search(message, refusal(f"recommend m --users me --out lists.csv {flags}"))
    assert Path("lists.csv").read_bytes() == before


@pytest.mark.slow
def test_filters_come_in_every_format_of_a_log(disliked, listed):
    stock = pd.DataFrame({"name": ["Dates"], "product_id": ["d"]})
    stock.to_csv("named.csv", sep=";", index=False)
    stock.to_excel("named.xlsx", index=False)
    stock[["product_id"]].to_parquet("ids.parquet")
    for name in ("named.csv", "named.xlsx", "ids.parquet", written("ids.csv.gz", gzip.compress(b"d,\r\n"))):
        assert listed(f"--users me --deny {name}") == ["e"], name
    assert listed(f"--users me --deny {written('wide.txt', 'd'.encode('utf-16'))} --encoding utf-16") == ["e"]
    for flags in (f"--deny {written('none.txt', '')}", f"--deny-each {written('others.csv', 'p0,d')}"):
        assert sorted(listed(f"--users me {flags}")) == ["d", "e"]


# Filler.


@pytest.mark.parametrize("model", ["itemknn", "ease"])
@pytest.mark.slow
def test_filler_is_popular_and_says_so(hgrec, listed, model):
    hgrec(f"train no_neighbours.csv --refit --model {model} --out m")
    for flags in ("--users solo", "--similar-to lamp"):
        assert sorted(listed(f"{flags} -k 3")) == ["milk (popular)", "sugar (popular)", "tea (popular)"]
    deny = written("deny.txt", "milk")
    first, second = listed(f"--history tea -k 2 --deny {deny}")
    assert first == "sugar" and second.endswith("(popular)") and second != "milk (popular)"


# Warnings about the log.


@pytest.mark.slow
def test_exact_copies_are_counted_and_train_warns_too(hgrec, inspect):
    assert (inspect("rows_once.csv")["warnings"], inspect("rows_twice.csv")["exact_copies"]) == ([], 200)
    assert "200 of 400 events are exact copies" in hgrec(f"train rows_twice.csv --keep-seen {TRAIN}").err


def test_ties_and_a_user_with_a_huge_share_are_counted(inspect):
    rows = [f"bot,i{n},{1700000000 + n // 2}" for n in range(60)] + [f"u{n},i0,1700000000" for n in range(40)]
    facts = inspect(written("log.csv", "\n".join(["user,item,time", *rows])))
    assert (facts["tied_share"], facts["largest_user_share"], facts["exact_copies"]) == (0.6, 0.6, 0)
    assert "user 'bot' has 60%" in facts["warnings"][0] and "60% of the events tie" in facts["warnings"][1]


@pytest.mark.parametrize(
    ("line", "events", "warning"),
    [
        ("data_row_as_header.csv --user 0 --item 1", 6, None),
        ("excel_header_line_break.csv", 2, None),
        ("latin1_unused_column.csv --encoding latin-1", 3, None),
        ("totals_row.csv", 2, "1 rows have no user, first at line 4"),
        ("time_cut_last_row.csv --skip-broken", 2, "line 4: the time '17113' is far from the others"),
        ("t_dat.csv", 36, "column 't_dat' looks like times.*--time"),
        ("date_and_clock.csv --time date", 32, "column 'time' looks like times of day.*--clock"),
        ("null_user.csv", 2, "6 rows have no user"),
        ("null_user.csv --as-written", 8, None),
        ("list_cells.tsv --user 1 --item 3 --time 2 --as-written", 3, None),
    ],
)
def test_what_is_read_and_what_is_said(inspect, line, events, warning):
    facts = inspect(line)
    assert facts["events"] == events
    assert re.search(warning, "\n".join(facts["warnings"])) if warning else not facts["warnings"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("data_row_as_header.csv", "no header"),
        ("two_bom_exports_joined.csv", "line 3 repeats the header.*--skip-broken"),
        ("stray_quotes_swallow_rows.csv", "line 2 has a stray quote"),
        ("time_cut_last_row.csv", "line 4: the time '17113' is far from the others"),
        ("excel_scientific_ids.csv", "line 2.*rounded by a spreadsheet"),
        ("list_cells.tsv --user 1 --item 3", "'N1 N2 N3' look like lists.*--as-written"),
        ("gzip_bad_crc.csv.gz", "incorrect data check"),
        ("two_digit_year.csv --time-format %d/%m/%Y", "year of two digits; write %y"),
        ("two_digit_year.csv", "--time-format"),
        ("time_bst.csv", "zone BST.*--time-format"),
        ("latin1_unused_column.csv", "not UTF-8 text.*--encoding"),
        ("latin1_unused_column.csv --encoding latin-99", "no encoding 'latin-99'"),
        ("~$events.csv", "no such file"),
        ("x" * 300, "name too long"),
    ],
    ids=lambda value: value[:30],
)
def test_what_gets_a_message(refusal, line, message):
    assert re.search(message, refusal(f"inspect {line}"))


# Headers and titles.


def test_a_title_is_counted_and_a_doubtful_header_names_its_flag(inspect, refusal):
    assert inspect(written("a.csv", "Orders\nMarch\n\nuser,item\na,x\n"))["dropped"] == {"title": 2}
    written("b.csv", "ann,tea,fan,podcast\nbob,jam,member,video\ncy,tea,fan,podcast\n")
    assert "--header-line" in refusal("inspect b.csv --user 0 --item 1")
    assert inspect("b.csv --user 0 --item 1 --header-line 0")["events"] == 3
    facts = inspect("b.csv --header-line 2")
    assert (facts["events"], facts["dropped"]) == (1, {"title": 1})


# Times.


def test_a_date_and_a_time_of_day_are_joined():
    frame = hg.read_interactions("date_and_clock.csv").to_frame()
    assert frame["item"][:4].tolist() == ["p0", "p1", "p2", "p3"]
    assert frame["time"][0] == pd.Timestamp("2024-03-13 09:00Z")


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("202403251430", {}),
        ("3/25/24 14:30", {}),
        ("2024-03-25 07:30:00 PDT", {}),
        ("2024-03-25 15:30:00 Europe/Berlin", {}),
        ("25.03.2024 15:30:00 CET", {}),
        ("Mar 25 09:30 EST 2024", {"time_format": "%b %d %H:%M %Z %Y"}),
        ("25/03/24 14:30", {"time_format": "%d/%m/%y %H:%M"}),
    ],
)
def test_spellings_of_one_moment(text, options):
    log = hg.read_interactions(written("log.csv", f"user,item,time\na,x,{text}\n"), **options)
    assert log.to_frame()["time"][0] == pd.Timestamp("2024-03-25 14:30Z")


@pytest.mark.parametrize("text", ["240325", "25032024", "1032024", "2024032514", "202403", "1.71138E+12"])
def test_a_number_that_is_no_likely_epoch_time_gets_a_message(text):
    with pytest.raises(hg.HgrecError, match="--time-format|as text"):
        hg.read_interactions(written("log.csv", f"user,item,time\na,x,{text}\n"))


@pytest.mark.parametrize("source", ["days", "days/*/*.parquet"])
def test_parquet_in_folders_by_date_has_times(source):
    frame = pd.read_csv("t_dat.csv", dtype=str).rename(columns={"t_dat": "date"})
    frame.to_parquet("days", partition_cols=["date"])
    expected = hg.read_interactions(frame).to_frame().sort_values(["user", "time", "item"], ignore_index=True)
    found = hg.read_interactions(source).to_frame().sort_values(["user", "time", "item"], ignore_index=True)
    assert found.equals(expected)


# One id, two spellings.


@pytest.mark.slow
def test_7_finds_7_point_0(hgrec, listed):
    hgrec(f"train float_ids.csv {TRAIN}")
    model, frame = hg.load("m"), pd.read_csv("float_ids.csv")
    assert "100.0" in model.users and model.with_events(frame).users == model.users
    found = model.recommend(frame["user"].unique(), k=1, unknown="error")
    assert found["item"].equals(model.recommend(model.users, k=1)["item"])
    best = found["item"][0]
    assert best not in listed(f"--users 100.0 --deny-each {written('deny.csv', f'100,{best}')}")
    log = hg.with_relations(hg.read_interactions("float_ids.csv"), pd.DataFrame({"a": [100], "b": [101]}))
    assert log.relations["friends"].tolist() == [["100.0", "101.0"]]


def test_two_spellings_of_an_id_are_one_id(caplog):
    days = [written("1.csv", "user,item\n7,1\n"), written("2.csv", "user,item\n7.0,1.5\n8.0,2.0\n")]
    log = hg.read_interactions(days)
    assert (log.user_ids.tolist(), log.item_ids.tolist(), caplog.text) == (["7", "8"], ["1", "1.5", "2"], "")
    assert hg.read_interactions(written("3.csv", "user,item\n7,a\n7.0,a\n")).user_ids.tolist() == ["7"]
    assert hg.read_interactions("3.csv", as_written=True).n_users == 2


# Ordinary files.


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("item,category,\nx,toy,\n", ""),
        ("category,item\ntoy,x\n", ""),
        ("item,title,category\nx,Ball,toy\n", ""),
        ("x,toy,Ball\n", "the first two are read as item and category"),
        ("item,category\nx,toy\ny,\n", "skipped 1 rows with no item or no category, first at line 3"),
    ],
)
@pytest.mark.slow
def test_side_tables_are_read_as_logs_are(caplog, text, warning):
    log = hg.read_interactions(written("log.csv", "user,item\nanna,x\nben,y\n"))
    assert hg.with_relations(log, categories=written("kinds.csv", text)).relations["categories"].tolist() == [
        ["x", "toy"]
    ]
    assert warning in caplog.text and bool(warning) == bool(caplog.text)
    pd.read_csv("friends_trailing_comma.csv").to_parquet("friends.parquet")
    for friends in ("friends_trailing_comma.csv", "friends.parquet"):
        assert hg.with_relations(log, friends).relations["friends"].tolist() == [["anna", "ben"]]


def test_workbooks_long_cells_and_brackets_in_a_folders_name(caplog):
    frame = pd.DataFrame(
        {"user": [7, "Nan"], "item": ["007", "b"], "time": pd.to_datetime(["2024-03-25"] * 2)}
    )
    with pd.ExcelWriter("log.xlsx") as workbook:
        frame.to_excel(workbook, sheet_name="Orders", startrow=2, index=False)
        frame.to_excel(workbook, sheet_name="More")
    written("ex [2024]/a.csv", frame.assign(note="x" * 200_000).to_csv(index=False))
    for source in ("log.xlsx", "ex [2024]/*.csv"):
        assert hg.read_interactions(source).to_frame().equals(hg.read_interactions(frame).to_frame())
    assert "'Orders' is read, and not 'More'" in caplog.text


def test_other_kinds_of_file_are_named(refusal):
    with closing(sqlite3.connect("a.db")) as db:
        db.execute("CREATE TABLE t (a)")
    duckdb.connect("b.db").close()
    pd.DataFrame({"a": [1]}).to_feather("c.feather")
    kinds = {"a.db": "SQLite", "b.db": "DuckDB", "c.feather": "Feather", written("d.xlsx", "a"): "not a zip"}
    for name, kind in kinds.items():
        assert kind in refusal(f"inspect {name}")


def test_a_folder_that_cannot_be_entered(refusal, monkeypatch):
    stat = os.stat

    def refusing(path, **options):
        if str(path).startswith("locked/"):
            raise PermissionError(13, "Permission denied", str(path))
        return stat(path, **options)

    monkeypatch.setattr(os, "stat", refusing)  # a mode would not stop root
    for line in ("inspect locked/events.csv", "recommend locked/m --all-users", "run locked/a.py"):
        assert "Permission denied" in refusal(line)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
@pytest.mark.parametrize("flags", [[], ["-u"]], ids=["buffered", "unbuffered"])
def test_standard_output_on_a_full_disk_exits_5(disliked, flags):
    limited = (
        "import jax, resource, sys; from hgrec_jax.cli import main\n"
        "jax.config.update('jax_enable_compilation_cache', False)\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99)); sys.exit(main())"
    )
    command = [sys.executable, *flags, "-c", limited, "recommend", "m", "--all-users", "--keep-seen"]
    with Path("lists.csv").open("wb") as file:
        child = subprocess.run(command, stdout=file, stderr=subprocess.PIPE, text=True)
    assert child.returncode == 5 and child.stderr.count("\n") == 1 and "standard output" in child.stderr


@pytest.mark.parametrize("change", ["history=1000000", "layers=1000000", "intervals=5000"])
def test_an_absurd_size_is_refused(refusal, change):
    assert "too large to run" in refusal(f"train rows_once.csv --model selfgnn --out m --set model.{change}")


# More of the same kinds.


@pytest.mark.skipif(sys.platform == "win32", reason="needs /dev/fd")
@pytest.mark.slow
def test_a_filter_from_a_pipe_is_read_whole(disliked, listed):
    reader, writer = os.pipe()
    os.write(writer, b"d\n")
    os.close(writer)
    assert listed(f"--users me --deny /dev/fd/{reader}") == ["e"]
    os.close(reader)


def test_ids_that_hold_a_separator_can_be_listed():
    known = np.array(["a;b", "d", "shirt|4"], object)
    for text, ids in {
        "shirt|4\nshirt|5\n": ["shirt|4", "shirt|5"],
        "a;b": ["a;b"],
        "d\t\ne\t\n": ["d", "e"],
    }.items():
        assert read_ids(written("ids.txt", text), known).tolist() == ids


def test_lists_for_users_cannot_filter_a_visitor_and_say_when_they_miss_the_users(disliked, hgrec, refusal):
    written("each.csv", "p0,d\n")
    assert "no key" in refusal("recommend m --history a --deny-each each.csv")
    assert "change nothing" in hgrec("recommend m --users me --deny-each each.csv").err


@pytest.mark.parametrize("name", ["7d_clicks", "2024 sales", "0"])
def test_a_header_may_have_a_name_that_starts_with_a_digit(name):
    assert len(hg.read_interactions(written("log.csv", f"user,item,{name}\na,b,1\n"), user=0, item=1)) == 1


def test_folders_change_no_column_of_a_parquet_file_and_scratch_files_are_left_out():
    frame = pd.DataFrame({"user": ["a"], "item": ["x"]})
    for name in ("user=ann/date=latest/a.parquet", "all/a.parquet", "all/b.pq", "all/_temporary/a.parquet"):
        written(name, frame.to_parquet())
    assert hg.read_interactions("user=ann/date=latest/a.parquet").to_frame().equals(frame)
    assert len(hg.read_interactions("all")) == 2


@pytest.mark.parametrize(
    "cells",
    [
        "2024-03-25T00:00:00Z,14:30",
        "20240325,14:30:00",
        "3/25/2024,2:30 PM",
        "2024-03-25 14:30,14:30",
        ",2024-03-25 14:30",
        "2024-03-25,1711377000",
    ],
)
def test_a_pair_of_date_and_time_columns(cells):
    log = hg.read_interactions(written("log.csv", f"user,item,order_date,order_time\na,x,{cells}\n"))
    assert log.to_frame()["time"][0] == pd.Timestamp("2024-03-25 14:30Z")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user,item,date,time\na,x,2024-03-25,0.395833333\n", "could be 'date' or 'time'"),
        ("user,item,time\na,x,12/26/2021\na,x,12/27/20\n", "line 3.*--time-format"),
        ('user,item\na,"milk,tea,eggs"\n', "look like lists"),
        ("user,item,time\n" + "a,x,2024-03-25 14:30\n" * 4 + "a,x,2024-03-2", "line 6.*may be cut off"),
        ("User,Any,Item,Any\nUser,Item,Store,Till\na,x,north,one\n", "line 1 or line 2.*--header-line"),
        ("user,item,time\na,x,01032024143000\n", "could be a date"),
        ("user,item\na,x\n".encode("utf-16-le"), "--encoding"),
    ],
)
def test_more_that_gets_a_message(refusal, text, message):
    assert re.search(message, refusal(f"inspect {written('log.csv', text)}"))


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("user,item,ds\na,x,\nb,x,20240325\n", "'ds' looks like times"),
        ("user,item,t\na,x,Tue Apr 03 18:00:09 +0000 2012\n", "'t' looks like times"),
        ("user,item,playtime,order_id\na,PS5,12,1000000001\n", ""),
    ],
)
def test_more_that_gets_a_warning(caplog, text, warning):
    hg.read_interactions(written("log.csv", text))
    assert warning in caplog.text and bool(warning) == bool(caplog.text)


def test_each_file_of_a_side_table_has_its_own_columns():
    files = [written("1.csv", "item,title,category\nx,Ball,toy\n"), written("2.csv", "y,book\n")]
    log = hg.with_relations(hg.read_interactions("totals_row.csv"), categories=files)
    assert log.relations["categories"].tolist() == [["x", "toy"], ["y", "book"]]
