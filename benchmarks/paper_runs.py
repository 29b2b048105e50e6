"""The runs that stand beside a published figure, or beside a run of the authors' code."""

from collections.abc import Callable
from typing import NamedTuple

import small_beauty
from pages import ROOT
from trivial_rules import LatestCounts

import hgrec_jax as hg
from hgrec_jax.splits.protocol import PROTOCOL_KEYS
from hgrec_jax.training.experiment import read_config


class Run(NamedTuple):
    config: Callable[[], dict]
    seeds: int = 1


def experiment(name: str, **changes: object) -> dict:
    return read_config(ROOT / f"experiments/{name}.py") | changes


def hgcl(name: str) -> dict:
    """On our draw of the authors' protocol. Their code stops by the hit rate."""
    config = experiment(f"hgcl_{name}", select="hit@10")
    return config | {"data": config["data"](hg.datasets.load(name))}


def with_model(config: dict, model: object) -> dict:
    """Another model under the same protocol."""
    return {key: value for key, value in config.items() if key in PROTOCOL_KEYS} | {"model": model}


def sht() -> dict:
    return {
        "data": small_beauty.for_sht,
        "model": hg.models.SHT.paper(),
        "metrics": ["recall@20", "ndcg@20"],
        "select": "recall@20",
    }


def selfgnn() -> dict:
    return {
        "data": small_beauty.for_selfgnn,
        "model": hg.models.SelfGNN.paper(),
        "eval_negatives": small_beauty.SELFGNN_NEGATIVES,
        "metrics": ["hit@10", "ndcg@10"],
    } | small_beauty.SELFGNN_EPOCHS


def hyperrec(**fields: object) -> dict:
    """With ten events of history and 40 epochs, so that the authors' code ends in minutes."""
    return {
        "data": small_beauty.for_hyperrec,
        "model": hg.models.HyperRec.paper(history=10, **fields),
        "eval_negatives": small_beauty.HYPERREC_NEGATIVES,
        "metrics": ["hit@10", "ndcg@10"],
        "epochs": 40,
        "patience": None,
    }


def hyperrec_as_released() -> dict:
    fields = {"blocks": 2, "dropout": 0.5, "graph_dropout": 0.6, "warm_epochs": 20}
    return hyperrec(**fields, mixing_dropout=0.5) | {
        "losses": {"rank": hg.losses.binary_cross_entropy},
        "loss_weights": {"l2": 0.0},
        "batch_size": 4096,
    }


RUNS = {
    "dhcn_tmall": Run(lambda: experiment("dhcn_tmall")),
    "dhcn_diginetica": Run(lambda: experiment("dhcn_diginetica")),
    "hgcl_ciao": Run(lambda: hgcl("ciao")),
    "hgcl_epinions": Run(lambda: hgcl("epinions")),
    "srgnn_yoochoose": Run(lambda: with_model(experiment("dhcn_yoochoose"), hg.models.SRGNN.paper())),
    "narm_yoochoose": Run(lambda: with_model(experiment("dhcn_yoochoose"), hg.models.NARM.paper())),
    "sht": Run(sht, seeds=3),
    "selfgnn": Run(selfgnn, seeds=2),
    "selfgnn_latest_counts": Run(lambda: with_model(selfgnn(), LatestCounts())),
    "hyperrec_latest_counts": Run(lambda: with_model(hyperrec(), LatestCounts())),
    "hyperrec": Run(hyperrec, seeds=3),
    "hyperrec_as_released": Run(hyperrec_as_released, seeds=3),
}
