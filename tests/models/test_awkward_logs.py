"""Logs at the edge of what the sequence models expect work, or get a clear message."""

import numpy as np
import pandas as pd
import pytest
from fitted import small_frame
from small_models import SMALL

import hgrec_jax as hg

pytestmark = pytest.mark.slow
TRAINED = ["DHCNPlus", "HyperRecPlus", "SASRec", "GRU4Rec"]


def session_split(sessions):
    rows = [(f"{number:03}", item) for number, items in enumerate(sessions) for item in items]
    frame = pd.DataFrame(rows, columns=["session", "item"]).assign(time=1_700_000_000 + np.arange(len(rows)))
    return hg.split(hg.read_interactions(frame), "sessions")


def assert_works(data, model, **config):
    result = hg.train_and_eval({"data": data, "model": model, "epochs": 1} | config)
    assert np.isfinite([*result.metrics.values(), *result.history.to_numpy().ravel()]).all()
    lists = result.recommender.recommend(histories=[["1"], ["2"] * 10_000], k=3)
    assert len(lists) == 6 and np.isfinite(lists["score"]).all()
    return result


@pytest.mark.parametrize("name", [*TRAINED, "ItemKNN"])
def test_sessions_of_one_item_of_repeats_and_of_ten_thousand(name):
    rng = np.random.default_rng(0)
    few = [[1], [2, 2, 2], [3, 4, 3], [5]]
    # Own most-bought reads each prefix of a test session whole, so only one model meets a long one.
    tested = 10_000 if name == "ItemKNN" else 1_000
    data = session_split([*few, rng.integers(300, size=10_000), *few * 8, rng.integers(300, size=tested)])
    result = assert_works(data, SMALL[name], steps_per_epoch=2, negatives=4)
    assert result.protocol["queries"] >= tested


@pytest.mark.parametrize("name", TRAINED)
@pytest.mark.parametrize("held_out", [[], [[1, 2]] * 3], ids=["everywhere", "in training"])
def test_only_sessions_of_one_item_get_a_message(name, held_out):
    with pytest.raises(hg.HgrecError, match="no next item to learn"):
        assert_works(session_split([[n % 3] for n in range(30)] + held_out), SMALL[name])


@pytest.mark.parametrize(
    "model",
    [
        SMALL["SelfGNNPlus"].clone(intervals=3, equal="width"),
        SMALL["HyperRecPlus"].clone(periods=None, months=12),
    ],
    ids=["SelfGNNPlus", "HyperRecPlus"],
)
def test_empty_periods(model):
    frame = small_frame()
    frame.loc[::2, "time"] -= pd.Timedelta(days=3653)
    assert_works(hg.split(hg.read_interactions(frame)), model)


def test_a_log_with_one_period():
    data = hg.split(hg.read_interactions(small_frame().assign(time="2024-05-05")))
    for model in (SMALL["HyperRecPlus"], hg.models.HyperRec()):
        with pytest.raises(hg.HgrecError, match="all training events fall in one"):
            assert_works(data, model)
    assert_works(data, SMALL["HyperRecPlus"].clone(dynamic="off"))
    assert_works(data, SMALL["SelfGNNPlus"])
