"""Reading a large log, writing everyone's lists, and answering one query, all on generated data.

    python benchmarks/serving.py [read] [MODEL ...]

Each model is `Model.tuned()` after one training step: its weights do not change the work of serving.
"""

import statistics
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

import duckdb
import generated
import pyarrow.parquet as pq
from measuring import measured

import hgrec_jax as hg
from hgrec_jax.cli import main as hgrec

MODELS = ["SelfGNNPlus", "DHCNPlus", "HyperRecPlus", "SHTPlus", "HGCLPlus"]
USERS, ITEMS = 100_000, 50_000


def write_log(file: Path) -> None:
    table = duckdb.from_df(generated.events(10_000_000, 500_000, 100_000))
    table.project("'user' || user AS user, 'sku' || item AS item, time").write_csv(str(file))


def read_and_split(file: Path) -> int:
    return len(hg.split(hg.read_interactions(file)).train)


def save_model(name: str, folder: Path) -> None:
    data = hg.split(generated.log(1_000_000, USERS, ITEMS), max_users=100)
    one_step = {"epochs": 1, "steps_per_epoch": 1, "select": None, "refit": True}
    hg.train_and_eval({"data": data, "model": getattr(hg.models, name).tuned()} | one_step, folder)


def query_milliseconds(folder: Path) -> dict[str, float]:
    model = hg.load(folder)
    queries = {"a user": {"users": ["7"]}}
    queries |= {f"{n:,} items": {"histories": [model.items[:n]]} for n in (1, 100, 10_000)}
    return {
        name: 1000
        * statistics.median(timeit.repeat(partial(model.recommend, k=20, **query), number=1, repeat=50))
        for name, query in queries.items()
    }


def main(names: list[str], folder: Path) -> None:
    for name in names:
        if name == "read":
            measured(write_log, file := folder / "log.csv")
            print(f"10 million rows of CSV, read and split: {measured(read_and_split, file)}")
            continue
        measured(save_model, name, folder)
        file = folder / "lists.parquet"
        lists = measured(hgrec, ["recommend", str(folder), "--all-users", "--out", str(file)])
        assert lists.value == 0 and pq.read_metadata(file).num_rows == 20 * USERS
        queries = measured(query_milliseconds, folder).value
        print(
            f"{name}: all lists {lists}; one query",
            ", ".join(f"{ms:.1f} ms for {q}" for q, ms in queries.items()),
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1:] or ["read", *MODELS], Path(scratch))
