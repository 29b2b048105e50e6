import math
import sys
from itertools import pairwise

import numpy as np
import pytest

import hgrec_jax as hg
from hgrec_jax.evaluation import evaluator
from hgrec_jax.splits.methods import VALIDATION
from hgrec_jax.training.config import resolve


def not_finite(scores, labels, where):
    return scores.sum() * np.nan


@pytest.mark.slow
def test_a_search_finds_the_best_on_validation_alone_and_prunes(ring_config, monkeypatch):
    parts, holdout = set(), evaluator.holdout
    monkeypatch.setattr(evaluator, "holdout", lambda *given: parts.add(given[1]) or holdout(*given))
    space = {"learning_rate": [1e-6, 0.05], "losses.rank": [hg.losses.softmax] * 5 + [not_finite]}
    epochs = []
    found = hg.search(ring_config | {"on_epoch": lambda row: epochs.append(row["epoch"])}, space, 12)
    lengths = [epoch for epoch, following in pairwise([*epochs, 1]) if following == 1]
    assert min(lengths) == math.ceil(resolve(ring_config).epochs / 2)
    assert parts == {VALIDATION} and set(found.trials["state"]) == {"complete", "pruned", "fail"}
    assert found.values == {"learning_rate": 0.05, "losses.rank": hg.losses.softmax}
    assert hg.train_and_eval(found.config).validation["ndcg@10"] == found.score


def test_a_grid_is_tried_once_and_whole(ring_config):
    space = {"model.neighbors": (1, 3), "model.decay": [0.5, 1.0]}
    trials = hg.search(ring_config | {"model": hg.models.ItemKNN()}, space, 8).trials
    cells = sorted(zip(trials["model.neighbors"], trials["model.decay"], strict=True))
    assert cells == [(neighbors, decay) for neighbors in (1, 2, 3) for decay in (0.5, 1.0)]


@pytest.mark.slow
def test_an_interrupted_search_goes_on_and_a_changed_one_is_refused(ring_config, tmp_path):
    epochs, space = [], {"seed": (0, 1000)}

    def interrupt(row):
        epochs.append(row["epoch"])
        if len(epochs) == 2:
            raise KeyboardInterrupt

    config = ring_config | {"epochs": 1, "on_epoch": interrupt}
    with pytest.raises(KeyboardInterrupt):
        hg.search(config, space, 3, workdir=tmp_path)
    resumed = hg.search(config, space, 3, workdir=tmp_path)
    assert len(epochs) == 4 and resumed.trials.equals(hg.search(config, space, 3).trials)
    assert resumed.trials["seed"].is_unique
    with pytest.raises(hg.HgrecError, match="another config or space"):
        hg.search(config | {"learning_rate": 0.1}, space, 3, workdir=tmp_path)


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"learning_rat": [0.1]}, "did you mean 'learning_rate'"),
        ({"learning_rate": (0, 1, "log")}, "with low above 0"),
        ({"model.dim": (0, 8)}, "must be a whole number from 1"),
        ({"eval_negatives": [5, 9]}, "part of the protocol"),
        ({}, "space must be a dict"),
    ],
)
def test_a_bad_space_is_named(ring_config, space, message):
    with pytest.raises(hg.HgrecError, match=message):
        hg.search(ring_config, space)


def test_a_missing_extra_is_named(ring_config, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(hg.HgrecError, match=r"optuna is not installed.*\[search\]"):
        hg.search(ring_config, {"seed": [1]})


def test_a_search_from_another_release_goes_on_unless_its_config_changed(ring_config, tmp_path, monkeypatch):
    config, space = ring_config | {"model": hg.models.ItemKNN()}, {"model.decay": (0.1, 1.0)}
    first = hg.search(config, space, 2, workdir=tmp_path)
    for name in ("_program", "_source_digest"):
        monkeypatch.setattr(f"hgrec_jax.training.run_key.{name}", lambda *_: "another release's")
    with pytest.raises(hg.HgrecError, match="another config or space"):
        hg.search(config | {"exclude_seen": False}, space, 3, workdir=tmp_path)
    assert hg.search(config, space, 3, workdir=tmp_path).trials[:2].equals(first.trials)
