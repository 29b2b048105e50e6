import gzip
import os
import subprocess
import sys
from datetime import datetime

import duckdb
import numpy as np
import pandas as pd
import pytest
from real_data import real

from hgrec_jax.errors import HgrecError
from hgrec_jax.reading.logs import read_interactions

CLEAN = "user,item,time\nann,007,30\nbob,7,10\nann,NA,20\n"
EVENTS = [("ann", "NA", 20), ("ann", "007", 30), ("bob", "7", 10)]
POSITIONS = {"user": 0, "item": 1, "time": 2}
BODY = CLEAN.split("\n", 1)[1]


def events(log):
    columns = [log.user_ids[log.users], log.item_ids[log.items]]
    return list(zip(*columns, *([] if log.times is None else [log.times / 1e6]), strict=True))


@pytest.fixture
def read(tmp_path):
    def read(content, name="log.csv", **columns):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_interactions(tmp_path / name, **columns)

    return read


LAYOUTS = {
    "clean": CLEAN,
    **{f"separator {mark!r}": CLEAN.replace(",", mark) for mark in ("\t", ";", "|", "::", " ", ", ")},
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed line endings": CLEAN.replace("\n", "\r\n", 2).replace("10\n", "10\r"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n,\n"),
    "title": "Orders, by day\nExported,2024-01-01,\n\n" + CLEAN,
    "other usual names": "Customer ID,SKU,TimeStamp\n" + BODY,
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "quotes": 'user,"a\nnote",item,time\n"ann","x,\n""y""","007",30\nbob,,7,10\nann,,NA,20',
    "label beside id": "user,item_id,item,time\nann,007,a,30\nbob,7,b,10\nann,NA,c,20\n",
}


@pytest.mark.parametrize("text", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.slow
def test_layouts_give_the_same_log(read, text):
    assert events(read(text)) == EVENTS


@pytest.mark.parametrize("above", ["", "\ufeff", "Orders\n", "user,item,time\n", "who,what,when\n"])
def test_positions_work_with_or_without_a_header(read, above):
    assert events(read(above + BODY, user=0, item="1", time=2)) == EVENTS


def test_a_first_row_of_words_is_data_when_the_rest_are_too(read):
    assert events(read("ann,tea\nbob,jam\n", user=0, item=1)) == [("ann", "tea"), ("bob", "jam")]


def test_a_header_that_is_only_a_guess_is_reported(read, caplog):
    read("who,what,when\n" + BODY, **POSITIONS)
    assert "line 1 is taken as the header: who, what, when" in caplog.text


def test_names_and_paths_are_only_text(read):
    read(CLEAN.replace("ann", "eve"), name="it's 1.csv")
    log = read('"o\'k""; --",Größe,*\n' + BODY, name="it's [1].csv", user="O'K\"; --", item="größe", time="*")
    assert events(log) == EVENTS


def test_gzip(read):
    assert events(read(gzip.compress(CLEAN.encode()), name="log.csv.gz")) == EVENTS


def test_parquet(tmp_path):
    table = duckdb.connect().sql(
        "SELECT 'a' AS \"User\", 7.0::DOUBLE AS sku, TIMESTAMP '1970-01-01 00:01' AS ts"
    )
    table.write_parquet(str(tmp_path / "log.parquet"))
    assert events(read_interactions(tmp_path / "log.parquet")) == [("a", "7", 60)]


def test_ties_keep_row_order_when_the_table_is_read_in_parts(read):
    items = np.random.default_rng(0).integers(1000, size=150_000).astype(str).tolist()
    log = read("user,item,time\n" + "".join(f"u,{item},5\n" for item in items))
    assert log.item_ids[log.items].tolist() == items


MOMENT = datetime.fromisoformat("2024-03-25T14:30:00Z").timestamp()
MIDNIGHT = MOMENT - 14.5 * 3600


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("2024-03-25T14:30:00Z", MOMENT),
        ("2024-03-25 14:30", MOMENT),
        ("2024-03-25T16:30:00.25+02:00", MOMENT + 0.25),
        ("2024-03-25 09:30:00 -0500", MOMENT),
        ("2024/03/25", MIDNIGHT),
        ("20240325", MIDNIGHT),
        ("25.03.2024 14:30", MOMENT),
        ("3/25/2024 2:30 PM", MOMENT),
        ("25 Mar 2024", MIDNIGHT),
        ("1711377000", MOMENT),
        ("1711377000.318", MOMENT + 0.318),
        ("1711377000,5", MOMENT + 0.5),
        ("1711377000318", MOMENT + 0.318),
        ("1711377000000000000", MOMENT),
    ],
)
@pytest.mark.slow
def test_times(read, text, seconds):
    assert read(f"user;item;time\na;b;{text}\n").times.tolist() == [round(seconds * 1e6)]


@pytest.mark.parametrize(
    ("other", "options", "month"),
    [("13/04/2026", {}, 4), ("04/13/2026", {}, 3), ("05/06/2026", {"time_format": "%d/%m/%Y"}, 4)],
)
def test_another_row_or_a_format_settles_day_and_month(read, other, options, month):
    log = read(f"user,item,time\na,x,03/04/2026\nb,x,{other}\n", **options)
    assert log.to_frame()["time"][0].month == month


def test_seconds_that_look_like_a_spreadsheets_days(read):
    assert events(read("user,item,time\na,b,45376\n", time_format="%s")) == [("a", "b", 45376)]


@pytest.mark.slow
def test_times_ignore_the_machines_zone(tmp_path):
    (tmp_path / "log.csv").write_text("user,item,time\na,b,1970-01-02 00:00:00\n")
    code = "from hgrec_jax import read_interactions as read; print(read('log.csv').times[0])"
    output = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path, env=os.environ | {"TZ": "Asia/Tokyo"}
    )
    assert int(output) == 86_400_000_000


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        ("user,item,time\n\n", {}, "no events"),
        ("user\nann\n", {}, "only one column"),
        (BODY, {}, "no header.*--user 0"),
        (CLEAN, {"item": "sku"}, "no column 'sku'.*'user', 'item', 'time'"),
        (CLEAN, {"time": 3}, "positions are 0 to 2"),
        (CLEAN, {"user": 1, "item": "item"}, "both name"),
        ("user,thing,time\n" + BODY, {}, "no item column.*--item"),
        ("user_id,customer_id,item\n1,2,3\n", {}, "'user_id' or 'customer_id'.*--user"),
        (CLEAN + "\neve,8\n", {}, "line 6 has fewer than 3"),
        (CLEAN + "eve,8,1,2\n", {}, "line 5 has more than 3"),
        ("eve,8\n" + BODY, POSITIONS, "line 1 has fewer"),
        (CLEAN + 'eve,"8,1\n', {}, "line 5 has a quote"),
        ("Title\n\n" + CLEAN + "\n,,\neve,,1\n", {}, "line 9 has no item"),
        (CLEAN + "eve,8,\n", {}, "line 5 has no time"),
        (CLEAN + "eve,8,soon\n", {}, "line 5: the time 'soon'"),
        (CLEAN + "eve,8,inf\n", {}, "line 5: the time 'inf'"),
        (CLEAN, {"time_format": "%Y-%m"}, "line 2.*does not fit"),
        (CLEAN, {"time_format": "%Q"}, "not a strptime format"),
        ("user,item,time\na,b,03/04/2026\n", {}, "line 2.*day-first or month-first.*--time-format"),
        ("user,item,time\na,b,03-04-05\n", {}, "line 2.*--time-format"),
        ("user,item,time\na,b,13/04/2026\na,b,04/13/2026\n", {}, "line 3.*other way round from line 2"),
        ("user,item,time\na,b,1711377000\na,b,1711377000000\n", {}, "line 2.*not in epoch milliseconds"),
        ("user,item,time\na,b,45376.5\n", {}, "line 2.*spreadsheet.*'%s'"),
        ("user,item\na,b\nuser,item\n", {}, "line 3 repeats the header"),
        ('user,item,note\r\n\r\na,b,"x\r\ny"\r\nc,d\r\n', {}, "line 5 has fewer"),
        (CLEAN.encode("utf-16"), {}, "not UTF-8"),
        (CLEAN.encode(), {"name": "log.csv.gz"}, "cannot be read"),
        (CLEAN.encode(), {"name": "log.parquet"}, "cannot be read"),
    ],
)
@pytest.mark.slow
def test_bad_input_gets_one_line(read, content, options, message):
    with pytest.raises(HgrecError, match=message) as error:
        read(content, **options)
    assert "log." in str(error.value) and "\n" not in str(error.value)


@pytest.mark.parametrize("kept", [0.5, 0.75, 0.9999])
def test_a_cut_off_gzip_file_is_refused(read, kept):
    packed = gzip.compress(("user,item\n" + "".join(f"{n},{n * n}\n" for n in range(20_000))).encode())
    with pytest.raises(HgrecError, match="cannot be read"):
        read(packed[: int(kept * len(packed))], name="log.csv.gz")


def test_what_is_not_a_file(tmp_path):
    for source, message in ((tmp_path / "no.csv", "no such file"), (tmp_path, "folder"), ([1], "a list")):
        with pytest.raises(HgrecError, match=message):
            read_interactions(source)


def test_sessions_stand_in_for_missing_users(read):
    log = read("SessionId,ItemId\ns1,a\ns2,b\n")
    assert log.anonymous and log.sessions is None and events(log) == [("s1", "a"), ("s2", "b")]


def test_users_and_sessions_are_both_kept(read):
    log = read("session,user,item\ns1,ann,a\ns2,ann,b\ns1,ann,c\n")
    assert not log.anonymous and log.sessions.tolist() == [0, 1, 0]


def test_a_row_with_no_user_goes_by_its_session(read, caplog):
    log = read("session,user,item\ns1,,a\ns1,ann,b\ns2,NA,c\n,,d\n,bob,e\n")
    assert events(log) == [("(guest) s2", "c"), ("ann", "a"), ("ann", "b"), ("bob", "e")]
    assert "3 rows have no user, first at line 2; 2 go by their session and 1 are left out" in caplog.text
    assert read("session,user,item\ns1,NA,a\ns2,,b\n").anonymous


@pytest.mark.parametrize(
    "ids",
    [[7, 8], [7.0, 8.0], ["7", 8.0], pd.array([7, 8], "Int64"), pd.Categorical([7, 8]), np.float32([7, 8])],
)
def test_numbers_in_a_frame_become_plain_text(ids):
    frame = pd.DataFrame({"user": ids, "item": ["007", "NA"]}, index=[5, 5])
    assert events(read_interactions(frame)) == [("7", "007"), ("8", "NA")]


@pytest.mark.parametrize(
    "time",
    [
        pd.Timestamp("2024-03-25 14:30").as_unit("s"),
        pd.Timestamp("2024-03-25 23:30", tz="Asia/Tokyo").as_unit("ns"),
        "2024-03-25T14:30:00Z",
        MOMENT,
    ],
)
def test_times_in_a_frame(time):
    assert events(read_interactions(pd.DataFrame([["a", "b", time]]), **POSITIONS)) == [("a", "b", MOMENT)]


@pytest.mark.parametrize("items", [["a", None], [1, np.nan], ["a", ""]])
def test_a_gap_in_a_frame_names_its_row(items):
    with pytest.raises(HgrecError, match="row 1 .* has no item"):
        read_interactions(pd.DataFrame({"user": [1, 2], "item": items}))


def test_lists_in_a_frame_are_refused():
    with pytest.raises(HgrecError, match="'item' holds lists"):
        read_interactions(pd.DataFrame({"user": [1], "item": [[1, 2]]}))


def test_a_log_passes_through(read):
    log = read(CLEAN)
    assert read_interactions(log) is log


@pytest.mark.parametrize(
    ("name", "options", "separator", "owner", "item"),
    [
        ("diginetica_item_views.csv", {"user": "session_id"}, ";", 0, 2),
        ("yoochoose_clicks.tsv", {}, "\t", 0, 1),
        ("amazon2018_magazines.csv", {"user": 1, "item": 0, "time": 3}, ",", 1, 0),
    ],
)
def test_real_samples_match_a_plain_split_of_their_lines(name, options, separator, owner, item):
    path = real(f"samples/{name}")
    rows = [line.split(separator) for line in path.read_text().splitlines()[0 if "time" in options else 1 :]]
    found = sorted(event[:2] for event in events(read_interactions(path, **options)))
    assert found == sorted((row[owner], row[item]) for row in rows)
