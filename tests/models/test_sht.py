"""SHT against dense float64 NumPy, written from the equations in docs/sht.md."""

import jax
import numpy as np
import pytest
from dense import leaky, linear, sigmoid, symmetric, unit
from fitted import Fitted, interaction_matrix, shapes_in, small_log
from small_models import paper_or_plus

import hgrec_jax as hg

SIZES = {"dim": 6, "hyperedges": 5}


class Reference:
    def __init__(self, model, p, matrix):
        self.model, self.p, self.released = model, p, model.variant == "released"
        a, users, items = symmetric(matrix), p["users"], p["items"]
        self.local = {"users": users, "items": items}
        if model.local_layers:
            self.local = {
                "users": users + a @ items + a @ a.T @ users,
                "items": items + a.T @ users + a.T @ a @ items,
            }
        self.final = {side: self.transformer(side) for side in self.local}

    def map(self, side, name):
        return self.p[f"{'shared' if self.released else side}_{name}"]

    def transformer(self, side):
        model, layers = self.model, [self.local[side]]
        queries, value = self.heads(self.p[f"{side}_hyperedges"]), self.map(side, "value")
        scale = (layers[0] ** 2).sum() if model.unit_sums else 1
        for layer in range(model.layers):
            keys = self.heads(layers[0 if self.released else -1] @ self.map(side, "key"))
            # The nodes × hyperedges attention that the model never forms.
            attention = [k @ q.T for k, q in zip(keys, queries, strict=True)]
            edges = (
                np.hstack([a.T @ v for a, v in zip(attention, self.heads(layers[-1] @ value), strict=True)])
                / scale
            )
            for mixing in (0, 1) if model.hyperedge_mixing else ():
                edges = edges + leaky(self.p[f"mixing_{side}_{layer}_{mixing}"] @ edges, model.slope)
            layers.append(
                np.hstack([a @ v for a, v in zip(attention, self.heads(edges @ value), strict=True)])
            )
            if model.layer_bound:
                norm = np.linalg.norm(np.linalg.lstsq(layers[0], layers[-1])[0])
                layers[-1] /= np.hypot(1, norm / model.layer_bound)
        return sum(layers if self.released or not model.layers else layers[1:])

    def heads(self, x):
        return np.split(x, self.model.heads, axis=1)

    def scores(self, user, history):
        items = self.final["items"]
        vector = self.final["users"][user] if user >= 0 else items[history].mean(0)
        return self.model.cosine * unit(items) @ unit(vector) if self.model.cosine else items @ vector

    def adapted(self, side, node):
        key, mean = self.local[side][node] @ self.map(side, "key"), self.p[f"{side}_hyperedges"].mean(0)
        if not self.model.meta_network:
            return leaky(linear(self.p["fixed_map"], key), 0.5)
        return leaky(
            key @ linear(self.p["meta_weights"], mean).reshape(6, 6) + linear(self.p["meta_bias"], mean), 0.5
        )

    def edge(self, user, item):
        """Its solidity and raw score."""
        u, v = self.adapted("users", user), self.adapted("items", item)
        hidden = linear(self.p["solidity_hidden"], np.concatenate([u, v]))
        hidden = leaky(hidden, 0.5) + u + v if self.released else leaky(hidden + u + v, 0.5)
        tables = self.local if self.released else self.p
        return np.array(
            [
                sigmoid(linear(self.p["solidity_output"], hidden))[0],
                tables["users"][user] @ tables["items"][item],
            ]
        )


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"variant": "paper", "heads": 3, "layer_bound": 1.5, "l2_on": "batch"},
        {"hyperedge_mixing": False, "meta_network": False, "unit_sums": True, "cosine": 4.0},
        {"layers": 0, "local_layers": 0, "variant": "paper"},
    ],
    ids=str,
)
def test_scores_and_loss_terms_match_the_equations(fields):
    model, as_plus = paper_or_plus("SHT", **SIZES | fields, edge_share=0.5)
    run = Fitted(model, small_log(), losses={"rank": hg.losses.hinge})
    reference = Reference(as_plus, run.numpy_params, interaction_matrix(run.train))
    queries = [(0, [3, 1]), (5, [2]), (-1, [5, 6, 7])]
    run.assert_scores(queries, [reference.scores(*query) for query in queries])

    pairs, scale = run.batch.extras["edge_pairs"], 10 if model.variant == "released" else 1
    differences = [
        reference.edge(users[0], items[0]) - reference.edge(users[1], items[1])
        for users, items in zip(pairs.users, pairs.items, strict=True)
    ]
    decayed = jax.tree.leaves({name: x for name, x in run.numpy_params.items() if "mixing" not in name})
    batch, l2 = run.batch, sum((x**2).sum() for x in decayed if x.ndim == 2)
    if as_plus.l2_on == "batch":
        users, items = ((run.numpy_params[side] ** 2).sum(1) for side in ("users", "items"))
        l2 = (users[batch.owners] + items[batch.targets] + items[batch.negatives.items].mean(1))[
            batch.valid
        ].mean()
    run.assert_terms(
        rank=np.maximum(0, 1 - run.margins(lambda row: reference.scores(*row[:2]))).mean(),
        solidity=np.maximum(0, 1 - scale * np.prod(differences, axis=1)).sum(),
        l2=l2,
    )


@pytest.mark.slow
def test_no_array_has_both_the_nodes_and_the_hyperedges():
    run = Fitted(hg.models.SHT(dim=6, hyperedges=17), small_log())
    shapes = shapes_in(jax.grad(lambda params: sum(run.terms(params).values())), run.params)
    assert (17, 17) in shapes and (run.train.n_items, 6) in shapes
    assert not [
        shape for shape in shapes if 17 in shape and {run.train.n_users, run.train.n_items} & set(shape)
    ]


@pytest.mark.slow
def test_the_solidity_table_has_each_training_edge_by_raw_id():
    data, model = hg.split(small_log()), hg.models.SHT(**SIZES)
    result = hg.train_and_eval({"data": data, "model": model, "epochs": 1})
    matrix, train = interaction_matrix(data.train), data.train
    reference = Reference(
        hg.models.SHTPlus(**SIZES), jax.tree.map(np.float64, result.params["params"]), matrix
    )
    table, edges = result.recommender.solidity(), np.argwhere(matrix)
    assert table[["user", "item"]].to_numpy().tolist() == [
        [train.user_ids[u], train.item_ids[i]] for u, i in edges
    ]
    np.testing.assert_allclose(
        table[["solidity", "score"]], [reference.edge(*edge) for edge in edges], atol=1e-4
    )
