"""Each paper's headline part, at its best weight on validation and where its paper says that it helps.

    python benchmarks/parts.py            # every trial that has no summary yet
    python benchmarks/parts.py SHT HGCL   # only those whose names start so

`hg.search` tries each weight with seed 0. The best is then tested beside the model without the part, seed by
seed. Nothing is refitted.
"""

import json
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import optax
from measuring import hardware
from pages import ROOT, rewrite
from result_tables import PAGE, markdown, summary_file

import hgrec_jax as hg
from hgrec_jax.training.experiment import read_config, with_values

SEEDS = range(3)


def as_in(experiment: str, **changes: object) -> dict:
    config = read_config(ROOT / f"experiments/{experiment}.py")
    return config | {"data": config["data"](), "refit": False, "select": "ndcg@10"} | changes


def new_york(model: object, split: str = "leave_last_out", noise: float = 0, **options: object) -> dict:
    data = hg.split(hg.k_core(hg.first_visits(hg.datasets.load("gowalla_nyc")), 5), split, **options)
    config = {"data": data, "model": model}
    return list(hg.studies.with_noise(config, [noise]).values())[-1] if noise else config


def with_slow_heads(learning_rate: float, steps_per_epoch: int, epochs: int) -> optax.GradientTransformation:
    """At the embeddings' rate, SHT's solidity saturates at one value for all edges, and the term is dead."""

    def is_head(variables: dict) -> dict:
        return {"params": {name: name.startswith(("solidity", "meta")) for name in variables["params"]}}

    adam = hg.optimizers.adam_cosine(learning_rate, steps_per_epoch, epochs)
    return optax.chain(adam, optax.masked(optax.scale(0.03), is_head))


class Trial(NamedTuple):
    """`weights` has a value for each of the part's terms. Each of `factors` multiplies them all."""

    where: str
    config: Callable[[], dict]
    weights: dict[str, float] = {}
    factors: tuple[float, ...] = ()
    without: dict[str, object] = {}


TRIALS = {
    "SelfGNN's denoising": Trial(
        "New York, 25% noise",
        lambda: new_york(hg.models.SelfGNNPlus.tuned(), noise=0.25),
        {"denoise": 1},
        (0.002, 0.02, 0.2),
    ),
    "SHT's solidity": Trial(
        "New York, random split, 25% noise",
        lambda: new_york(hg.models.SHTPlus.tuned(), "random", noise=0.25) | {"optimizer": with_slow_heads},
        {"solidity": 1},
        (1e-4, 1e-3, 1e-2),
    ),
    "DHCN's contrast": Trial("Tmall", lambda: as_in("dhcn_tmall_plus"), {"contrast": 1}, (0.03, 0.3, 3)),
    "HyperRec's dynamic embeddings": Trial(
        "New York, time split, 12 periods",
        lambda: new_york(hg.models.HyperRecPlus.tuned(periods=12), "time", each_event=True),
        without={"model.dynamic": "off"},
    ),
    "HGCL's three self-supervised terms": Trial(
        "Ciao, full ranking",
        lambda: as_in("hgcl_ciao_plus", eval_negatives=None, epochs=2, steps_per_epoch=210),
        {"user_contrast": 0.012, "item_contrast": 0.015, "summary": 0.15},
        (1, 5, 25),
    ),
}


def tested(config: dict, seed: int) -> dict:
    result = hg.train_and_eval(config | {"seed": seed, "metrics": ["ndcg@10"]})
    queries, shares = result.queries, result.history.filter(like="share/").median()
    is_sparse = queries["history"] <= np.quantile(queries["history"], 0.25)
    return {
        "all": result.metrics["ndcg@10"],
        "sparse": queries["ndcg@10"][is_sparse].mean(),
        "validation": result.validation["ndcg@10"],
        "shares": {name.removeprefix("share/"): share for name, share in shares.items()},
    }


def run(trial: Trial) -> dict:
    def weighted(factor: float) -> dict:
        return {name: float(f"{factor * weight:.3g}") for name, weight in trial.weights.items()}

    config, summary = trial.config(), {"where": trial.where, "on": hardware()}
    without = with_values(config, trial.without or {"loss_weights": weighted(0)})
    if trial.factors:
        found = hg.search(config, {"loss_weights": list(map(weighted, trial.factors))})
        summary |= {"weights": found.values["loss_weights"], "tried": found.trials.to_dict("records")}
        config = found.config
    first = config | {"gradient_shares": bool(trial.factors)}
    summary["with"] = [tested(config if seed else first, seed) for seed in SEEDS]
    return summary | {"without": [tested(without, seed) for seed in SEEDS]}


if __name__ == "__main__":
    for name, trial in TRIALS.items():
        file = summary_file(f"parts/{name}", "all")
        if not file.exists() and name.startswith(tuple(sys.argv[1:]) or ""):
            summary = {"part": name} | run(trial)
            file.parent.mkdir(exist_ok=True)
            file.write_text(json.dumps(summary, indent=1) + "\n")
            rewrite(PAGE, markdown)
