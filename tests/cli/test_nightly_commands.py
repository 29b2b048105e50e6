"""`hgrec train`, and what `hgrec recommend` and `hgrec vectors` write."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest

import hgrec_jax as hg


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, ring_events):
    monkeypatch.chdir(tmp_path)
    ring_events.to_csv("events.csv", index=False)


@pytest.fixture
def model(hgrec):
    hgrec("train events.csv --model item-kNN --out model")
    return hg.load("model")


def train(hgrec, flags):
    return json.loads(hgrec(f"train events.csv --out model --json {flags}").out)


def lists(name):
    return pd.read_csv(name, dtype=str).groupby("query")["item"].agg(list).to_dict()


@pytest.mark.slow
def test_train_reports_its_baselines_and_warns_once_when_it_loses(hgrec):
    output = hgrec(
        "train events.csv --model matrixfactorization --out model --set epochs=1 --set learning_rate=1e-9"
    )
    assert output.out.splitlines()[2].split() == [
        "MatrixFactorization",
        "popularity",
        "recent",
        "popularity",
        "item-kNN",
    ]
    assert output.err.count("loses to item-kNN") == 1
    assert "loses" not in hgrec("train events.csv --model itemknn --out model").err


def test_refit_serves_a_model_of_all_events_and_tests_one_that_never_saw_the_test(hgrec):
    with Path("events.csv").open("a") as file:
        file.write("u0,latest,2024-02-01\n")
    plain = train(hgrec, "--model itemknn")
    assert "latest" not in hg.load("model").items
    assert train(hgrec, "--model itemknn --refit")["metrics"] == plain["metrics"]
    assert "latest" in hg.load("model").items


@pytest.mark.slow
def test_no_times_give_a_random_split_and_no_user_is_dropped_unless_asked(hgrec, ring_events):
    pd.concat([ring_events, pd.DataFrame({"user": ["once"], "item": ["001"]})]).drop(columns="time").to_csv(
        "events.csv"
    )
    assert "random" in train(hgrec, "--model ease")["protocol"]["split"]
    assert "once" in hg.load("model").users
    assert json.loads(Path("model/config.json").read_text())["model"]["decay"] == 1
    train(hgrec, "--model ease --min-user-events 2")
    assert "once" not in hg.load("model").users


def test_seen_items_are_left_out_for_users_and_kept_for_sessions_or_on_request(hgrec, ring_events):
    assert train(hgrec, "--model itemknn")["protocol"]["exclude_seen"]
    train(hgrec, "--model itemknn --keep-seen")
    assert len(hg.load("model").recommend(["u0"], k=30)) == 30

    later = ring_events["time"] + pd.to_timedelta(ring_events.index // 8 * 10, "D")
    ring_events.assign(time=later).rename(columns={"user": "session"}).to_csv("events.csv")
    assert not train(hgrec, "--model itemknn")["protocol"]["exclude_seen"]


def test_inspect_says_which_models_a_log_can_feed(hgrec, refusal, ring_events):
    ring_events.drop(columns="time").to_csv("events.csv")
    Path("friends.csv").write_text("u0,u1\nu1,u0\n")
    obstacles = json.loads(hgrec("inspect events.csv --json").out)["models"]
    assert obstacles["lightgcn"] is None and "--friends" in obstacles["hgcl"]
    assert obstacles["selfgnn"] in refusal("train events.csv --model selfgnn --out model")
    assert json.loads(hgrec("inspect events.csv --json --friends friends.csv").out)["models"]["hgcl"] is None


def test_parquet_keeps_ids_and_equals_the_table(hgrec, model):
    hgrec("recommend model --all-users --out lists.parquet")
    table = pd.read_parquet("lists.parquet")
    assert table.to_dict("list") == model.recommend(model.users, k=20).to_dict("list")
    assert "007" in set(table["item"])


def test_allow_deny_and_events_come_from_files(hgrec, model):
    Path("stock.txt").write_bytes(b"\xef\xbb\xbf020\r\n021\r\n\r\n022\r\n")
    Path("returned.csv").write_text("user,item\nu0,020\n")
    Path("today.csv").write_text("user,item,time\nu0,021,2024-02-01\nu1,020,2024-02-01\n")
    flags = "--allow stock.txt --deny-each returned.csv --events today.csv"
    hgrec(f"recommend model --users u0,u1 {flags} --out lists.csv")
    assert lists("lists.csv") == {"u0": ["022"], "u1": ["021", "022"]}

    hgrec("recommend model --similar-to 010 -k 2 --out lists.csv")
    assert sorted(lists("lists.csv")["010"]) == ["009", "011"]


def test_a_file_for_excel_has_a_byte_order_mark_and_no_formula(hgrec, model):
    hgrec("recommend model --users =A1 -k 1 --excel --out lists.csv")
    assert Path("lists.csv").read_text("utf-8").startswith("\ufeffquery,rank,item,score,source\n'=A1,")
    hgrec("recommend model --users =A1 -k 1 --excel --no-escape-formulas --out lists.csv")
    assert list(lists("lists.csv")) == ["=A1"]


def test_vectors_are_written_with_their_ids(hgrec, ring_events):
    train(hgrec, "--model matrixfactorization --set epochs=1")
    for side, expected in {
        "users": hg.load("model").user_vectors(),
        "items": hg.load("model").item_vectors(),
    }.items():
        hgrec(f"vectors model {side} --out {side}.parquet")
        assert pd.read_parquet(f"{side}.parquet").to_dict("list") == expected.reset_index().to_dict("list")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train events.csv --model selfgn --out other", "did you mean 'selfgnn'"),
        ("train events.csv --model ease --out other --init-from model", "holds the model ItemKNN"),
        ("recommend model --all-users --out events.csv", "would be overwritten"),
        ("recommend model --users nobody --unknown error --out lists.csv", "such as 'nobody'"),
        ("recommend model --users u1 --allow events.csv", "--allow-each"),
        ("vectors model items", "has no vectors"),
    ],
)
@pytest.mark.slow
def test_a_refusal_changes_no_file(refusal, model, line, message):
    def files():
        return {path: path.read_bytes() for path in Path().rglob("*.*") if path.is_file()}

    before = files()
    assert message in refusal(line)
    assert files() == before


@pytest.mark.parametrize(
    ("flags", "setting"),
    [
        ("--model matrixfactorization --set model.dim=100000000", "32-bit indices.*model.dim"),
        ("--model matrixfactorization --set model.dim=30000000", "GB of memory.*model.dim"),
        ("--model matrixfactorization --set negatives=2000000000", "lower batch_size or negatives"),
        ("--model ease --set model.max_gigabytes=1e-6", "model.max_gigabytes"),
    ],
)
def test_a_job_that_cannot_fit_is_refused_with_the_setting_to_change(refusal, monkeypatch, flags, setting):
    monkeypatch.setattr("hgrec_jax.training.limits.memory_limit", lambda: 8e9)
    assert re.search(setting, refusal(f"train events.csv --out model {flags}", expected=5))
