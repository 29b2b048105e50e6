"""A verdict on each paper's headline part, for the table in docs/results.md.

    python benchmarks/parts.py                  # every trial that has no summary yet
    python benchmarks/parts.py SHT HGCL.tuned   # only those whose names start so

A model is trained with and without the part, seed by seed, with its epoch chosen on validation. Where a
trial asks for it, three weights of the part's loss terms are first tried on validation, with seed 0.
"""

import sys

import numpy as np
from part_trials import TRIALS, Trial
from result_tables import rewrite_pages
from saved_runs import save, summary_file

import hgrec_jax as hg
from hgrec_jax.evaluation.significance import half_interval_over_users
from hgrec_jax.training.experiment import with_values


def with_best_weights(config: dict, trial: Trial) -> dict:
    choices = [{name: factor * weight for name, weight in trial.weights.items()} for factor in (1, 10, 100)]
    return hg.search(config, {"loss_weights": choices}).config


def run(trial: Trial, preset: str) -> dict:
    config = trial.config(preset) | {"metrics": [trial.metric], "select": trial.metric}
    if trial.weights and preset in trial.searched:
        config = with_best_weights(config, trial)
    without = with_values(config, trial.without or {"loss_weights": dict.fromkeys(trial.weights, 0.0)})

    seeds = range(trial.seeds[preset])
    first = config | {"gradient_shares": bool(trial.weights)}
    having = [hg.train_and_eval((config if n else first) | {"seed": n}) for n in seeds]
    lacking = [hg.train_and_eval(without | {"seed": n}) for n in seeds]
    scores = np.array(
        [[result.queries[trial.metric] for result in runs] for runs in (having, lacking)], float
    )
    users = having[0].queries["user"].to_numpy()
    return {
        "with": scores[0].mean(axis=1).tolist(),
        "without": scores[1].mean(axis=1).tolist(),
        "interval": half_interval_over_users(scores[0] - scores[1], users),
        "popularity": having[0].baselines["popularity"][trial.metric],
        "shares": {name: having[0].history[f"share/{name}"].median() for name in trial.weights},
        "epochs": [result.best_epoch for result in having + lacking],
        "origin": having[0].origin,
    }


if __name__ == "__main__":
    for model, trial in TRIALS.items():
        for preset in ("paper", "tuned"):
            name = f"{model}.{preset}"
            file = summary_file(f"parts/{name}", "all")
            if not file.exists() and name.startswith(tuple(sys.argv[1:]) or ""):
                save(file, run(trial, preset))
                rewrite_pages()
