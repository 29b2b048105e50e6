"""Inputs that a plain reading turns into wrong lists. Each gives its right value, or a message."""

import io
import json
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
from case_files import inspecting, work_among_cases, written
from real_data import real

import hgrec_jax as hg

cases = pytest.fixture(work_among_cases, autouse=True, name="cases")
inspect = pytest.fixture(inspecting, name="inspect")

TRAIN = "--model itemknn --refit --out m"


@pytest.fixture
def listed(hgrec):
    def call(flags="", k=4):
        printed = hgrec(f"recommend m --users me -k {k}", *shlex.split(flags)).out
        return "".join(pd.read_csv(io.StringIO(printed))["item"])

    return call


@pytest.fixture
def model(hgrec, cases):
    hgrec(f"train log.csv {TRAIN}")


# Rules.


@pytest.mark.parametrize(
    ("flags", "items"),
    [
        ("", "bcde"),
        ("--items genres.csv --where genres!=Horror", "degh"),
        ("--items genres.csv --where genres!=horror", "degh"),
        ("--items genres.csv --where genres=Horror", "bcf"),
        ("--items json_tags.csv --where tags!=adult", "cefg"),
        ("--items prices_decimal_comma.csv --where price<=20", "cefg"),
        ("--items prices_thousands.csv --where price>1000", "bd"),
        ("--items prices_currency.csv --where price<=20", "cefg"),
        ("--items dates.csv --where expires>2024-03-20", "cefg"),
        ("--items stock.csv --where in_stock=True", "cefg"),
        ("--items stock.parquet --where in_stock=True", "cefg"),
        ("--items stock.parquet --where in_stock!=False", "cefg"),
        ("--items names_cp1252.csv --items-encoding cp1252 --where 'name=Café d'", "d"),
        ("--items id_in_third_column.csv --item-id 'Variant SKU' --where 'Variant Price!=6'", "cdef"),
    ],
)
@pytest.mark.slow
def test_a_rule_reads_its_column_as_it_was_meant(model, listed, flags, items):
    assert listed(flags) == items


def test_a_cap_counts_each_value_of_a_cell(model, listed):
    assert re.fullmatch("be[xyz]", listed("--items genres.csv --most-per genres=1"))


def test_a_list_column_in_parquet_holds_several_values(model, listed):
    table = pd.read_csv("json_tags.csv", converters={"tags": json.loads})
    table.to_parquet("tags.parquet")
    assert listed("--items tags.parquet --where tags!=adult") == "cefg"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--items other_ids.csv --where price!=5", "no item of the item table is in the log.*--item-id"),
        ("--items id_in_third_column.csv", "'Variant SKU'.*--item-id"),
        ("--items names_cp1252.csv", "not UTF-8.*--items-encoding"),
        ("--allow-each allow_other_ids.csv", "no allow list for 'me'"),
        ("--items genres.csv --where genres!=Horror,Kids", "a condition of its own"),
        ("--items genres.csv --where genres!=Horror&genres!=Kids", "a condition of its own"),
        ("--items genres.csv --where genres!=Horor", "did you mean 'horror'"),
        ("--items prices_decimal_comma.csv --items-decimal . --where price<20", "write all cells so"),
        ("--deny two_ids.csv", "'product_id' has no known item, and 'sku' has"),
        ("--deny-each joined.csv", "'b|c' is no id"),
        ("--items stock.parquet --where in_stock!=Flase", "holds true or false"),
        ("--items prices_currency.csv --where price!=cheap", "holds numbers"),
        ("--items prices_currency.csv --where price<1,000", "may be 1000 or 1"),
        ("--items prices_currency.csv --where price<1", "every list is empty"),
        ("--items doubtful.csv --where price<=20", "'1.299' may be 1.299 or 1299.*--items-decimal"),
        ("--items mixed.csv --where price<=20", "numbers of one unit"),
        ("--items mixed.csv --where until>2024-03-20", "dates like 2024-03-25"),
    ],
)
@pytest.mark.slow
def test_a_rule_that_cannot_work_stops_and_the_old_lists_stay(model, hgrec, refusal, flags, message):
    written("doubtful.csv", "item;price\nb;1.299\nc;5\n")
    written("two_ids.csv", "product_id,sku\n101,b\n102,c\n")
    written("joined.csv", "user,item\nme,b|c\n")
    written("mixed.csv", "item,price,until\nb,$5,03/04/2024\nc,¥700,05/06/2024\n")
    hgrec("recommend m --users me --out lists.csv")
    before = Path("lists.csv").read_bytes()
    assert re.search(message, refusal(f"recommend m --users me --out lists.csv {flags}"))
    assert Path("lists.csv").read_bytes() == before


@pytest.mark.parametrize(
    ("cells", "flags", "items"),
    [
        (["12|15", "12", "7", "7", "3"], "--where x!=12", "def"),
        (["12, 15", "12", "7", "7", "3"], "--where x!=12", "def"),
        (["[1,12]", "[12,15]", "[1,2]", "[2,3]", "[3,4]"], "--where x!=12", "def"),
        (["Comedy, Horror", "Action, Horror", "Comedy", "Drama", "Drama"], "--where x=Comedy", "bd"),
        (
            ["Comedy, Horror", "Action, Horror", "Comedy", "Drama", "Drama"],
            "--where x!= --most-per x=1",
            "be",
        ),
        (['["Horror"]', "Horror", "Drama", "War", "Kids"], "--where x!==Horror", "def"),
        (["active"] * 5, "--where x!=inactive", "bcde"),
        (["FALSE", "0", "1", "TRUE", "1"], "--where x<>0", "def"),
        (["A > B > C", "A > B", "A > C", "D", "D"], "--where 'x!=A > B'", "def"),
        (
            ["2024-03-20 10:00", "2024-03-20", "2024-03-21", "2024-03-22", "2024-03-23"],
            "--where x>2024-03-20",
            "def",
        ),
        (["[2] pack", "[3]", "[4] pack", "[5] pack", "[6] pack"], "--where x!=[3]", "bdef"),
    ],
)
@pytest.mark.slow
def test_more_cells_as_shops_write_them(model, listed, cells, flags, items):
    pd.DataFrame({"item": list("bcdef"), "x": cells}).to_csv("table.csv", index=False)
    assert listed(f"--items table.csv {flags}") == items


def test_a_flag_settles_numbers_that_fit_two_readings(model, listed):
    written("doubtful.csv", "item;price\nb;1.299\nc;5\n")
    flags = "--items doubtful.csv --where price<=20"
    assert (listed(f"{flags} --items-decimal ,"), listed(f"{flags} --items-decimal .")) == ("c", "bc")


def test_a_query_with_no_allow_list_gets_nothing_and_unknown_denials_are_no_error(model, hgrec, listed):
    printed = hgrec("recommend m --users me,ub0 --allow-each allow_other_ids.csv")
    assert pd.read_csv(io.StringIO(printed.out))[["query", "item"]].to_numpy().tolist() == [["ub0", "c"]]
    assert "1 of 2 queries have no allow list" in printed.err
    assert listed(f"--deny {written('gone.txt', 'SKU-1')}") == "bcde"


@pytest.mark.parametrize("condition", ["in_stock=True", "in_stock!=False"])
def test_a_newer_table_replaces_the_older(hgrec, listed, condition):
    hgrec(f"train log.csv --items stock_monday.csv {TRAIN}")
    assert listed(f"--where {condition}") == "bcde"
    assert listed(f"--items stock_tuesday_without_b.csv --where {condition}") == "cdef"


# Text.


def test_csv_holds_no_formula_unless_asked(hgrec):
    Path("formula_ids.csv").write_text(Path("formula_ids.csv").read_text().replace(",c,", ",-5,"))
    hgrec(f"train formula_ids.csv {TRAIN}")
    said = hgrec("recommend m --users me -k 2 --out lists.csv").err
    assert pd.read_csv("lists.csv")["item"].tolist() == ['\'=HYPERLINK("x")', "-5"] and "1 cells" in said
    assert "'=HYPERLINK" in hgrec("recommend m --users me").out
    for name, flag, read in (
        ("a.csv", "--no-escape-formulas", pd.read_csv),
        ("a.parquet", "", pd.read_parquet),
    ):
        assert not hgrec(f"recommend m --users me -k 2 --out {name} {flag}").err
        assert read(name)["item"].tolist() == ['=HYPERLINK("x")', "-5"]


def test_control_characters_never_reach_the_terminal(hgrec, refusal, monkeypatch):
    Path("log.csv").write_text(Path("log.csv").read_text().replace(",b,", ",\x1b[2Jb\x9b,"), "utf-8")
    hgrec(f"train log.csv {TRAIN}")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    assert r"\x1b[2Jb\x9b" in hgrec("recommend m --users me").out
    assert r"\x1b[2J.csv" in refusal("inspect \x1b[2J.csv")
    written("odd.csv", "who,wh\aat\nu1,i1\n")
    said = hgrec("inspect odd.csv --user 0 --item 1")
    assert r"wh\x07at" in said.err and "\a" not in said.out + said.err


# Logs.


@pytest.mark.parametrize(
    ("line", "items", "said"),
    [
        ("stars.csv", "cde", "9 ratings under 3.*--min-rating"),
        ("stars.csv --weight rating", "cde", "9 ratings under 3"),
        ("shop_events.csv", "def", "17 rows are dislikes.*'refund' or 'remove_from_cart'.*--keep-dislikes"),
        ("shop_events.csv --event-weights purchase=5", "def", "17 rows are dislikes"),
        ("shop_events.csv --dislike-events refund", "bde", "8 rows are dislikes"),
        ("returns.csv", "cde", "negative 'quantity'.*cancel 9 earlier events"),
        ("returns.csv --weight quantity", "cde", "cancel 9 earlier events"),
        ("stray_future_row.csv --skip-broken", "bcd", "'2042-03-01' is far from the others"),
        *(
            (f"{name}.csv --keep-dislikes", "bcd", "^(?!.*dislike)")
            for name in ("stars", "shop_events", "returns")
        ),
    ],
)
@pytest.mark.slow
def test_a_dislike_is_not_a_like(hgrec, listed, line, items, said):
    assert re.search(said, hgrec(f"train {line} {TRAIN}").err, re.DOTALL)
    assert listed(k=3) == items


@pytest.mark.parametrize("header", [False, ["user", "item", "time", "Bewertung"]])
@pytest.mark.slow
def test_a_column_that_may_hold_ratings_stops_a_training(hgrec, refusal, listed, header):
    pd.read_csv("stars.csv").to_csv("log.csv", index=False, header=header)
    line = f"train log.csv --user 0 --item 1 --time 2 {TRAIN}"
    assert re.search("looks like ratings.*--rating.*--keep-dislikes", refusal(line))
    hgrec(f"{line} --rating 3")
    assert listed(k=3) == "cde"


@pytest.mark.slow
def test_auto_takes_low_ratings_for_dislikes_and_read_interactions_does_not():
    log = hg.read_interactions("stars.csv")
    assert "b" in log.item_ids
    for source in (log, "stars.csv"):
        assert "b" not in hg.auto(source, minutes=0.001).recommender.items


@pytest.mark.slow
def test_anonymous_carts_train(hgrec):
    hgrec(f"train carts.csv --basket order {TRAIN} --json")
    assert "i1" in hg.load("m").recommend(histories=[["i0"]], k=2)["item"].tolist()


def test_an_order_stands_in_for_times(hgrec):
    pd.read_csv("ordered.csv").sample(frac=1, random_state=0).to_csv("ordered.csv", index=False)
    printed = hgrec("train ordered.csv --order position --model transitions --out m --json").out
    assert json.loads(printed)["protocol"]["split"].startswith("leave-last-out")
    assert hg.load("m").recommend(histories=[["i3"]], k=1)["item"].tolist() == ["i4"]
    hgrec("train ordered.csv --order position --model itemknn --out knn")
    assert hg.load("knn")._scorer.model.decay < 1


@pytest.mark.parametrize(
    ("line", "facts"),
    [
        ("title_rows.csv", {"events": 12, "last_time": "2024-03-07T00:00:00Z"}),
        ("null_users.csv", {"events": 103, "dropped": {"no user": 9}}),
        ("one_blank_user.csv", {"events": 30, "users": 15}),
        ("hidden_first_sheet.xlsx", {"events": 9}),
        ("view_and_buy.csv --event-weights view=1,buy=5", {"events": 60, "exact_copies": 0}),
        ("events_array.json", {"events": 6}),
        ("placeholder_baskets.csv --basket order", {"last_time": "2024-03-31T00:00:00Z"}),
    ],
)
def test_no_row_is_invented_lost_or_merged(inspect, line, facts):
    found = inspect(line)
    assert {name: found[name] for name in facts} == facts


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("inspect stray_quote.tsv", "line 2 has a stray quote"),
        ("inspect parts", "part-1.parquet.*part-0.parquet"),
        (f"train stray_future_row.csv {TRAIN}", "line 105.*far from the others.*--skip-broken"),
    ],
)
def test_what_cannot_be_put_right_gets_a_message(refusal, line, message):
    assert re.search(message, refusal(line))


def test_one_id_with_a_large_share_stops_a_training(hgrec, refusal, listed):
    with Path("log.csv").open("a") as file:
        file.writelines(f"bot,z,2024-03-05 10:{minute:02}\n" for minute in range(60))
    assert "--max-user-events 59 leaves it out" in refusal(f"train log.csv {TRAIN}")
    hgrec(f"train log.csv --max-user-events 59 {TRAIN}")
    assert listed() == "bcde" and "bot" not in hg.load("m").users


def test_a_real_export_with_guests_and_returns(inspect):
    path = real("online_retail/invoices.parquet")
    rows = pd.read_parquet(path)
    named = rows.dropna(subset="CustomerID")
    facts = inspect(f"{path} --user CustomerID --item StockCode --time InvoiceDate")
    assert facts["dropped"]["no user"] == len(rows) - len(named)
    assert facts["dropped"]["dislikes"] == (named["Quantity"] < 0).sum()
    assert facts["events"] + sum(facts["dropped"].values()) == len(rows)
    # One customer ordered 74,215 jars, and sent them back within the hour.
    assert "12346" in named["CustomerID"].astype(int).astype(str).tolist()
    assert "12346" not in hg.read_interactions(path).user_ids


# What a model remembers.


@pytest.fixture
def german(hgrec):
    """A log that needs a flag for everything."""
    rows = pd.read_csv("stars.csv", parse_dates=["time"]).replace({"user": {"me": "Jörg"}})
    rows["time"] = rows["time"].dt.strftime("%d/%m/%y")
    rows.columns = ["Kunde", "Ware", "Tag", "Note"]
    rows.to_csv("log.csv", index=False, encoding="cp1252")
    flags = "--user Kunde --item Ware --time Tag --rating Note --time-format %d/%m/%y --encoding cp1252"
    return f"{flags} --min-rating 4"


@pytest.mark.slow
def test_later_events_are_read_as_the_log_was(hgrec, german, refusal):
    hgrec(f"train log.csv {german} {TRAIN}")
    Path("new.csv").write_bytes(
        "Kunde,Ware,Tag,Note\nJörg,c,12/03/24,5\nJörg,d,12/03/24,3\n".encode("cp1252")
    )

    def targets(flags=""):
        return json.loads(hgrec(f"evaluate m new.csv --json {flags}").out)["protocol"]["targets"]

    assert (targets(), targets("--min-rating 2"), targets("--keep-dislikes")) == (1, 2, 2)
    assert hg.evaluate("m", "new.csv").targets["item"].tolist() == ["c"]
    lists = hgrec("recommend m --users Jörg --events new.csv").out
    assert ",e," in lists and ",c," not in lists and ",d," not in lists
    assert "not UTF-8" in refusal("evaluate m new.csv --forget-reading")

    usual = pd.DataFrame({"user": ["Jörg"], "item": ["c"], "time": pd.to_datetime(["2024-03-12"])})
    assert "c" not in hg.load("m").with_events(usual).recommend(["Jörg"])["item"].tolist()
    with pytest.raises(hg.HgrecError, match="min_rating, which needs the rating column"):
        hg.load("m").with_events(usual.assign(Bewertung=1))


def test_later_ratings_and_dates_keep_the_logs_scale_and_order(hgrec, listed):
    rows = pd.read_csv("stars.csv", parse_dates=["time"])
    rows["time"] = (rows["time"] + pd.Timedelta(days=20)).dt.strftime("%d/%m/%Y")
    rows.to_csv("log.csv", index=False)
    hgrec(f"train log.csv {TRAIN}")
    later = hg.load("m").with_events(written("new.csv", "user,item,time,rating\nme,c,01/04/2024,2\n"))
    assert later.recommend(["me"], k=2)["item"].tolist() == ["d", "e"]
    later = hg.load("m").with_events(written("new.csv", "user,item,time,rating\nme,x,01/04/2024,5\n"))
    assert later._live.end == pd.Timestamp("2024-04-01").value // 1000


def test_a_later_return_cancels_a_purchase_that_the_model_holds(hgrec):
    hgrec(f"train returns.csv {TRAIN}")
    returned = written("new.csv", "user,item,time,quantity\nme,a,2024-03-14,-1\n")
    for model in (once := hg.load("m").with_events(returned), once.with_events(returned)):
        lists = model.recommend(["me"])
        assert set(lists["source"]) == {"popular"} and "a" not in lists["item"].tolist()


@pytest.mark.slow
def test_reuse_keeps_the_reading_and_the_item_table(hgrec, german):
    items = "--items id_in_third_column.csv --items-encoding utf-8 --min-user-events 2"
    hgrec(f"train log.csv {german} {items} --minutes 0.001 --out m", "--item-id", "Variant SKU")
    table = Path("id_in_third_column.csv")
    table.write_text(table.read_text().replace("Thing c", "Renamed"))
    hgrec("train log.csv --reuse m --minutes 0.001 --out again")
    first, again = hg.load("m"), hg.load("again")
    assert again.users == first.users and again._events.items.tolist() == first._events.items.tolist()
    assert "Renamed" in again.recommend(histories=[["a"]], columns=["Title"])["Title"].tolist()
    assert again.with_items(table)._events.table.id_column == "Variant SKU"
