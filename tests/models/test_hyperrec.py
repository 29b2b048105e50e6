"""HyperRec against dense float64 NumPy, written from the equations in docs/hyperrec.md."""

import jax
import numpy as np
import pandas as pd
import pytest
from dense import attention, degrees, linear, relu, softmax, transformer_block, unit
from fitted import Fitted, padded, small_frame, small_log
from jax.experimental.sparse import BCOO
from small_models import paper_or_plus

import hgrec_jax as hg

SIZES = {"dim": 6, "history": 5, "months": 3}


def quarter_matrices(log):
    quarters = pd.to_datetime(log.times, unit="us").quarter - 1
    matrices = np.zeros((quarters.max() + 1, log.n_items, log.n_users))
    matrices[quarters, log.items, log.users] = 1
    return matrices


def mix(p, vectors):
    vectors = np.array([vector for vector in vectors if vector is not None])
    return softmax(linear(p["output"], np.tanh(linear(p["hidden"], vectors)))[:, 0]) @ vectors


def last_before(timeline, period, node):
    return next((vectors[node] for vectors in timeline[:period][::-1] if node in vectors), None)


class Reference:
    def __init__(self, model, p, matrices):
        self.model, self.p, self.dynamic, self.intents = model, p, [], []
        self.counts = matrices.sum(axis=2)
        for t, h in enumerate(matrices[: {"hypergraph": None, "free": -1, "off": 0}[model.dynamic]]):
            items, users = np.flatnonzero(h.any(1)), np.flatnonzero(h.any(0))
            d, x = degrees(h, -0.5), p["items"].copy()
            if model.dynamic == "free":
                x[items] = p[f"items_{t}"]
            else:
                for item in items if model.residual_gate else []:
                    x[item] = mix(p["gate"], [x[item], last_before(self.dynamic, t, item)])
                for layer in range(model.layers):
                    a = d @ h @ degrees(h.T, -1) @ h.T @ d
                    x = (
                        model.smoothing * a @ x
                        if model.smoothing
                        else relu(a @ linear(p[f"convolutions_{layer}"], x))
                    )
            self.dynamic.append({item: x[item] for item in items})
            if model.fuse_intent:
                intents = relu(degrees(h.T, -0.5) @ h.T @ d @ linear(p["intent"], x))
                self.intents.append({user: intents[user] for user in users})

    def scores(self, user, history, history_periods, period, in_training=False):
        model, p, events = self.model, self.p, []
        for item, t in list(zip(history, history_periods, strict=True))[-model.history :]:
            horizon = t + 1 if t < period else period
            dynamic = last_before(self.dynamic, horizon, item) if model.fuse_dynamic else None
            parts = [p["items"][item], dynamic, last_before(self.intents, horizon, user)]
            events.append(mix(p["fusion"], parts) if "fusion" in p else parts[0])
        events = np.array(events) * (6**0.5 if model.blocks else 1) + p["positions"][: len(events)][::-1]
        for block in range(model.blocks):
            events = transformer_block(p[f"transformer_{block}"], events, model.heads)
        vector = (events if model.blocks else attention(p["attention"], events, model.heads))[-1]
        items = p["items"].copy()
        for item in range(len(items) if model.score_dynamic else 0):
            dynamic = last_before(self.dynamic, period, item)
            items[item] += 0 if dynamic is None else dynamic
        if model.cosine:
            items, vector = (model.cosine**0.5 * unit(x) for x in (items, vector))
        if not model.trend:
            return items @ vector
        faded = np.array([[0], [0.5], [0.8], [1]]) ** np.arange(period)[::-1] @ self.counts[:period]
        weights = linear(p["trend_weights"], vector) + (0 if in_training else model.trend_lift / 4)
        return items @ vector + weights @ np.log1p(faded)


@pytest.mark.parametrize(
    ("fields", "negatives"),
    [
        ({}, 3),
        ({"blocks": 2, "heads": 2, "cosine": 4.0, "residual_gate": False, "layers": 1}, {"shared": 3}),
        ({"dynamic": "free", "fuse_dynamic": False}, 3),
        ({"fuse_intent": False, "score_dynamic": False, "layers": 1}, 3),
        (
            {"smoothing": 1.5, "trend": True, "cosine": 4.0, "trend_lift": 2},
            {"shared": 3},
        ),
        ({"dynamic": "off"}, {"shared": 3}),
    ],
    ids=str,
)
@pytest.mark.slow
def test_scores_and_loss_terms_match_the_equations(fields, negatives):
    model, as_plus = paper_or_plus("HyperRec", **SIZES | fields)
    config = {"losses": {"rank": hg.losses.bpr}, "negatives": negatives, "batch_size": 100}
    run = Fitted(model, small_log(), **config)
    reference = Reference(as_plus, run.numpy_params, quarter_matrices(run.train))
    assert run.batch.block > 1

    queries = [
        (0, [3, 1, 4], [0, 1, 2], 2),
        (2, [1, 2, 3, 4, 5, 6], [0, 0, 1, 1, 3, 3], 4),
        (-1, [5], [0], 0),
    ]
    run.assert_scores(
        [query[:2] for query in queries],
        [reference.scores(*query) for query in queries],
        history_periods=padded([query[2] for query in queries]),
        period=np.array([query[3] for query in queries]),
    )

    def scores(row):
        periods = run.batch.queries.history_periods[row[2]]
        return reference.scores(
            *row[:2], periods[periods >= 0], run.batch.queries.period[row[2]], in_training=True
        )

    run.assert_terms(rank=np.logaddexp(0, -run.margins(scores)).mean(), l2=run.squared_norm)


@pytest.mark.slow
def test_whole_matrices_give_the_same_scores_and_the_targets_own_period_adds_nothing():
    run = Fitted(hg.models.HyperRec(**SIZES), small_log())
    matrices, queries = quarter_matrices(run.train), run.batch.queries

    def scores(matrices):
        graphs = {"periods": [BCOO.fromdense(np.float32(matrix), nse=60) for matrix in matrices]}
        return run.apply(run.params, graphs, queries)

    before = scores(matrices)
    np.testing.assert_allclose(before, run.apply(run.params, run.graphs, queries), atol=1e-5)
    matrices[2] = np.random.default_rng(0).random(matrices[2].shape) < 0.2
    changed = np.any(scores(matrices) != before, axis=1)
    assert (queries.period[run.batch.valid] == 2).any() and (queries.period[run.batch.valid] == 3).any()
    np.testing.assert_array_equal(changed[run.batch.valid], queries.period[run.batch.valid] > 2)


def test_periods_are_calendar_months_in_utc_and_empty_ones_join_the_next():
    times = ["2024-01-31T23:30:00Z", "2024-01-31T23:30:00-01:00", "2024-06-15T00:00:00Z"]
    log = hg.read_interactions(pd.DataFrame({"user": "a", "item": list("xyz"), "time": times}))
    model = hg.models.HyperRec(months=1)
    starts = pd.to_datetime(model.period_starts(log), unit="us")
    assert list(starts.strftime("%F %T")) == [f"2024-0{month}-01 00:00:00" for month in (2, 3, 7)]
    assert [list(graph["rows"]) for graph in model.graphs(log)["periods"]] == [[0], [1], [2]]


@pytest.mark.slow
def test_item_drift_gives_the_dynamic_embedding_of_each_period_with_the_item():
    data = hg.split(small_log())
    result = hg.train_and_eval({"data": data, "model": hg.models.HyperRec(**SIZES, layers=1), "epochs": 1})
    params = jax.tree.map(np.float64, result.params["params"])
    reference = Reference(hg.models.HyperRecPlus(**SIZES, layers=1), params, quarter_matrices(data.train))
    item = list(data.train.item_ids).index("7")
    quarters = [t for t, vectors in enumerate(reference.dynamic) if item in vectors]

    drift = result.recommender.item_drift(["7"])
    ends = pd.date_range("2024-04-01", periods=4, freq="QS", tz="UTC")
    assert list(drift.index) == [("7", ends[t]) for t in quarters]
    np.testing.assert_allclose(drift, [reference.dynamic[t][item] for t in quarters], atol=1e-5)
    with pytest.raises(hg.HgrecError, match="'nothing'"):
        result.recommender.item_drift(["nothing"])


@pytest.mark.slow
def test_the_warm_start_trains_the_item_table_first():
    frame = small_frame(users=40, items=10, events=300)
    frame["item"] += 10 * (frame["user"] % 2)  # two groups of users with no item in common
    data = hg.split(hg.read_interactions(frame))
    model = hg.models.HyperRec(dim=6, dynamic="off", warm_epochs=30)
    result = hg.train_and_eval({"data": data, "model": model, "epochs": 1, "learning_rate": 1e-9})
    items, group = unit(np.asarray(result.params["params"]["items"])), data.train.item_ids.astype(int) // 10
    same = group[:, None] == group
    assert (items @ items.T)[same].mean() > (items @ items.T)[~same].mean() + 0.4
