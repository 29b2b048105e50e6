"""The rows of the tables of scores in docs/results.md."""

from functools import partial
from typing import NamedTuple

import pandas as pd

import hgrec_jax as hg
from hgrec_jax.datasets.downloads import data_folder
from hgrec_jax.reading.pickles import load_pickle


class Row(NamedTuple):
    """An experiment, or one of `USUAL_FILES`, with `--set` changes.

    A `model` brings its tuned recipe to the same protocol.
    """

    experiment: str
    changes: str = ""
    model: str | None = None


class Table(NamedTuple):
    metrics: list[str]
    rows: dict[str, Row]
    published: dict[str, tuple[float, float]] = {}


def movielens_in_order() -> hg.Split:
    """From the copy that docs/results.md names. It fixes the order of ratings that share a time."""
    parts = load_pickle(data_folder("movielens_1m") / "dataset.pkl")
    events = pd.DataFrame(
        [
            (user, item)
            for user in parts["train"]
            for part in ("train", "val", "test")
            for item in parts[part][user]
        ],
        columns=["user", "item"],
    )
    return hg.split(hg.read_interactions(events.reset_index(), order="index"))


def _last_out(name: str) -> hg.Split:
    return hg.split(hg.datasets.load(name))


USUAL_FILES = {
    "s3rec_beauty": partial(_last_out, "s3rec_beauty"),
    "s3rec_toys": partial(_last_out, "s3rec_toys"),
    "movielens_1m": movielens_in_order,
}


def beside(experiment: str, *models: str, changes: str = "") -> dict[str, Row]:
    return {model: Row(experiment, changes, model) for model in models}


AT_10, SESSION, TOP_N = ["hit@10", "ndcg@10"], ["hit@20", "mrr@20"], ["recall@20", "ndcg@20"]
NYC = "selfgnn_gowalla_nyc_plus"
# On sessions, SASRec gets DHCNPlus's size, negatives, bonus for repeats and prior.
AS_DHCN = (
    "model.dim=96 model.cosine=14 negatives.shared=2048 negatives.popularity=0.5 "
    "model.repeats=true model.trend_prior=0.5"
)
NO_TIMES = "model.decay=1 model.history=200"
KNN_ON_GOWALLA = "model.shrink=0 model.to_power=0.3 model.user_power=0.5 model.neighbors=800"

TABLES = {
    "s3rec_beauty": Table(
        AT_10, beside("s3rec_beauty", "Auto", "SASRec", "ItemKNN"), {"BSARec": (0.1008, 0.0611)}
    ),
    "s3rec_toys": Table(
        AT_10,
        beside("s3rec_toys", "Auto", "SASRec", "ItemKNN"),
        {"SASRec with a softmax loss": (0.0970, 0.0580)},
    ),
    "movielens_1m": Table(
        AT_10,
        beside("movielens_1m", "Auto", "ItemKNN"),
        {"HSTU-large": (0.3294, 0.1893), "SASRec": (0.2853, 0.1603)},
    ),
    "nyc": Table(
        AT_10,
        beside(NYC, "Auto", "SelfGNNPlus", "HyperRecPlus", "SHTPlus")
        | {"HGCLPlus": Row("hgcl_gowalla_nyc_plus")}
        | beside(NYC, "SASRec", changes="model.popularity_prior=0.3")
        | beside(NYC, "LightGCN", "XSimGCL", "EASE", "ItemKNN"),
    ),
    "tmall": Table(
        SESSION,
        beside("dhcn_tmall_plus", "Auto")
        | {"DHCNPlus": Row("dhcn_tmall_plus")}
        | beside("dhcn_tmall_plus", "SASRec", changes=f"{AS_DHCN} epochs=3")
        | beside("dhcn_tmall_plus", "ItemKNN"),
        {"S²-DHCN": (0.3142, 0.1505), "GraphFine": (0.4848, 0.2145)},
    ),
    "diginetica": Table(
        SESSION,
        beside("dhcn_diginetica_plus", "Auto")
        | {"DHCNPlus": Row("dhcn_diginetica_plus")}
        | beside("dhcn_diginetica_plus", "ItemKNN", changes="model.shrink=5"),
        {"S²-DHCN": (0.5366, 0.1851), "SR-PredictAO": (0.5786, 0.2049)},
    ),
    "gowalla": Table(
        TOP_N,
        beside("graphfilter_gowalla", "Auto")
        | {"GraphFilter": Row("graphfilter_gowalla")}
        | beside("lightgcn_gowalla_tuned", "ItemKNN", changes=f"{NO_TIMES} {KNN_ON_GOWALLA}"),
        {"LightGCN": (0.1830, 0.1554), "ChebyCF": (0.1941, 0.1616)},
    ),
    "ciao": Table(
        AT_10,
        {
            "HGCLPlus": Row("hgcl_ciao_plus"),
            "Popularity × category": Row("hgcl_ciao_plus", model="CategoryCounts"),
        },
        {"HGCL": (0.7376, 0.5261)},
    ),
}
ROWS = {f"{name}/{label}": row for name, table in TABLES.items() for label, row in table.rows.items()}
