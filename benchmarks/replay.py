"""Replay the Globo week's last two days hour by hour, and score a grocer's alternatives and complements.

    python benchmarks/replay.py [globo] [grocery]

It rewrites those tables of docs/results.md. The logs are those of `in_time.py`.
"""

import sys

import numpy as np
import pandas as pd
from blind_cuts import K
from result_tables import rewrite_pages
from saved_runs import save, summary_file

import hgrec_jax as hg
from hgrec_jax.datasets.downloads import data_folder

GLOBO_CUT, GROCERY_CUT = "2017-10-07", "2017-12-04"
MINUTES = 10  # of auto
HALF_LIVES = (1, 2, 4, 8, 16, 32)  # in minutes
POPULAR = 200  # the products whose lists are looked at
_HOUR = pd.Timedelta("1h")


def globo() -> dict:
    events = pd.read_parquet(data_folder("globo") / "clicks.parquet", columns=["user", "item", "time"])
    is_past = events["time"] < GLOBO_CUT
    model = hg.auto(hg.read_interactions(events[is_past]), minutes=MINUTES).recommender
    report = hg.evaluate(model, events[~is_past], every="1h", metrics=[metric := f"ndcg@{K}"])
    scores = {
        name.capitalize(): own[metric] for name, own in ({"live": report.metrics} | report.baselines).items()
    }
    best = max(trend_ndcg(events, minutes) for minutes in HALF_LIVES)
    return {"ndcg": scores | {"Best trend": best}, "queries": report.protocol["queries"]}


def trend_ndcg(events: pd.DataFrame, minutes: float) -> float:
    """The same replay for counts that fade at one half-life, with nothing of ours."""
    gains, scores = 1 / np.log2(np.arange(K) + 2), []
    for hour, later in events[events["time"] >= GLOBO_CUT].groupby(events["time"].dt.floor(_HOUR)):
        past = events[events["time"] < hour]
        left = 0.5 ** ((past["time"].max() - past["time"]) / pd.Timedelta(minutes=minutes))
        best = left.groupby(past["item"]).sum().nlargest(10 * K).index.tolist()
        seen = past[past["user"].isin(later["user"])].groupby("user")["item"].agg(set).to_dict()
        for user, targets in later[later["user"].isin(seen)].groupby("user")["item"].agg(set).items():
            hits = [item in targets for item in best if item not in seen[user]][:K]
            scores.append(gains[: len(hits)] @ hits / gains[: len(targets)].sum())
    return float(np.mean(scores))


def grocery() -> dict:
    columns = ["household_id", "product_id", "basket_id", "transaction_timestamp"]
    events = pd.read_parquet(data_folder("grocery") / "transactions.parquet", columns=columns)
    products = pd.read_parquet(data_folder("grocery") / "products.parquet")
    is_past = events["transaction_timestamp"] < GROCERY_CUT
    data = hg.split(hg.read_interactions(events[is_past], basket="basket_id"), "time")
    bare = hg.train_and_eval({"data": data, "model": hg.models.Popularity(), "refit": "all"}).recommender
    products = products[products["product_id"].isin(events["product_id"][is_past])]
    categories = products.pop("product_category").set_axis(products["product_id"].astype(str))
    models = {
        "No item table": bare,
        "Without category and type": bare.with_items(products.drop(columns="product_type")),
        "Without category": bare.with_items(products),
    }
    popular = events["product_id"][is_past].value_counts().index[:POPULAR].astype(str)

    def same_category(lists: pd.DataFrame) -> float:
        own, found = (categories.reindex(lists[name]).to_numpy() for name in ("query", "item"))
        return float(np.mean(pd.Series(own) == pd.Series(found)))

    reports = {
        task: hg.evaluate(bare, events[~is_past], task=task) for task in ("alternatives", "complements")
    }
    complements = bare.bought_with([[item] for item in popular])
    return {
        "same_category": {name: same_category(own.similar_items(popular)) for name, own in models.items()},
        "best_sellers": complements["item"].isin(popular[:10]).mean(),
        "tasks": {task: {"ours": own.metrics} | own.baselines for task, own in reports.items()},
    }


def main() -> None:
    for name in sys.argv[1:] or ["globo", "grocery"]:
        save(summary_file(f"replay/{name}"), {"globo": globo, "grocery": grocery}[name]())
    rewrite_pages()


if __name__ == "__main__":
    main()
