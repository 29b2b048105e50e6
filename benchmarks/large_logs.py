"""The rows of `speed.py size`: a million items, and a hundred million events. Each has a tenth beside it."""

import json
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import generated
import numpy as np
import pyarrow.parquet as pq
from live import serving
from measuring import command, measured, peak_bytes

import hgrec_jax as hg
from hgrec_jax.ranking.scorers import ModelScorer
from hgrec_jax.serving import output
from hgrec_jax.splits.default import default_split

# Events, users and items.
LOGS = {
    "sessions": (5_000_000, 1_600_000, 1_000_000),
    "catalogue": (20_000_000, 1_000_000, 1_000_000),
    "events": (100_000_000, 2_000_000, 100_000),
}
QUERIES, K = 300, 20


def size(name: str) -> dict[str, Any]:
    kind, _, share = name.partition("_")
    count, users, items = (number // (10 if share == "tenth" else 1) for number in LOGS[kind])
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch) / "log.parquet"
        measured(generated.write_parquet, log, count, users, items)
        job = {"sessions": _item_knn, "catalogue": _default_run, "events": _every_stage}[kind]
        return {"events": count, "users": users, "items": items} | job(log, items)


def _item_knn(log: Path, items: int) -> dict[str, Any]:
    """Three events a user, so that most items have few neighbours."""
    folder = log.with_name("model")
    training = command("train", log, "--model", "itemknn", "--out", folder)
    return {
        "train": training.cost(),
        "load": command("recommend", folder, "--users", "0", "--out", log.with_name("list.csv")).cost(),
        "file_bytes": (folder / "model.npz").stat().st_size,
        "neighbors": len(hg.load(folder)._scorer.graphs["neighbors"]),
    }


def _default_run(log: Path, items: int) -> dict[str, Any]:
    """`hgrec train` with no option, and then its model in `hgrec serve`."""
    folder, table = log.with_name("model"), log.with_name("items.parquet")
    training = command("train", log, "--out", folder)
    scores = json.loads((folder / "metrics.json").read_text())
    generated.item_table(items).to_parquet(table)
    with serving(folder, "--items", str(table)) as (port, _):
        times = list(_query_seconds(HTTPConnection("127.0.0.1", port), items))
    return {
        "train": training.cost(),
        "model": scores["model"],
        "hit@20": [scores["metrics"]["hit@20"], scores["baselines"]["item-kNN"]["hit@20"]],
        "query": {"first": times[0], "median": statistics.median(times), "longest": max(times)},
    }


def _query_seconds(server: HTTPConnection, items: int) -> Iterator[float]:
    """In turn, a condition that leaves a hundredth of the items, and one that leaves any share."""
    rng = np.random.default_rng(0)
    for number in range(QUERIES):
        where = f"price<{rng.integers(5, 500)}" if number % 2 else f"category=c{rng.integers(100)}"
        started = time.perf_counter()
        server.request("GET", f"/recommend?user={rng.integers(items)}&k={K}&where={where}")
        response = server.getresponse()
        answer = json.load(response)
        yield time.perf_counter() - started
        assert response.status == 200, answer


def _every_stage(file: Path, items: int) -> dict[str, Any]:
    """In one process. A stage's memory is the peak so far."""
    stages = {}

    @contextmanager
    def stage(name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        stages[name] = {"seconds": time.perf_counter() - started, "peak_bytes": peak_bytes()}
        print(name, stages[name], flush=True)

    with stage("Read"):
        log = hg.read_interactions(file)
    with stage("Split"):
        data = default_split(log)
        del log
    with stage("Fit item-kNN and Transitions"):
        for model in (hg.models.ItemKNN.tuned(), hg.models.Transitions()):
            ModelScorer.untrained(model, data.train)
    with stage("One epoch of SHT, and its test"):
        config = {"data": data, "model": hg.models.SHT(edge_share=0.005), "epochs": 1, "select": None}
        recommender = hg.train_and_eval(config).recommender
    with stage("Its lists for all users"):
        lists = file.with_name("lists.parquet")
        output.write_file(
            lists, recommender.stream(recommender.users, k=K), excel=False, escape_formulas=False
        )
    assert pq.read_metadata(lists).num_rows == K * len(recommender.users)
    return {"stages": stages}
