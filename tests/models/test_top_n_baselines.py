"""Matrix factorisation, LightGCN, XSimGCL, MHCN and EASE against dense float64 NumPy."""

from itertools import permutations

import jax
import numpy as np
import pandas as pd
import pytest
from dense import degrees, linear, sigmoid, softmax, symmetric, unit
from fitted import Fitted, interaction_matrix, small_log

import hgrec_jax as hg
from hgrec_jax.models.transforms.hidden_targets import without_targets

QUERIES = [(0, [3, 1]), (5, [2]), (-1, [5, 6, 7])]


@pytest.mark.parametrize(
    ("model", "layers"),
    [
        (hg.models.MatrixFactorization(dim=6), [0]),
        (hg.models.LightGCN(dim=6), [0, 1, 2, 3]),
        (hg.models.LightGCN(dim=6, layers=2, own_embedding=False), [1, 2]),
        (hg.models.XSimGCL(dim=6), [1, 2, 3]),
    ],
    ids=["MF", "LightGCN", "LightGCN from layer 1", "XSimGCL"],
)
def test_scores_and_loss_terms_match_the_equations(model, layers):
    run = Fitted(model, small_log(), losses={"rank": hg.losses.bpr})
    p, a, batch = run.numpy_params, interaction_matrix(run.train), run.batch
    adjacency = symmetric(np.block([[np.zeros((len(a),) * 2), a], [a.T, np.zeros((len(a.T),) * 2)]]))
    smoothing = np.mean([np.linalg.matrix_power(adjacency, n) for n in layers], axis=0)
    users, items = np.split(smoothing @ np.vstack([p["users"], p["items"]]), [len(a)])
    run.assert_scores(
        QUERIES, [items @ (users[user] if user >= 0 else items[h].mean(0)) for user, h in QUERIES]
    )

    norms = {name: (table**2).sum(1) for name, table in p.items()}
    l2 = (
        norms["users"][batch.owners]
        + norms["items"][batch.targets]
        + norms["items"][batch.negatives.items].mean(1)
    )
    margins = run.margins(lambda row: items @ users[row[0]])
    expected = {"rank": np.logaddexp(0, -margins).mean(), "l2": l2[batch.valid].mean()}
    if isinstance(model, hg.models.XSimGCL):
        firsts = np.split(adjacency @ np.vstack([p["users"], p["items"]]), [len(a)])
        sides = zip(("user", "item"), (batch.owners, batch.targets), (users, items), firsts, strict=True)
        for name, listed, output, first in sides:
            nodes = np.unique(listed[batch.valid])
            chances = softmax(unit(output[nodes]) @ unit(first[nodes]).T / 0.15)
            expected[f"{name}_contrast"] = -np.log(np.diag(chances)).mean()
    run.assert_terms(**expected)


@pytest.mark.slow
def test_xsimgcls_noise_has_its_length_and_keeps_each_sign():
    run = Fitted(hg.models.XSimGCL(dim=6, layers=1, noise=0.3), small_log())
    clean, noisy = (
        run.model.apply(run.params, run.graphs, method="encode", rngs=rngs).items
        for rngs in ({}, {"dropout": jax.random.key(0)})
    )
    np.testing.assert_allclose(np.linalg.norm(noisy - clean, axis=1), 0.3, 1e-4)
    assert ((noisy - clean) * clean > 0).all() and np.ptp(np.abs(noisy - clean), axis=0).all()


@pytest.mark.slow
def test_mhcn_matches_its_equations_with_triangles_counted_one_by_one(monkeypatch):
    monkeypatch.setattr("hgrec_jax.models.baselines.mhcn._USERS_AT_ONCE", 5)
    pairs = pd.DataFrame([(0, 1), (1, 0), (1, 2), (2, 0), (2, 3), (3, 1), (4, 5)])
    log = hg.with_relations(small_log(()), friends=pairs)
    run = Fitted(hg.models.MHCN(dim=6, shared_items=2), log, losses={"rank": hg.losses.bpr})
    p, r, number = run.numpy_params, interaction_matrix(run.train), list(run.train.user_ids).index
    friends = {frozenset(number(str(user)) for user in pair) for pair in pairs.values}
    a = {name: np.zeros((len(r), len(r))) for name in ("social", "joint", "purchase")}
    for u, v, w in permutations(range(len(r)), 3):
        a["social"][u, v] += all({*pair} in friends for pair in ((u, v), (v, w), (u, w)))
    for u, v in np.ndindex(len(r), len(r)):
        a["joint" if {u, v} in friends else "purchase"][u, v] = r[u] @ r[v]
    a["purchase"] *= a["purchase"] > 2
    a = {name: degrees(matrix, -1) @ matrix for name, matrix in a.items()}
    assert all(matrix.any() for matrix in a.values())

    def gated(name, x):
        return x * sigmoid(linear(p[name]["linear"], x))

    def attended(channels):
        return np.einsum("cu,cud->ud", softmax(channels @ p["attention"], axis=0), channels)

    channels = [np.array([gated(f"gates_{name}", p["users"]) for name in a])]
    users, items = [gated("gates_interactions", p["users"])], [p["items"]]
    for n in range(2):
        channels.append(np.array(list(a.values())) @ channels[n])
        users.append(degrees(r, -1) @ r @ items[n])
        items.append(degrees(r.T, -1) @ r.T @ (attended(channels[n]) + users[n] / 2))
    users, items = attended(np.mean(channels, axis=0)) + np.mean(users, axis=0), np.mean(items, axis=0)
    run.assert_scores(QUERIES[:2], [items @ users[user] for user, _ in QUERIES[:2]])

    margins = []
    for name, matrix in a.items():
        neighbors = matrix @ (own := gated(f"information_gates_{name}", users))
        # With no random key, the shuffle reverses rows and columns.
        margins += [
            (anchor * (neighbors - neighbors[::-1, ::-1])).sum(1) for anchor in (own, neighbors.mean(0))
        ]
    assert run.terms(run.params)["information"] == pytest.approx(
        np.logaddexp(0, -np.array(margins)).mean(), 1e-4
    )


@pytest.mark.slow
def test_a_step_hides_its_targets_but_never_most_of_the_graph():
    def left(batch_size):
        run = Fitted(hg.models.LightGCN(), small_log(), batch_size=batch_size)
        graph = without_targets(run.graphs, run.batch)["interactions"]
        return np.asarray(hg.graphs.propagate(graph, np.eye(14))), interaction_matrix(run.train), run.batch

    found, whole, batch = left(8)
    whole[batch.owners, batch.targets] = 0
    np.testing.assert_array_equal(found, whole)
    found, whole, _ = left(1000)
    assert 0.5 < found.sum() / whole.sum() < 0.8


def test_ease_is_a_ridge_regression_of_each_item_on_the_others():
    run = Fitted(hg.models.EASE(l2=2.0, decay=0.5), small_log())
    events, count = interaction_matrix(run.train), run.train.n_items
    weights = np.zeros((count, count))
    for item in range(count):
        others = events[:, np.arange(count) != item]
        solved = np.linalg.solve(others.T @ others + 2 * np.eye(count - 1), others.T @ events[:, item])
        weights[:, item] = np.insert(solved, item, 0)
    run.assert_scores(QUERIES, [0.5 ** np.arange(len(h))[::-1] @ weights[h] for _, h in QUERIES])


def test_ease_refuses_a_catalogue_that_would_not_fit():
    users = np.arange(300_000)
    log = hg.read_interactions(pd.DataFrame({"user": users // 10, "item": users // 2}))
    with pytest.raises(hg.HgrecError, match=r"needs about 132.3 GB for 105,000 items.*max_gigabytes"):
        hg.train_and_eval({"data": hg.split(log, "random"), "model": hg.models.EASE()})
