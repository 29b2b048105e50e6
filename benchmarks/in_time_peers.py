"""The trivial rules, implicit and RecTools' SASRec on a blind cut. It imports nothing of ours.

Each gives one or more lists, as rows of user and item. As a program it is RecTools' side:

    python benchmarks/in_time_peers.py PAST.parquet USERS.txt REPEATS SECONDS LISTS.parquet
"""

import sys
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse
from blind_cuts import Cut, K

TREND_SHARES = 4.0 ** np.arange(-7, 1)  # half-lives, as shares of the log's span


def _faded(past: pd.DataFrame, share: float) -> pd.Series:
    ages = past["time"].max() - past["time"]
    return 0.5 ** (ages / ages.max() / share)


def _common_lists(cut: Cut, weights: pd.Series) -> pd.DataFrame:
    best = weights.groupby(cut.past["item"]).sum().sort_values(ascending=False, kind="stable").index.tolist()
    asked = cut.past[cut.past["user"].isin(set(cut.users))]
    rows = []
    for user, items in asked.groupby("user")["item"]:
        seen = set() if cut.repeats else set(items)
        rows += [(user, item) for item in best[: K + len(seen)] if item not in seen][:K]
    return pd.DataFrame(rows, columns=["user", "item"])


def popularity(cut: Cut) -> Iterator[pd.DataFrame]:
    yield _common_lists(cut, pd.Series(1, cut.past.index))


def trends(cut: Cut) -> Iterator[pd.DataFrame]:
    for share in TREND_SHARES:
        yield _common_lists(cut, _faded(cut.past, share))


def own_most_bought(cut: Cut) -> Iterator[pd.DataFrame]:
    """The later item wins a tie, and popular items fill a short list."""
    own = cut.past.groupby(["user", "item"])["time"].agg(["size", "max"])
    own = own.sort_values(["size", "max"], ascending=False).reset_index()[["user", "item"]]
    yield pd.concat([own.groupby("user").head(K), *popularity(cut)]).drop_duplicates()


def of_implicit(cut: Cut) -> Iterator[pd.DataFrame]:
    """ALS and BM25, each with and without events that fade."""
    from implicit.als import AlternatingLeastSquares
    from implicit.nearest_neighbours import BM25Recommender
    from threadpoolctl import threadpool_limits

    (users, user_ids), (items, item_ids) = (pd.factorize(cut.past[name]) for name in ("user", "item"))
    asked = user_ids.get_indexer(cut.users)
    for weights in (np.ones(len(users)), _faded(cut.past, 1 / 8).to_numpy()):
        matrix = scipy.sparse.csr_matrix((weights, (users, items)))
        with threadpool_limits(1, "blas"):
            for model in (AlternatingLeastSquares(64, alpha=10, random_state=0), BM25Recommender(K=200)):
                model.fit(matrix, show_progress=False)
                best, _ = model.recommend(asked, matrix[asked], K, filter_already_liked_items=not cut.repeats)
                lists = pd.DataFrame({"user": np.repeat(cut.users, K), "item": item_ids[best.ravel()]})
                yield lists[best.ravel() >= 0]


def rectools_side(past: str, users: str, repeats: str, seconds: str, lists: str) -> None:
    from pytorch_lightning import Trainer
    from rectools.dataset import Dataset
    from rectools.models import SASRecModel

    def trainer() -> Trainer:
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        return Trainer(max_time=timedelta(seconds=float(seconds)), max_epochs=1000, **quiet)

    events = pd.read_parquet(past).set_axis(["user_id", "item_id", "datetime"], axis=1).assign(weight=1)
    dataset = Dataset.construct(events)
    sizes = {"n_factors": 64, "n_heads": 1, "session_max_len": 32, "n_negatives": 32, "lr": 0.005}
    model = SASRecModel(**sizes, loss="sampled_softmax", get_trainer_func=trainer).fit(dataset)
    asked = Path(users).read_text().split()
    found = model.recommend(
        asked, dataset, K, filter_viewed=repeats != "True", on_unsupported_targets="ignore"
    )
    found.rename(columns={"user_id": "user", "item_id": "item"}).to_parquet(lists)


if __name__ == "__main__":
    rectools_side(*sys.argv[1:])
