"""How well items with no events are ranked from their features, and what that costs the other items.

    python benchmarks/new_items.py movielens ml-latest-small/   # ratings.csv and movies.csv
    python benchmarks/new_items.py grocery FOLDER SASRec        # transactions.parquet and products.parquet

A random tenth of the items lose all their events. Each model is trained on the rest, with and without the
item table. The figures go to benchmarks/results/new_items/, and to their table in docs/results.md.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse
from result_tables import rewrite_pages
from saved_runs import save, summary_file
from speed_tables import TRAINED

import hgrec_jax as hg
from hgrec_jax.data.ids import find_ids
from hgrec_jax.evaluation.metrics import accuracy
from hgrec_jax.jobs.defaults import named_model
from hgrec_jax.splits.methods import TEST

METRIC, K = "ndcg@20", 20


class Task:
    """A log without the events of the `hidden` items. Those in its test part are the `targets`."""

    def __init__(self, name: str, folder: Path, hiding_seed: int) -> None:
        log = hg.datasets.load(name, folder)
        is_hidden = np.random.default_rng(hiding_seed).permutation(log.n_items) < log.n_items // 10
        if name == "movielens":
            self.table = pd.read_csv(folder / "movies.csv", dtype=str)
            categories = self.table.assign(genres=self.table["genres"].str.split("|")).explode("genres")
            log = hg.with_relations(log, categories=categories[["movieId", "genres"]])
            places = (np.arange(len(log)) - log.offsets[log.users]) / np.diff(log.offsets)[log.users]
            parts = np.digitize(places, [0.7, 0.8])  # of each user's ratings, in time order
        else:
            self.table = pd.read_parquet(folder / "products.parquet").fillna("").astype(str)
            log = hg.with_relations(log, categories=self.table[["product_id", "product_category"]])
            whole = hg.split(log, "time", validation="2017-11-06", test="2017-12-04")
            log, parts = whole.log, whole.parts
        shown = ~is_hidden[log.items]
        data = hg.Split(log=log.select(shown), parts=parts[shown], rule="the latest events test")
        events = log.take(~shown & (parts == TEST)).to_frame()
        self.config = {
            "data": data,
            "exclude_seen": name == "movielens",
            "metrics": [METRIC],
            "select": METRIC,
        }
        self.hidden = np.intersect1d(log.item_ids[is_hidden], self.table.iloc[:, 0].to_numpy(object))
        events = events[events["user"].isin(data.train.user_ids) & events["item"].isin(self.hidden)]
        self.targets = events.groupby("user")["item"].agg(set)

    def score(self, lists: np.ndarray) -> float:
        """Of `[users, K]` raw ids, in the order of `targets`."""
        hits = np.array([[item in own for item in row] for row, own in zip(lists, self.targets, strict=True)])
        return float(accuracy(METRIC, hits, self.targets.map(len).to_numpy()).mean())

    def chance(self) -> float:
        counts = self.targets.map(len).to_numpy()
        chances = np.tile(counts[:, None] / len(self.hidden), K)
        return float(accuracy(METRIC, chances, counts).mean())

    def feature_similarity(self) -> float:
        """The cosine of an item's words with those of the user's items: plain or TF-IDF, the better one."""
        table, train = self.table.set_index(self.table.columns[0]).sort_index(), self.config["data"].train
        words = pd.concat(
            name + "=" + table[name].str.lower().str.findall(r"\w+").reset_index(drop=True).explode().dropna()
            for name in table
        )
        counts = scipy.sparse.csr_array((np.ones(len(words)), (words.index, pd.factorize(words)[0]))).sign()
        ids, scores = table.index.to_numpy(object), []
        rows = find_ids(ids, train.item_ids)
        own = train.matrix()[find_ids(train.user_ids, self.targets.index.to_numpy(object))] * (rows >= 0)
        for vectors in (counts, (counts * np.log(len(ids) / counts.sum(axis=0))).tocsr()):
            vectors = (vectors / np.sqrt(vectors.power(2).sum(axis=1))[:, None]).tocsr()
            cosines = (own @ vectors[rows] @ vectors[find_ids(ids, self.hidden)].T).toarray()
            scores.append(self.score(self.hidden[np.argsort(-cosines, axis=1)[:, :K]]))
        return max(scores)

    def with_table(self, model: str, **changes) -> dict[str, float]:
        data = hg.with_items(self.config["data"], self.table)
        result = hg.train_and_eval(self.config | {"data": data, "model": named_model(model)} | changes)
        lists = result.recommender.recommend(self.targets.index, k=K, allow=self.hidden, exclude_seen=False)
        return {"new": self.score(lists["item"].to_numpy().reshape(-1, K)), "others": result.metrics[METRIC]}

    def without_table(self, model: str) -> float:
        return hg.train_and_eval(self.config | {"model": named_model(model)}).metrics[METRIC]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name", choices=["movielens", "grocery"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", default=TRAINED)
    args = parser.parse_args()
    task = Task(args.name, args.folder, hiding_seed=0)
    rules = {"chance": task.chance(), "similarity": task.feature_similarity()}
    for model in args.models:
        scores = rules | task.with_table(model) | {"others_without_table": task.without_table(model)}
        save(summary_file(f"new_items/{args.name} {model}"), scores)
        rewrite_pages()


if __name__ == "__main__":
    main()
