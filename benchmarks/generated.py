"""Large generated logs, and untrained models of them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import hgrec_jax as hg

_YEAR = 365 * 86400
_ROWS_AT_ONCE = 5_000_000
_SHARE_NEARBY, _USUAL_DISTANCE = 0.6, 12


def parts(count: int, users: int, items: int) -> Iterator[pd.DataFrame]:
    """A year of events, in order. Every user and item occurs, and a few of each take a large share.

    The items stand in a ring, and most events are near their user's own place in it: a taste to learn.
    """
    rng = np.random.default_rng(0)
    user_ids, item_ids, by_popularity = (rng.permutation(size) for size in (users, items, items))
    homes = rng.integers(items, size=users)
    n_parts = -(-count // _ROWS_AT_ONCE)
    for part in range(n_parts):
        size = len(range(part, count, n_parts))
        owners = (users * rng.random(size) ** 1.5).astype(int)
        sure_users, sure_items = (np.arange(part, total, n_parts) for total in (users, items))
        owners[: len(sure_users)] = sure_users
        nearby = (homes[owners] + np.rint(rng.laplace(0, _USUAL_DISTANCE, size)).astype(int)) % items
        popular = by_popularity[(items * rng.random(size) ** 2.5).astype(int)]
        taken = np.where(rng.random(size) < _SHARE_NEARBY, nearby, popular)
        taken[size - len(sure_items) :] = sure_items
        order = rng.permutation(size)
        seconds = np.sort(rng.integers(part * _YEAR // n_parts, (part + 1) * _YEAR // n_parts, size))
        times = np.datetime64("2024-01-01") + seconds.astype("timedelta64[s]")
        yield pd.DataFrame({"user": user_ids[owners[order]], "item": item_ids[taken[order]], "time": times})


def write_parquet(file: Path, count: int, users: int, items: int) -> None:
    tables = (pa.Table.from_pandas(part) for part in parts(count, users, items))
    first = next(tables)
    with pq.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def item_table(items: int) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    categories = np.char.add("c", rng.integers(100, size=items).astype(str))
    return pd.DataFrame(
        {"item": np.arange(items), "category": categories, "price": rng.integers(1, 500, items)}
    )


def log(count: int, users: int, items: int) -> Any:
    """Those events, with about four friends a user and a hundred categories."""
    friends = pd.DataFrame(np.random.default_rng(1).integers(users, size=(2 * users, 2)))
    events = hg.read_interactions(pd.concat(parts(count, users, items), ignore_index=True))
    return hg.with_relations(events, friends, item_table(items)[["item", "category"]])


def save_model(model: Any, folder: Path, count: int, users: int, items: int) -> None:
    """After one training step: a model's weights do not change the work of serving."""
    data = hg.split(log(count, users, items), max_users=100)
    one_step = {"epochs": 1, "steps_per_epoch": 1, "select": None, "refit": True}
    hg.train_and_eval({"data": data, "model": model} | one_step, folder)
