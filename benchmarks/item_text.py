"""Whether a sentence-embedding model ranks new products better than their words alone. It needs `.[text]`.

    python benchmarks/item_text.py

On Online Retail, a random seventh of the products lose all their events before the last date of `in_time.py`.
LowRank ranks those for each customer who went on to buy one. There are five such draws.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from blind_cuts import LOGS, Cut, K
from result_tables import rewrite_pages
from saved_runs import save, summary_file

import hgrec_jax as hg
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.datasets.downloads import data_folder
from hgrec_jax.ranking.scorers import ModelScorer
from hgrec_jax.serving.recommender import Recommender

DRAWS, HIDDEN_SHARE = 5, 1 / 7


def scores(cut: Cut, logs: dict[str, Interactions], seed: int) -> dict[str, float]:
    rng, ids = np.random.default_rng(seed), next(iter(logs.values())).item_ids
    hidden = ids[rng.random(len(ids)) < HIDDEN_SHARE]
    task = replace(cut, future=cut.future[cut.future["item"].isin(set(hidden))])
    at_random = [(user, item) for user in task.users for item in rng.permutation(hidden)[:K]]
    found = {"Chance": task.ndcg(pd.DataFrame(at_random, columns=["user", "item"]))}
    for name, log in logs.items():
        train = log.take(~np.isin(ids, hidden)[log.items])
        scorer = ModelScorer.untrained(hg.models.LowRank(decay=1.0, history=1000), train)
        lists = Recommender.of(scorer, train, train, False).recommend(task.users, k=K, allow=hidden)
        found[name] = task.ndcg(lists.rename(columns={"query": "user"}))
    return found


def main() -> None:
    source, folder = LOGS["online_retail"], data_folder("online_retail")
    cut = Cut.of(source, folder, source.dates[-1])
    invoices = pd.read_parquet(folder / source.file).dropna(subset=["CustomerID", "Description"])
    products = invoices.drop_duplicates("StockCode")[["StockCode", "Description"]]
    log = hg.read_interactions(cut.past)
    logs = {
        "Words": hg.with_items(log, products),
        "Words and all-MiniLM-L6-v2": hg.with_items(log, products, embed="Description"),
    }
    draws = pd.DataFrame([scores(cut, logs, seed) for seed in range(DRAWS)])
    save(summary_file("new_items/text"), {"ndcg": draws.to_dict("list")})
    rewrite_pages()


if __name__ == "__main__":
    main()
