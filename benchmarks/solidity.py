"""How well SHT's solidity tells real edges from random ones, beside its raw score and item popularity.

    python benchmarks/solidity.py

It adds 10% random edges to Gowalla New York, trains on the result, and keeps each measure's AUC over the
training edges for docs/results.md.
A random edge takes the user of a real one, and an item drawn uniformly or by popularity.
"""

import numpy as np
import pandas as pd
import scipy.stats
from pages import ROOT
from result_tables import rewrite_pages
from saved_runs import save, summary_file

import hgrec_jax as hg
from hgrec_jax.training.experiment import read_config

EXPERIMENT = ROOT / "experiments/sht_gowalla_nyc.py"


def with_noise(real: pd.DataFrame, items: np.ndarray) -> pd.DataFrame:
    rng, count = np.random.default_rng(0), len(real) // 10
    noise = pd.DataFrame({"user": rng.choice(real["user"], count), "item": rng.choice(items, count)})
    return pd.concat([real.assign(real=True), noise.assign(real=False)]).drop_duplicates(["user", "item"])


def auc(values: pd.Series, real: pd.Series) -> float:
    return scipy.stats.mannwhitneyu(values[real], values[~real]).statistic / (real.sum() * (~real).sum())


def main() -> None:
    config = read_config(EXPERIMENT)
    real = config["data"]().log.to_frame()[["user", "item"]]
    for name, items in (("uniformly", real["item"].unique()), ("by popularity", real["item"].to_numpy())):
        events = with_noise(real, items)
        data = hg.split(hg.read_interactions(events), "random", validation=0.05, test=0.05)
        result = hg.train_and_eval(config | {"data": data, "select": None, "epochs": 100})
        edges = result.recommender.solidity().merge(events)
        edges["popularity"] = edges.groupby("item")["item"].transform("size")
        areas = {column: auc(edges[column], edges["real"]) for column in ("solidity", "score", "popularity")}
        save(summary_file(f"solidity/{name}"), {"auc": areas, "origin": result.origin})
    rewrite_pages()


if __name__ == "__main__":
    main()
