import numpy as np
import pandas as pd
import pytest

from hgrec_jax.data.filters import first_visits, k_core
from hgrec_jax.data.ids import find_ids
from hgrec_jax.data.timestamps import DAY, SECOND
from hgrec_jax.datasets.demo import demo
from hgrec_jax.splits.methods import TEST, TRAIN, split


@pytest.fixture(scope="module", params=[0, 1])
def log(request):
    return demo(request.param)


def tastes(log, keep=slice(None)):
    """Unit vectors of how often each user takes each category."""
    category = pd.factorize(pd.Series(dict(log.relations["categories"]))[log.item_ids])[0]
    counts = np.zeros((log.n_users, category.max() + 1))
    np.add.at(counts, (log.users[keep], category[log.items[keep]]), 1)
    return counts / np.linalg.norm(counts, axis=1, keepdims=True).clip(min=1)


def test_the_seed_decides_the_log():
    assert demo().to_frame().equals(demo(0).to_frame())
    assert not demo().to_frame().equals(demo(1).to_frame())


def test_size_and_ids(log):
    assert set(log.user_ids) == {f"u{n}" for n in range(600)}
    assert set(log.item_ids) == {f"i{n}" for n in range(400)}
    assert 14_000 < len(log) < 16_000
    assert 500 < np.ptp(log.times) / DAY < 560


def test_it_survives_the_usual_filters(log):
    assert len(k_core(first_visits(log), 5)) > 0.95 * len(log)


def test_popularity_is_skewed_but_not_dominant(log):
    assert 0.17 < np.sort(np.bincount(log.items))[-40:].sum() / len(log) < 0.4


def test_a_session_is_one_users_burst(log):
    sessions = log.to_frame().assign(time=log.times).groupby(log.sessions)
    assert sessions["user"].nunique().max() == 1
    assert (sessions["time"].max() - sessions["time"].min()).max() < 3600 * SECOND


def test_friends_share_tastes(log):
    users, friends = find_ids(log.user_ids, log.relations["friends"]).T
    likeness = tastes(log) @ tastes(log).T
    assert likeness[users, friends].mean() > 2 * likeness.mean()


def test_tastes_drift(log):
    sixth = (log.times - log.times.min()) * 6 // (np.ptp(log.times) + 1)
    first, second, last = (tastes(log, sixth == number) for number in (0, 1, 5))
    assert (first * second).sum() > 2 * (first * last).sum()


def test_the_last_item_predicts_far_better_than_popularity(log):
    parts = split(log).parts
    steps = np.flatnonzero((parts[1:] == TRAIN) & (np.diff(log.users) == 0))
    follows = np.zeros((log.n_items, log.n_items))
    np.add.at(follows, (log.items[steps], log.items[steps + 1]), 1)
    tests = np.flatnonzero(parts == TEST)
    hits = (np.argsort(-follows)[log.items[tests - 1], :10] == log.items[tests, None]).any(axis=1)
    popular_hits = np.isin(log.items[tests], np.argsort(-np.bincount(log.items[parts == TRAIN]))[:10])
    assert hits.mean() > 5 * popular_hits.mean()
