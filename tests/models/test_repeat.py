"""Repeat against its formulas, and the scores for repeats and new items."""

import numpy as np
import pandas as pd
import pytest
from fitted import small_log

import hgrec_jax as hg
from hgrec_jax.models.baselines.repeat import _regression


@pytest.mark.slow
def test_scores_match_the_features_written_out():
    log, model = small_log(), hg.models.Repeat()
    graphs = model.graphs(log)
    history, ages = np.array([3, 5, 3, 7]), np.array([90.0, 40, 10, 2])
    weights, days = np.array([1.0, 2, 1, 0.5]), (log.times.max() - log.times) / 86400e6
    pace = np.median(abs(days - pd.Series(days).groupby(log.items).transform("mean")))
    half_lives = np.array([0.25, 1, 3]) * pace
    expected = np.bincount(log.items) / (2 * np.bincount(log.items).max()) - 1
    for item in set(history):
        own, recent = history == item, 0.5 ** (days / half_lives[0])
        events, buyers = (log.items == item).sum(), len(set(log.users[log.items == item]))
        counted = [
            weights[own].sum(),
            ages[own].min() / half_lives[0],
            np.average(ages[own], weights=weights[own]) / half_lives[0],
            *(10 * weights[own] @ 0.5 ** (ages[own] / half_life) for half_life in half_lives),
            *(4, 3, (0.5 ** (ages / half_lives[1])).sum(), buyers),
        ]
        trend = (recent[log.items == item].sum() + 0.3) / (recent.mean() * events + 0.3)
        features = np.append(np.log1p(counted), np.log([(2 + events) / (2 + buyers), trend]))
        x = np.append(1, ((features - graphs["mean"]) / graphs["scale"]).clip(-6, 6))
        expected[item] = 1 / (1 + np.exp(-x @ graphs["coefficients"] @ x))
    padded = {"history": np.append(-1, history), "ages": np.append(0, ages), "weights": np.append(0, weights)}
    scores = model.apply({}, graphs, hg.Queries(**{name: row[None] for name, row in padded.items()}))
    np.testing.assert_allclose(scores[0], expected, rtol=1e-3)


def test_the_regression_recovers_a_known_rule():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(20_000, 12)).astype(np.float32)
    labels = rng.logistic(size=20_000) < 1.5 * features[:, 2] - features[:, 0] * features[:, 1] - 1
    expected = np.zeros((13, 13))
    expected[0, 0], expected[0, 3], expected[1, 2] = -1, 1.5, -1
    np.testing.assert_allclose(_regression(features, labels, l2=1)["coefficients"], expected, atol=0.1)


@pytest.mark.slow
def test_it_learns_that_recent_habits_beat_old_counts():
    """Each user changes staple every 30 days. The first is bought daily, and the later ones less often."""
    days = np.array([*range(30), *range(30, 240, 3)])
    users, days = np.repeat(np.arange(40), len(days)), np.tile(days, 40)
    days = days + users % 30
    items = (users + (days - users % 30) // 30) % 25
    time = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")
    log = hg.read_interactions(pd.DataFrame({"user": users, "item": items, "time": time})[days < 220])
    data = hg.split(log, "time", validation=0.02, test=0.02)
    result = hg.train_and_eval({"data": data, "model": hg.models.Repeat(history=128), "metrics": ["hit@1"]})
    assert result.metrics["hit@1"] > 0.6 and result.baselines["own most-bought"]["hit@1"] == 0


def test_own_most_bought_and_the_scores_by_target_are_hand_worked():
    def log(text):
        return hg.read_interactions(
            pd.DataFrame([list(pair) for pair in text.split()], columns=["user", "item"])
        )

    data = hg.split(log("ap ap aq bs bs bs br"), "given", validation=log("br"), test=log("aq as bp"))
    config = {"data": data, "model": hg.models.Popularity(), "exclude_seen": False, "metrics": ["mrr@4"]}
    result = hg.train_and_eval(config)
    # a's list is p, q, s, r, with the repeat q and the new s. b's is s, r, p, q, with the new p.
    assert result.baselines["own most-bought"]["mrr@4"] == pytest.approx((1 / 2 + 1 / 3) / 2)
    own = {kind: part["baselines"]["own most-bought"]["mrr@4"] for kind, part in result.by_target.items()}
    assert own == pytest.approx({"repeats": 1 / 2, "new items": 1 / 3})
    without = hg.train_and_eval(config | {"exclude_seen": True})
    assert list(without.baselines) == ["popularity"] and not without.by_target
