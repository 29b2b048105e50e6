"""SelfGNN against dense float64 NumPy, written from the equations in docs/selfgnn.md."""

import numpy as np
import pytest
from dense import attention, layer_norm, leaky, sigmoid, symmetric, transformer_block, unit
from fitted import Fitted, small_log
from small_models import paper_or_plus

import hgrec_jax as hg

SIZES = {"dim": 8, "heads": 2, "history": 5, "weight_dim": 6, "edge_pairs": 2}


def gru(p, inputs):
    def gate(name, x):
        return x @ p[name]["kernel"] + p[name].get("bias", 0)

    state = np.zeros_like(inputs[0])
    for x in inputs:
        reset, keep = sigmoid(gate("ir", x) + gate("hr", state)), sigmoid(gate("iz", x) + gate("hz", state))
        state = (1 - keep) * np.tanh(gate("in", x) + reset * gate("hn", state)) + keep * state
        yield state


class Reference:
    def __init__(self, model, p, matrices):
        self.model, self.p = model, p
        self.short_users, self.short_items = [], []
        for t, matrix in enumerate(map(symmetric, matrices)):
            if model.smoothing is not None:
                powers = [np.linalg.matrix_power(matrix.T @ matrix, n) for n in range(model.layers)]
                self.short_users.append(model.smoothing * matrix @ sum(powers) @ p["items_0"])
                self.short_items.append(p["items_0"] + matrix.T @ self.short_users[-1])
                continue
            users, items = [p[f"users_{t}"]], [p[f"items_{t}"]]
            for _ in range(model.layers):
                user, item = users[-1], items[-1]
                users.append(user + leaky(matrix @ item, model.slope))
                items.append(item + leaky(matrix.T @ user, model.slope))
            self.short_users.append(sum(users))
            self.short_items.append(sum(items))
        self.long_users = self.long_term(p.get("user_level"), self.short_users)
        self.long_items = self.long_term(p.get("item_level"), self.short_items)

    def attend(self, p, x):
        return attention(p, layer_norm(p["norm"], x) if self.model.layer_norm else x, self.model.heads)

    def long_term(self, p, short):
        nodes = np.stack(list(gru(p["gru"], short)) if self.model.gru else short, axis=1)
        long = np.array([(self.attend(p, x) if self.model.interval_attention else x).sum(0) for x in nodes])
        return np.mean(short, axis=0) + p["gain"] * long if self.model.residual else long

    def scores(self, user, history):
        vector = self.long_users[user] if user >= 0 else 0
        history = history[-self.model.history :]
        if self.model.causal:
            states = self.long_items[history] * 8**0.5 + self.p["positions"][: len(history)]
            for block in range(self.model.attention_layers):
                states = transformer_block(self.p[f"transformer_{block}"], states, heads=2)
            vector = vector + layer_norm(self.p["norm"], states[-1])
        elif self.model.instance_level:
            sequence = self.long_items[history] + self.p["positions"][: len(history)][::-1]
            for layer in range(self.model.attention_layers):
                sequence = sequence + leaky(
                    self.attend(self.p[f"instance_{layer}"], sequence), self.model.slope
                )
            vector = vector + sequence.sum(0)
        elif user < 0:
            vector = self.long_items[history].mean(0)
        if self.model.cosine:
            return self.model.cosine * unit(self.long_items) @ unit(vector)
        return self.long_items @ vector

    def edge(self, t, user, item):
        """The weighted long-term likelihood, and the short-term one."""
        short, long, slope = self.short_users[t][user], self.long_users[user], self.model.slope
        weight = 1.0
        if self.model.personal_weights:
            first, second = self.p["weight_hidden"], self.p["weight_output"]
            hidden = leaky((long + short + long * short) @ first["kernel"] + first["bias"], slope)
            weight = sigmoid(hidden @ second["kernel"] + second["bias"])[0]
        return (
            weight * leaky(long * self.long_items[item], slope).sum(),
            leaky(short * self.short_items[t][item], slope).sum(),
        )


def interval_matrices(log, count):
    span = log.times.max() - log.times.min() + 1
    matrices = np.zeros((count, log.n_users, log.n_items))
    matrices[(log.times - log.times.min()) * count // span, log.users, log.items] = 1
    return matrices


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"gru": False, "layer_norm": True, "personal_weights": False, "attention_layers": 2, "cosine": 5.0},
        {"intervals": 1, "interval_attention": False, "instance_level": False, "layers": 1},
        {"smoothing": 0.7, "residual": True, "causal": True, "attention_layers": 2, "intervals": 2},
    ],
    ids=str,
)
@pytest.mark.slow
def test_scores_and_loss_terms_match_the_equations(fields):
    model, as_plus = paper_or_plus("SelfGNN", **SIZES | fields)
    run = Fitted(model, small_log(), losses={"rank": hg.losses.hinge})
    reference = Reference(as_plus, run.numpy_params, interval_matrices(run.train, model.intervals))

    queries = [(0, [3, 1, 4]), (2, [1, 2, 3, 4, 5, 6, 7]), (-1, [5, 5])]
    run.assert_scores(queries, [reference.scores(*query) for query in queries])

    hinges = np.maximum(0, 1 - run.margins(lambda row: reference.scores(*row[:2])))
    pairs, denoise = run.batch.extras["edge_pairs"], 0.0
    for rows, items, t in zip(
        *(x[pairs.valid] for x in (pairs.rows, pairs.items, pairs.periods)), strict=True
    ):
        first, second = (reference.edge(t, run.batch.owners[rows[side]], items[side]) for side in (0, 1))
        denoise += max(0, 1 - (first[0] - second[0]) * (first[1] - second[1]))
    p = run.numpy_params
    decayed = [p[name] for name in p if name.startswith(("users_", "items_", "positions"))]
    decayed += [p[name]["kernel"] for name in p if name.startswith("weight_")]
    run.assert_terms(rank=np.mean(hinges), denoise=denoise, l2=sum((x**2).sum() for x in decayed))


@pytest.mark.slow
def test_denoising_sends_no_gradient_into_the_long_term_score():
    run = Fitted(hg.models.SelfGNN(**SIZES, gru=False, layers=0, intervals=2), small_log())
    gradient = run.gradient("denoise")
    assert not np.any(gradient["item_level"]["value"]["kernel"])
    assert np.any(gradient["items_0"]) and np.any(gradient["weight_output"]["kernel"])


def test_equal_count_intervals_are_even():
    log = hg.datasets.load("demo")
    graphs = hg.models.SelfGNN(intervals=4, equal="count").graphs(hg.first_visits(log))
    sizes = [hg.graphs.propagate(graph, np.ones(graph.shape[1])).sum() for graph in graphs["intervals"]]
    assert max(sizes) - min(sizes) <= 2
