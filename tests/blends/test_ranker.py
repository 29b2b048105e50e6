"""The ranker's signals against their formulas, and its gradient against JAX's."""

import jax
import numpy as np
import pandas as pd
import pytest
from fitted import small_log

import hgrec_jax as hg
from hgrec_jax.blends.ranker_fit import Lists, fitted, gradient_of, scores_of
from hgrec_jax.data.histories import Histories
from hgrec_jax.data.item_sets import Cells
from hgrec_jax.data.timestamps import DAY
from hgrec_jax.ranking.signals import Signals


def test_the_signals_of_an_item_and_a_history_are_worked_by_hand():
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta([0, 2, 2, 4, 8], "D")
    log = hg.read_interactions(pd.DataFrame({"user": list("uuuuv"), "item": list("aabaa"), "time": days}))
    signals = Signals.of(log, pace=2 * DAY, history=50, by_period=False)
    one, at = np.zeros(1, int), log.times.max(keepdims=True)
    query = Histories(users=one, starts=one, stops=one + 4, items=log.items, times=log.times, at=at)
    found = signals.at(Cells(np.arange(2), (1, 2)), query)[:, 0]

    of_item, of_pair = np.array([4, 3, 2, 0]), np.array([4, 3, 2])  # the ages of a's events, in paces
    # Usually 2.5 events come in a pace. At a half-life of one, that would leave 2.5 / log 2 of them.
    evened = (0.5**of_item).sum() * 2.5 / np.log(2) / (0.5 ** np.append(of_item, 3)).sum()
    assert found[[0, 5]] == pytest.approx(np.log1p([4, evened]), 1e-4)
    left = [(0.5 ** (of_pair / half_life)).sum() for half_life in (0.25, 1, 3)]
    left += [(0.5 ** (np.array([2, 1, 0]) / half_life)).sum() for half_life in (1, 5)]
    expected = [
        *np.log1p([400, 225]),
        np.log(6 / 4),
        *(1, np.log(4), 1, np.log(5)),
        *(np.log(16 / 2.02), np.log(201), *np.log1p(10 * np.array(left))),
        *np.log1p([(0.5 ** np.append(of_pair, 3)).sum(), 2, 400, 200]),
        (3 * np.log(5) + np.log(2)) / 4,
    ]
    assert found[7:] == pytest.approx(expected, 1e-4)


def test_a_query_inside_the_log_sees_no_event_from_its_time_on():
    log = small_log(events=2000)
    signals = Signals.of(log, pace=DAY, history=50, by_period=True)
    at, none = np.quantile(log.times, [0, 0.3, 0.9]).astype(int), np.zeros(3, int)
    queries = Histories(users=none, starts=none, stops=none, items=none[:0], times=none[:0], at=at)
    found = signals.at(Cells(np.arange(3 * log.n_items), (3, log.n_items)), queries)
    counted = np.expm1(found[0]).round().reshape(3, -1)
    before = np.array([np.bincount(log.items[log.times < time], minlength=log.n_items) for time in at])
    assert (counted <= before).all() and (before - counted).sum(1).max() <= len(log) / 30
    assert not found[:, : log.n_items].any()


def random_lists(rng, sizes):
    x = rng.normal(size=(sum(sizes), 4)).astype(np.float32)
    return Lists(np.cumsum([0, *sizes]), x, rng.normal(size=len(x)).astype(np.float32), np.zeros(len(x), "f"))


def test_the_gradient_is_that_of_a_softmax_over_each_query():
    rng = np.random.default_rng(0)
    lists = random_lists(rng, [3, 1, 5])
    lists.wanted[[0, 4, 6]] = 1, 0.7, 0.7
    shapes = {"linear": 4, "hidden": (4, 3), "bias": 3, "output": 3, "offset": ()}
    weights = {name: rng.normal(size=shape) for name, shape in shapes.items()}

    def loss(w):
        hidden = jax.nn.relu(lists.x @ w["hidden"] + w["bias"])
        scores = lists.x @ w["linear"] + hidden @ w["output"] + w["offset"] * lists.offsets
        parts = [slice(0, 3), slice(3, 4), slice(4, 9)]
        return -sum(lists.wanted[own] @ jax.nn.log_softmax(scores[own]) for own in parts) / 2.4

    for name, expected in jax.jit(jax.grad(loss))(weights).items():
        np.testing.assert_allclose(gradient_of(weights, lists)[name], expected, atol=1e-4)


def test_a_fit_finds_a_known_rule_and_leaves_unused_inputs_at_zero():
    rng = np.random.default_rng(0)
    lists = random_lists(rng, [10] * 4000)
    utility = (lists.x[:, 0] + lists.x[:, 3] + 0.5 * lists.offsets).reshape(-1, 10) + rng.gumbel(
        size=(4000, 10)
    )
    lists.wanted[10 * np.arange(4000) + utility.argmax(axis=1)] = 1
    used = np.array([True, True, True, False])
    given = {"candidates": np.ones(40_000, bool), "chances": np.ones(4000), "prior": np.zeros(4)}
    weights = fitted(lists, **given, used=used, most_steps=300, seed=0)
    assert weights["linear"][3] == 0 and not weights["hidden"][3].any()
    truth = lists.x[:, 0] + 0.5 * lists.offsets
    assert np.corrcoef(scores_of(weights, lists)[0], truth)[0, 1] > 0.99
