"""GraphFilter, Transitions and the weighted item-kNN against dense float64 NumPy."""

import jax
import numpy as np
import pandas as pd
import pytest
from fitted import Fitted, interaction_matrix, shapes_in, small_log

import hgrec_jax as hg

QUERIES = [(0, [3, 1]), (5, [2]), (-1, [5, 6, 5, 7])]


def votes(history, decay):
    return decay ** np.arange(len(history))[::-1]


@pytest.mark.parametrize(
    "fields", [{"rank": 3}, {"rank": 0, "coefficients": (0.25, -0.5, 0.25), "decay": 0.5}]
)
def test_graph_filter_is_a_function_of_the_spectrum(fields):
    run = Fitted(model := hg.models.GraphFilter(**fields), small_log())
    events = interaction_matrix(run.train)
    degrees = events.sum(0)
    normalized = events / np.sqrt(np.outer(events.sum(1), degrees))
    values, vectors = np.linalg.eigh(normalized.T @ normalized)
    gains = np.polynomial.chebyshev.chebval(1 - 2 * values, model.coefficients)
    gains[len(gains) - model.rank :] += 0.2
    matrix = np.diag(degrees**0.4) @ vectors @ np.diag(gains) @ vectors.T @ np.diag(degrees**-0.4)
    rows = np.zeros((len(QUERIES), len(degrees)))
    for row, (_, history) in zip(rows, QUERIES, strict=True):
        np.maximum.at(row, history, votes(history, model.decay))
    run.assert_scores(QUERIES, rows @ matrix.T)


def test_graph_filter_finds_the_top_of_a_spectrum_that_is_larger_than_its_basis():
    rng, users = np.random.default_rng(0), np.repeat(np.arange(900), 8)
    items = 50 * (users % 6) + rng.integers(50, size=len(users))
    items[::20] = rng.integers(300, size=len(items[::20]))
    log = hg.read_interactions(pd.DataFrame({"user": users, "item": items}))
    events, basis = interaction_matrix(log), hg.models.GraphFilter(rank=6).graphs(log)["basis"]
    exact = np.linalg.svd(events / np.sqrt(np.outer(events.sum(1), events.sum(0))))[2][:6]
    np.testing.assert_allclose(basis @ basis.T, exact.T @ exact, atol=1e-4)


def test_transitions_count_what_follows_within_each_user():
    run = Fitted(hg.models.Transitions(), small_log())
    counts = np.zeros((run.train.n_items,) * 2)
    for user in range(run.train.n_users):
        items = run.train.items[run.train.users == user]
        for place, item in enumerate(items):
            for steps, later in enumerate(items[place + 1 : place + 6], 1):
                counts[item, later] += 1 / steps
    totals = np.bincount(run.train.items) + 5
    matrix = counts / np.outer(totals**0.7, totals**0.2)
    run.assert_scores(QUERIES, [votes(history, 0.5) @ matrix[history] for _, history in QUERIES])


def test_transitions_keep_the_largest_even_above_one():
    frame = pd.DataFrame({"user": np.arange(20) // 2, "item": list("ab" * 5 + "ac" * 3 + "da" * 2)})
    model = hg.models.Transitions(neighbors=1, from_power=0.0, to_power=0.0)
    graphs = model.graphs(hg.read_interactions(frame))
    assert graphs["starts"].tolist() == [0, 1, 1, 1, 2]  # no room is kept for neighbours that do not exist
    assert (graphs["neighbors"].tolist(), graphs["similarities"].tolist()) == ([1, 0], [5, 2])


def test_item_knn_discounts_active_users_and_popular_neighbours():
    run = Fitted(hg.models.ItemKNN(to_power=0.3, user_power=0.5, shrink=2.0), small_log())
    events = interaction_matrix(run.train)
    shared, counts = events.T @ np.diag(events.sum(1) ** -0.5) @ events, events.sum(0)
    matrix = shared / (np.outer(counts**0.7, counts**0.3) + 2)
    run.assert_scores(QUERIES, [votes(history, 0.8) @ matrix[history] for _, history in QUERIES])


@pytest.mark.parametrize("model", [hg.models.GraphFilter(rank=8), hg.models.Transitions(neighbors=8)])
def test_no_array_is_items_by_items(model):
    log = small_log(users=60, items=300, events=3000)
    graphs, queries = model.graphs(log), hg.Queries(history=np.array([[1, 2]]))
    shapes = shapes_in(model.apply, {}, graphs, queries) | set(map(np.shape, jax.tree.leaves(graphs)))
    assert max(map(np.prod, shapes)) < log.n_items**2 / 10


@pytest.mark.parametrize("coefficients", [(1.0,), [0.5, -0.5], (0.5, float("nan"))])
def test_coefficients_are_checked(coefficients):
    with pytest.raises(hg.HgrecError, match="coefficients must be a tuple of 2 to 64 numbers"):
        hg.models.GraphFilter(coefficients=coefficients)


def test_graph_filter_has_no_evidence_beyond_a_historys_component():
    users = np.repeat(np.arange(60), 4)
    items = 10 * (users % 3) + np.random.default_rng(0).integers(10, size=len(users))
    log = hg.read_interactions(pd.DataFrame({"user": users, "item": 10 + items}))
    log, model = (
        hg.with_items(log, pd.DataFrame({"item": [10, 99], "name": ["old", "new"]})),
        hg.models.GraphFilter(rank=3),
    )
    queries = hg.Queries(history=np.array([[-1, 0], [30, 0], [-1, 30]]))
    scores = np.asarray(jax.jit(model.apply)({}, model.graphs(log), queries))
    assert scores[0, :10].all() and not scores[0, 10:].any()
    assert (scores[1] == scores[0]).all() and not scores[2].any()
