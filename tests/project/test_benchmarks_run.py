"""Every benchmark runs once on tiny data, in a copy of the files that it rewrites."""

import importlib
import itertools
import json
import pickle
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fitted import small_frame, small_log
from news import news
from pantry import pantry
from small_models import PAPERS

import hgrec_jax as hg
from hgrec_jax.cli import main
from hgrec_jax.training import loop

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
SCRIPTS = {file.stem for file in ROOT.glob("benchmarks/*.py") if '"__main__"' in file.read_text("utf-8")}
MODULES = [file.stem for file in ROOT.glob("benchmarks/*.py")]
TINY = 600, 60, 50  # events, users and items


class Bench:
    def __init__(self, root, monkeypatch):
        self.root, self.patch = root, monkeypatch

    def set(self, module, **values):
        for name, value in values.items():
            self.patch.setattr(importlib.import_module(module), name, value)

    def run(self, script, *arguments):
        self.patch.setattr(sys, "argv", [script, *map(str, arguments)])
        module = importlib.import_module(script)
        return (
            module.main() if hasattr(module, "main") else runpy.run_path(module.__file__, run_name="__main__")
        )

    def forget(self, row, seed=0):
        """The file of a run that is to be made again."""
        file = importlib.import_module("saved_runs").summary_file(row, seed)
        file.unlink(missing_ok=True)
        return file


@pytest.fixture
def bench(tmp_path, monkeypatch):
    """Every data set is one small log, every training has one epoch, and a measured call stays here."""
    for folder in ("benchmarks", "docs", "experiments"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "README.md", tmp_path)
    others = {name: sys.modules.pop(name) for name in MODULES if name in sys.modules}
    monkeypatch.syspath_prepend(tmp_path / "benchmarks")
    monkeypatch.setenv("HGREC_DATA", str(tmp_path / "data"))
    monkeypatch.setattr(hg.datasets, "load", lambda *_: small_log(users=60, items=50, events=1500))
    epochs = loop.epochs
    monkeypatch.setattr(loop, "epochs", lambda *arguments: itertools.islice(epochs(*arguments), 1))

    measuring, bench = importlib.import_module("measuring"), Bench(tmp_path, monkeypatch)

    def command(*arguments, cache=None):
        assert main(list(map(str, arguments))) == 0
        return measuring.Measured(None, 1.0, 10**9)

    bench.set("measuring", measured=lambda call, *given: measuring.Measured(call(*given), 1.0, 10**9))
    bench.real_command = measuring.command
    bench.set("measuring", command=command, commit_of=lambda _: "0" * 40)
    yield bench
    for name in MODULES:
        sys.modules.pop(name, None)
    sys.modules.update(others)


def invoices(bench):
    """A small log in the place of Online Retail."""
    frame = small_frame(users=60, items=50, events=1500)
    columns = {"CustomerID": frame["user"], "StockCode": frame["item"].astype(str), "Quantity": 1}
    columns["InvoiceDate"] = pd.Timestamp("2011-05-01") + pd.to_timedelta(frame.index * 3, "h")
    columns["Description"] = "cup " + (frame["item"].astype(int) % 5).astype(str)
    (folder := bench.root / "data/online_retail").mkdir(parents=True)
    pd.DataFrame(columns).to_parquet(folder / "invoices.parquet")


def test_in_time(bench):
    invoices(bench)
    shutil.rmtree(bench.root / "benchmarks/results/in_time", ignore_errors=True)
    sides = "Popularity", "Best trend", "Own most-bought", "implicit", "auto, 10 min"
    bench.run("in_time", "online_retail", "--dates", 0, "--sides", *sides)
    runs = [read(file) for file in bench.root.glob("benchmarks/results/in_time/*")]
    assert len(runs) == 6 and all(0 < run["ndcg"] < 1 for run in runs)  # with the first model


def test_in_time_peers(bench):
    """Its program is RecTools' side, which needs PyTorch. The rules and the score are worked by hand."""
    peers, cuts = map(importlib.import_module, ("in_time_peers", "blind_cuts"))
    past = pd.DataFrame({"user": list("aabbc"), "item": list("xxxyz"), "time": pd.to_datetime(range(5))})
    future = pd.DataFrame({"user": list("aacd"), "item": list("xwyx")})
    second = 1 / np.log2(3)
    with_repeats = cuts.Cut(past, future, repeats=True)
    assert with_repeats.ndcg(*peers.popularity(with_repeats)) == pytest.approx(
        (1 / (1 + second) + second) / 2
    )
    assert with_repeats.ndcg(*peers.own_most_bought(with_repeats)) == pytest.approx(
        (1 / (1 + second) + 0.5) / 2
    )
    without = cuts.Cut(past, future, repeats=False)
    assert without.ndcg(*peers.popularity(without)) == pytest.approx(second / 2)


def test_replay(bench):
    for name in ("globo", "grocery"):
        (bench.root / "data" / name).mkdir(parents=True)
    news(4000, 600).to_parquet(bench.root / "data/globo/clicks.parquet")
    baskets = pantry(400, 30).set_axis(["household_id", "product_id", "transaction_timestamp"], axis=1)
    baskets["basket_id"] = baskets["transaction_timestamp"].astype(str)
    baskets.to_parquet(bench.root / "data/grocery/transactions.parquet")
    products = baskets[["product_id"]].drop_duplicates()
    products["product_category"] = products["product_type"] = products["product_id"].str[:7]
    products.assign(brand="x").to_parquet(bench.root / "data/grocery/products.parquet")
    bench.set("replay", GLOBO_CUT="2024-01-04 20:00", GROCERY_CUT="2024-01-14", MINUTES=0.1, HALF_LIVES=[120])
    bench.run("replay")
    globo, grocery = map(read, sorted(bench.root.glob("benchmarks/results/replay/*")))
    assert globo["ndcg"]["Best trend"] == pytest.approx(globo["ndcg"]["Recent popularity"], 0.1)
    assert 0 < grocery["same_category"]["No item table"] <= grocery["same_category"]["Without category"]


def test_item_text(bench, sentence_model):
    invoices(bench)
    file = bench.forget("new_items/text")
    bench.run("item_text")
    assert [len(draws) for draws in read(file)["ndcg"].values()] == [5, 5, 5]


def read(file):
    return json.loads(file.read_text())


def test_each_script_has_a_test_here():
    """RecBole's side needs RecBole. test_benchmarks.py runs the device check."""
    tested = {name.removeprefix("test_") for name in globals()}
    assert SCRIPTS - tested == {"recbole_side", "check_device", "peer_side"}  # `speed` runs the last


def test_speed(bench, ring_config):
    (log := bench.root / "data/yelp/reviews.csv.gz").parent.mkdir(parents=True)
    small_frame(users=60, items=50, events=600).to_csv(log, index=False)
    shutil.rmtree(bench.root / "benchmarks/results/speed")
    bench.set("list_speed", SIZES=dict(zip(("count", "users", "items"), TINY, strict=True)), WIDTH=4)
    bench.set(
        "large_logs", QUERIES=4, LOGS=dict.fromkeys(("sessions", "catalogue", "events"), (6000, 600, 500))
    )
    bench.patch.setattr(hg.models, "SHT", lambda **_: ring_config["model"])
    bench.patch.setattr(hg.models.MatrixFactorization, "tuned_fields", {"dim": 4})
    bench.set(
        "speed", experiment=lambda *_: ring_config, peak_rates=lambda: {"operations": 1e9, "bytes": 1e9}
    )
    bench.set("speed", run=lambda table, name: table(name) | {"commit": "", "on": "Some Card (and its host)"})
    sizes = [f"size/{log}_tenth" for log in ("sessions", "catalogue", "events")]
    bench.run("speed", "steps/SHT", "targets/SHTPlus", "host/sht_gowalla_plus", "first/MatrixFactorization")
    bench.run("speed", "lists", *sizes)

    folder = bench.root / "benchmarks/results/speed/Some_Card"
    for file in folder.glob("*_tenth.json"):
        shutil.copy(file, folder / file.name.replace("_tenth", ""))
    bench.run("speed", "host/sht_gowalla_plus")
    page = (bench.root / "docs/performance.md").read_text("utf-8")
    assert page.count("(on Some Card) |") == 9 and "| `sht_gowalla` | 64 |" in page
    assert read(folder / "lists_vectors.json")["peers"]["implicit"]["seconds"] > 0
    assert bench.real_command("--help").peak_bytes > 10**8


def test_live(bench):
    sizes = {
        "EVENTS": 900,
        "USERS": 40,
        "ITEMS": 200,
        "SMALL_ITEMS": 50,
        "MANY_EVENTS": 100,
        "EVENTS_AT_ONCE": 10,
    }
    bench.set("live", **sizes, SWAPS=1, REQUESTS=2, MINUTES=0.1)
    bench.patch.setattr(hg.models, "SASRec", lambda **_: hg.models.ItemKNN())
    bench.patch.setattr("jax.clear_caches", lambda: None)
    bench.run("live")
    page = (bench.root / "docs/performance.md").read_text("utf-8")
    assert "After each tenth of 100 events" in page and "Over 1 swaps" in page


def test_sparse_product(bench, capsys):
    bench.patch.setattr(hg.datasets, "load", lambda _: hg.split(small_log()))
    bench.run("sparse_product")
    assert "ours: " in capsys.readouterr().out


def test_beside_recbole(bench, ring_config):
    """A script stands in for RecBole's Python."""
    (python := bench.root / "python").write_text(
        """#!/bin/sh\necho '{"step": 1, "epoch": 2, "evaluation": 3}'"""
    )
    python.chmod(0o755)
    case = "selfgnn_gowalla_nyc_plus", {"model": ring_config["model"]}
    bench.set("beside_recbole", CASES={"SASRec": case})
    (scratch := bench.root / "scratch").mkdir()
    importlib.import_module("beside_recbole").main(str(python), scratch)
    assert (scratch / "SASRec/SASRec.inter").read_text().startswith("user_id:token")
    assert "| SASRec | epoch | 2.0 s |" in (bench.root / "docs/performance.md").read_text("utf-8")


@pytest.mark.parametrize("row", ["nyc/ItemKNN", "s3rec_toys/ItemKNN", "ciao/Popularity × category"])
def test_results(bench, row):
    file = bench.forget(row)
    bench.run("results", row)
    assert read(file)["protocol"]["items"] == (30 if row.startswith("ciao") else 50)  # HGCL's split prunes


def test_the_movielens_copy_keeps_its_order_and_its_parts(bench):
    parts = {"train": {0: [9, 3], 1: [5, 4, 3]}, "val": {0: [5], 1: [9]}, "test": {0: [4], 1: [1]}}
    (file := bench.root / "data/movielens_1m/dataset.pkl").parent.mkdir(parents=True)
    file.write_bytes(pickle.dumps(parts))
    data = importlib.import_module("result_rows").movielens_in_order()
    found = ["".join(part.to_frame()["item"]) for part in (data.train, data.validation, data.test)]
    assert found == ["93543", "59", "41"]


def test_papers(bench):
    file = bench.forget("papers/selfgnn_latest_counts")
    bench.run("papers", "selfgnn_latest_counts")
    assert read(file)["protocol"]["items"] == 50


def test_parts(bench, ring_config):
    file, trials = bench.forget("parts/SHT.tuned", "all"), importlib.import_module("part_trials").TRIALS
    tiny = {"config": lambda _: ring_config, "weights": {"l2": 1e-4}, "seeds": {"tuned": 2}}
    bench.patch.setitem(trials, "SHT", trials["SHT"]._replace(**tiny))
    bench.run("parts", "SHT.tuned")
    assert len(read(file)["with"]) == len(read(file)["without"]) == 2


def test_solidity(bench):
    file, solidity = bench.forget("solidity/uniformly"), importlib.import_module("solidity")
    config = solidity.read_config(solidity.EXPERIMENT) | {
        "model": PAPERS["SHT"].clone(layers=0, local_layers=1)
    }
    bench.set("solidity", read_config=lambda _: config)
    bench.run("solidity")
    assert all(0 < area < 1 for area in read(file)["auc"].values())


def test_new_items(bench):
    file = bench.forget("new_items/movielens MatrixFactorization")
    log = small_log(relations=(), users=60, items=300, events=3000)
    bench.patch.setattr(hg.datasets, "load", lambda *_: log)
    movies = pd.DataFrame({"movieId": range(300), "genres": ["a|b", "c", "d"] * 100})
    movies.to_csv(bench.root / "movies.csv", index=False)
    bench.run("new_items", "movielens", bench.root, "MatrixFactorization")
    assert 0 < read(file)["new"] < 1


def test_nights(bench, capsys):
    (file := bench.root / "data/online_retail/invoices.parquet").parent.mkdir(parents=True)
    small_frame(users=60, items=50, events=1500).rename(columns={"time": "InvoiceDate"}).to_parquet(file)
    bench.set("nights", WEEKS=1)
    bench.patch.setattr("jax.clear_caches", lambda: None)
    bench.run("nights")
    assert "online_retail/invoices.parquet, itemknn: {" in capsys.readouterr().out
