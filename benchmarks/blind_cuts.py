"""The logs and dates of `in_time.py`, and how lists are scored. It imports nothing of ours."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

K, MOST_USERS = 20, 6000
COLUMNS = ["user", "item", "time"]


def _invoices(file: Path) -> pd.DataFrame:
    rows = pd.read_parquet(file).query("Quantity > 0").dropna(subset="CustomerID")
    return rows.astype({"CustomerID": int})[["CustomerID", "StockCode", "InvoiceDate"]]


def _purchases(file: Path) -> pd.DataFrame:
    return pd.read_parquet(file, columns=["household_id", "product_id", "transaction_timestamp"])


class Log(NamedTuple):
    """`repeats` says whether an item that a user has had can be a target."""

    title: str
    file: str
    read: Callable[[Path], pd.DataFrame]
    dates: tuple[str, ...]
    horizon: str
    repeats: bool


LOGS = {
    "globo": Log(
        "Globo",
        "clicks.parquet",
        lambda file: pd.read_parquet(file, columns=COLUMNS),
        ("2017-10-04T12", "2017-10-06T18", "2017-10-08T15"),
        "6h",
        repeats=False,
    ),
    "online_retail": Log(
        "Online Retail",
        "invoices.parquet",
        _invoices,
        ("2011-08-18", "2011-09-15", "2011-10-13"),
        "28D",
        True,
    ),
    "yelp": Log(
        "Yelp", "reviews.csv.gz", pd.read_csv, ("2019-08-23", "2019-09-20", "2019-10-18"), "28D", False
    ),
    "grocery": Log(
        "Grocery", "transactions.parquet", _purchases, ("2017-10-09", "2017-11-06", "2017-12-04"), "28D", True
    ),
}


@dataclass(frozen=True, eq=False)
class Cut:
    """A model gets the `past`, and its lists are scored on the `future`."""

    past: pd.DataFrame
    future: pd.DataFrame
    repeats: bool

    @classmethod
    def of(cls, log: Log, folder: Path, date: str) -> "Cut":
        events = log.read(folder / log.file).set_axis(COLUMNS, axis=1)
        events = events.astype({"user": str, "item": str, "time": "datetime64[us]"})
        start = pd.Timestamp(date)
        is_next = events["time"].between(start, start + pd.Timedelta(log.horizon), inclusive="left")
        return cls(events[events["time"] < start], events[is_next], log.repeats)

    @cached_property
    def targets(self) -> pd.DataFrame:
        """The distinct items that some known users took next. One that is new since the cut is a miss."""
        pairs = self.future[["user", "item"]].drop_duplicates()
        pairs = pairs[pairs["user"].isin(set(self.past["user"]))]
        if not self.repeats:
            pairs = pairs[~_are_among(pairs, self.past)]
        users = np.random.default_rng(0).permutation(sorted(set(pairs["user"])))[:MOST_USERS]
        return pairs[pairs["user"].isin(set(users))]

    @cached_property
    def users(self) -> list[str]:
        return sorted(set(self.targets["user"]))

    def ndcg(self, lists: pd.DataFrame) -> float:
        """Of rows of user and item, each user's best first. A user with no rows scores 0."""
        ranks = lists.groupby("user").cumcount().to_numpy()
        gains = _are_among(lists, self.targets) * (ranks < K) / np.log2(ranks + 2)
        counts = self.targets.groupby("user").size()
        found = pd.Series(gains).groupby(lists["user"].to_numpy()).sum().reindex(counts.index, fill_value=0)
        ideal = np.cumsum(1 / np.log2(np.arange(K) + 2))[np.minimum(counts, K) - 1]
        return float((found / ideal).mean())


def _are_among(rows: pd.DataFrame, others: pd.DataFrame) -> np.ndarray:
    pairs = others.loc[others["user"].isin(set(rows["user"])), ["user", "item"]].drop_duplicates()
    return rows[["user", "item"]].merge(pairs, how="left", indicator=True)["_merge"].eq("both").to_numpy()
