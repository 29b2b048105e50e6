"""For every model: the evaluator and the recommender agree, and a saved model needs nothing else."""

import logging
import re
import subprocess
import sys
from collections import defaultdict
from logging.handlers import BufferingHandler

import jax
import numpy as np
import pandas as pd
import pytest
from mesh_runs import FRAME, config, split_of
from small_models import EVERY_MODEL, SMALL

import hgrec_jax as hg
from hgrec_jax.ranking.known_events import KnownEvents
from hgrec_jax.serving.recommender import Recommender
from hgrec_jax.splits.methods import TEST
from hgrec_jax.training.config import resolve
from hgrec_jax.training.loop import _warm_started
from hgrec_jax.training.objective import Objective
from hgrec_jax.training.trainer import _first_params

pytestmark = pytest.mark.slow
COMPILED = defaultdict(list)  # for each model and epoch, how many messages about compiling there were by then
LISTS_OF_EACH = """\
import sys, jax, hgrec_jax as hg
for folder in sys.argv[1:]:
    model = hg.load(folder)
    model.recommend(model.users).to_parquet(folder + "/lists.parquet")
"""


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    FRAME.to_csv(file := folder / "events.csv", index=False)
    data = split_of(file)
    longer = {"data": data, "select": "hit@10", "epochs": 3, "steps_per_epoch": 15}
    results, messages = {}, BufferingHandler(capacity=10**6)
    logging.getLogger("jax").addHandler(messages)
    with jax.log_compiles():
        for name in EVERY_MODEL:
            note = {"on_epoch": lambda _, name=name: COMPILED[name].append(len(messages.buffer))}
            results[name] = hg.train_and_eval(config(name) | longer | note, folder / name)
    logging.getLogger("jax").removeHandler(messages)
    file.unlink()
    return folder, data, results


@pytest.mark.parametrize("name", EVERY_MODEL)
def test_the_test_metric_is_that_of_the_recommenders_lists(runs, name):
    _, data, results = runs
    targets, served = data.log.to_frame()[data.parts == TEST], results[name].recommender
    # The recommender as it would be had the test events not happened yet.
    memory = KnownEvents.of(data.log.select(data.parts != TEST), data.train)
    lists = Recommender(served._scorer, memory, served._exclude_seen).recommend(
        targets["user"], at=targets["time"]
    )
    ranks = lists.merge(targets, left_on=["query", "item"], right_on=["user", "item"])["rank"]
    expected = {"hit@10": len(ranks) / len(targets), "ndcg@10": (1 / np.log2(ranks + 1)).sum() / len(targets)}
    assert len(ranks) > 0 and results[name].metrics == pytest.approx(expected)


@pytest.mark.parametrize("name", [name for name in EVERY_MODEL if hasattr(SMALL[name], "dim")])
def test_a_second_epoch_compiles_nothing(runs, name):
    assert COMPILED[name][0] > 0 and COMPILED[name] == COMPILED[name][:1] * 3


def test_a_new_process_gives_the_same_lists_with_the_data_file_deleted(runs):
    folder, _, results = runs
    subprocess.run([sys.executable, "-c", LISTS_OF_EACH, *results], cwd=folder, check=True)
    for name, result in results.items():
        expected = result.recommender.recommend(result.recommender.users)
        assert pd.read_parquet(folder / name / "lists.parquet").to_dict("list") == expected.to_dict("list"), (
            name
        )


@pytest.mark.parametrize("name", [name for name in EVERY_MODEL if hasattr(SMALL[name], "dim")])
def test_a_warm_start_takes_a_log_whose_users_and_items_have_changed(runs, name):
    folder, _, results = runs
    today = FRAME.replace({"user": {20: 500}, "item": {20: 500}})
    settings = resolve({"data": split_of(today), "model": SMALL[name], "init_from": folder / name})
    train = settings.data.train
    random, _ = _first_params(SMALL[name], np.uint32(0), SMALL[name].graphs(train))
    params = _warm_started(Objective.of(settings, train), random)["params"]
    before, tables = (
        results[name].params["params"],
        [key for key in params if re.fullmatch(r"items(_\d+)?", key)],
    )
    assert tables
    for key in tables:
        old = pd.DataFrame(before[key], results[name].recommender.items).drop("20")
        assert pd.DataFrame(params[key], train.item_ids).drop("500").equals(old), key
