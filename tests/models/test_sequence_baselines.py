"""Item-kNN and the baselines that read a history, against dense float64 NumPy."""

import numpy as np
import pandas as pd
import pytest
import scipy.special
from dense import degrees, layer_norm, linear, sigmoid, transformer_block
from fitted import Fitted, neighbor_matrix, small_log

import hgrec_jax as hg
from hgrec_jax.models.baselines import neighbors

HISTORIES = [[3, 1, 4], [1, 2, 3, 4, 5, 6, 7], [5, 5], [2]]


@pytest.mark.parametrize("shrink", [0.0, 3.0])
def test_item_knn_sums_cosines_with_recency_weights(shrink, monkeypatch):
    monkeypatch.setattr(neighbors, "_ENTRIES_AT_ONCE", 50)
    run = Fitted(hg.models.ItemKNN(decay=0.5, shrink=shrink, history=5), small_log())
    holders = np.zeros((run.train.n_items, run.train.n_users))
    holders[run.train.items, run.train.users] = 1
    norms = np.linalg.norm(holders, axis=1)
    cosines = holders @ holders.T / (np.outer(norms, norms) + shrink)
    expected = [sum(0.5**age * cosines[item] for age, item in enumerate(h[::-1][:5])) for h in HISTORIES]
    run.assert_scores([(-1, history) for history in HISTORIES], expected)

    nearest = neighbor_matrix(hg.models.ItemKNN(neighbors=4, shrink=shrink).graphs(run.train))
    assert ((nearest > 0).sum(axis=1) == 4).all()
    np.testing.assert_allclose(np.sort(nearest)[:, -4:], np.sort(cosines)[:, -4:], 1e-6)
    np.testing.assert_allclose(nearest[nearest > 0], cosines[nearest > 0], 1e-6)


def test_only_the_neighbours_side_of_item_knn_fades():
    log = small_log()
    days = (log.times.max() - log.times) / 86400e6
    left = 0.5 ** (days / np.median(abs(days - pd.Series(days).groupby(log.items).transform("mean"))))
    holders, faded = np.zeros((2, log.n_items, log.n_users))
    holders[log.items, log.users] = 1
    np.maximum.at(faded, (log.items, log.users), left * (left > 1 / 64))
    expected = holders @ faded.T / np.outer(holders.sum(1) ** 0.2, (faded.sum(1) + 1) ** 0.8)
    found = neighbor_matrix(hg.models.ItemKNN(half_life=1.0, to_power=0.8).graphs(log))
    np.testing.assert_allclose(found, expected, 1e-4)


@pytest.mark.parametrize(
    ("length", "n_items", "expected"),
    [
        (10, 10, {"history": 20, "dropout": 0.4, "dim": 64, "gated": False}),
        (50, 500, {"history": 64, "dropout": 0.4, "dim": 64, "gated": True}),
        (300, 50, {"history": 128, "dropout": 0.1, "dim": 96, "gated": True}),
    ],
)
def test_autos_sasrec_is_sized_by_the_log(length, n_items, expected):
    users, steps = np.divmod(np.arange(100 * length), length)
    frame = pd.DataFrame({"user": users, "item": (users * length + steps) % n_items, "step": steps})
    model = hg.models.SASRec.candidates(hg.read_interactions(frame, order="step"), True)["sasrec"].model
    assert {name: getattr(model, name) for name in expected} == expected


def sasrec(p, items):
    states = items + p["positions"][: len(items)]
    for block in range(2):
        states = transformer_block(p[f"transformer_{block}"], states, heads=2)
    return layer_norm(p["norm"], states[-1])


def gated(p, items):
    states = items + p["positions"][: len(items)]
    steps = np.arange(len(items))
    for block in (p["transformer_0"], p["transformer_1"]):
        projected = linear(block["input"], layer_norm(block["norm"], states))
        u, v, q, k = np.split(projected * sigmoid(projected), 4, axis=1)
        logits = q @ k.T + block["distances"][steps[:, None] - steps]
        attended = np.tril(logits * sigmoid(logits)) / 5 @ v
        states = states + linear(block["output"], u * layer_norm(block["attended_norm"], attended))
    return layer_norm(p["norm"], states[-1])


def gru4rec(p, items):
    state = np.zeros(len(p["from_state"]))
    for item in items:
        now, past = np.split(linear(p["from_item"], item), 3), np.split(state @ p["from_state"], 3)
        reset, keep = sigmoid(now[0] + past[0]), sigmoid(now[1] + past[1])
        state = keep * state + (1 - keep) * np.tanh(now[2] + reset * past[2])
    return state


@pytest.mark.parametrize(
    ("model", "reference"),
    [
        (hg.models.SASRec(dim=6, heads=2, history=5), sasrec),
        (hg.models.GRU4Rec(dim=6, history=5), gru4rec),
        (hg.models.SASRec(dim=6, history=5, gated=True), gated),
    ],
    ids=["SASRec", "GRU4Rec", "gated"],
)
@pytest.mark.slow
def test_one_pass_scores_each_prefix_as_if_it_stood_alone(model, reference):
    run = Fitted(model, small_log(), losses={"rank": hg.losses.bpr})
    table = run.numpy_params["items"]

    def scores(history):
        return table @ reference(run.numpy_params, table[history] * 6**0.5)

    run.assert_scores([(-1, history) for history in HISTORIES], [scores(h[-5:]) for h in HISTORIES])

    run.assert_terms(rank=np.logaddexp(0, -run.margins(lambda row: scores(row[1]))).mean())


def read_out(p, states):
    weights = linear(
        p["attention_vector"], sigmoid(linear(p["from_anchor"], states[-1]) + linear(p["from_item"], states))
    )
    return np.concatenate([states[-1], weights[:, 0] @ states])


def narm(p, history):
    states = np.array([gru4rec(p["gru"], p["items"][history[: n + 1]]) for n in range(len(history))])
    return p["items"] @ linear(p["bilinear"], read_out(p["attention"], states))


def srgnn(p, history):
    nodes, places = np.unique(history, return_inverse=True)
    edges = np.zeros((len(nodes), len(nodes)))
    edges[places[:-1], places[1:]] = 1
    x, cell = p["items"][nodes], p["cell"]
    incoming = degrees(edges.T, -1) @ edges.T @ linear(p["incoming"], x)
    a = np.hstack([incoming, degrees(edges, -1) @ edges @ linear(p["outgoing"], x)])
    reset, keep = (sigmoid(linear(cell[f"i{gate}"], a) + linear(cell[f"h{gate}"], x)) for gate in "rz")
    x = keep * x + (1 - keep) * np.tanh(linear(cell["in"], a) + reset * linear(cell["hn"], x))
    return p["items"] @ linear(p["output"], read_out(p["attention"], x[places]))


@pytest.mark.parametrize(
    ("model", "reference"),
    [(hg.models.NARM(dim=6, hidden=4, history=6), narm), (hg.models.SRGNN(dim=6, history=6), srgnn)],
    ids=["NARM", "SRGNN"],
)
def test_a_session_baseline_matches_its_equations(model, reference):
    run = Fitted(model, small_log(), losses={"rank": hg.losses.bpr})
    histories = [*HISTORIES, [1, 2, 1, 2, 3, 1]]
    run.assert_scores([(-1, h) for h in histories], [reference(run.numpy_params, h[-6:]) for h in histories])
    margins = run.margins(lambda row: reference(run.numpy_params, row[1]))
    run.assert_terms(rank=np.logaddexp(0, -margins).mean())


def gelu(x):
    return x * scipy.special.ndtr(x)


def bert4rec(p, sequence):
    """The scores at each position, where None is hidden."""
    states = np.array([p["mask_token"] if item is None else p["items"][item, :-1] for item in sequence])
    states = (states + p["positions"][: len(sequence)]) * 6**0.5
    for block in range(2):
        states = transformer_block(p[f"transformer_{block}"], states, 2, causal=False, activation=gelu)
    return gelu(linear(p["output"], layer_norm(p["norm"], states))) @ p["items"][:, :-1].T + p["items"][:, -1]


def test_bert4rec_fills_in_hidden_items_from_the_others_of_their_user():
    run = Fitted(hg.models.BERT4Rec(dim=6, history=5), small_log(), negatives="all", exclude_seen=False)
    p, batch = run.numpy_params, run.batch
    run.assert_scores([(-1, h) for h in HISTORIES], [bert4rec(p, [*h[-5:], None])[-1] for h in HISTORIES])

    lines, segments = batch.queries.history, batch.extras["segments"]
    places = batch.extras["places"][batch.valid]
    assert lines.ravel()[places].tolist() == batch.targets[batch.valid].tolist()
    assert 0.3 < len(places) / (lines >= 0).sum() < 0.75
    shown = lines.astype(object)
    shown.ravel()[places] = None
    losses = []
    for line, column in zip(*np.divmod(places, lines.shape[1]), strict=True):
        own = segments[line] == segments[line, column]
        scores = bert4rec(p, shown[line, own])[own[:column].sum()]
        losses.append(-scipy.special.log_softmax(scores)[lines[line, column]])
    run.assert_terms(rank=np.mean(losses))


def test_item_knn_counts_only_a_users_latest_items():
    def similarities(items, **fields):
        log = hg.read_interactions(
            pd.DataFrame({"user": ["all"] * len(items) + list("pqrst"), "item": list(items + "abcde")})
        )
        return neighbor_matrix(hg.models.ItemKNN(**fields).graphs(log))

    bounded = similarities("abcdeae", items_per_user=3)
    np.testing.assert_array_equal(bounded, similarities("dae", items_per_user=None))
    assert bounded[0, 4] == pytest.approx(0.5) and bounded[0, 1] == 0 < similarities("abcdeae")[0, 1]
