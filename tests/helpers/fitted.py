"""A model on a small log, with random parameters and one training batch, for the model tests."""

import re
from functools import partial

import jax
import numpy as np
import pandas as pd
import scipy.sparse

import hgrec_jax as hg
from hgrec_jax.batching.batches import placeholder_batch
from hgrec_jax.training.config import resolve
from hgrec_jax.training.objective import Objective


def small_frame(seed=0, users=12, items=14, events=110):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "user": rng.integers(users, size=events),
            "item": rng.integers(items, size=events),
            "time": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(360, size=events), "D"),
        }
    )


# Users 9 to 11 have no friends, items 10 to 13 no category, item 3 has two, and some pairs repeat.
RELATIONS = {
    "friends": pd.DataFrame({"user": [0, 1, 1, 2, 4, 6, 7, 0], "friend": [1, 0, 2, 3, 5, 0, 8, 1]}),
    "categories": pd.DataFrame({"item": [*range(10), 3, 3], "category": list("aaaabbbcccbb")}),
    "related_items": pd.DataFrame({"item": [0, 1, 5, 12], "other": [1, 2, 9, 0]}),
}


def small_log(relations=("friends", "categories"), **sizes):
    log = hg.read_interactions(small_frame(**sizes))
    return hg.with_relations(log, **{name: RELATIONS[name] for name in relations}) if relations else log


def interaction_matrix(log):
    matrix = np.zeros((log.n_users, log.n_items))
    matrix[log.users, log.items] = 1
    return matrix


def neighbor_matrix(graphs):
    size = len(graphs["starts"]) - 1
    parts = graphs["similarities"], graphs["neighbors"], graphs["starts"]
    return scipy.sparse.csr_array(parts, (size, size)).toarray()


def shapes_in(function, *arguments):
    """The shape of every array in a function's program."""
    found = re.findall(r"\w\[([\d,]+)\]", str(jax.make_jaxpr(function)(*arguments)))
    return {tuple(map(int, shape.split(","))) for shape in found}


def padded(rows, length=None, left=True):
    length = length or max(map(len, rows))
    return np.array(
        [np.pad(row, (length - len(row), 0)[:: 1 if left else -1], constant_values=-1) for row in rows], int
    )


class Fitted:
    def __init__(self, model, log, **config):
        config = {
            "data": hg.split(log),
            "model": model,
            "negatives": 3,
            "batch_size": 32,
            "hide_targets": False,
        } | config
        self.model, self.settings = model, resolve(config)
        self.train = self.settings.data.train
        self.objective = Objective.of(self.settings, self.train) if self.settings.losses else None
        self.graphs = self.objective.graphs if self.settings.hide_targets else model.graphs(self.train)
        # Far from any initial value, so that no zero bias or unit scale hides a fault.
        rng = np.random.default_rng(1)
        shapes = jax.eval_shape(model.init, jax.random.key(0), self.graphs, placeholder_batch().queries)
        self.params = jax.tree.map(lambda leaf: rng.normal(0, 0.4, leaf.shape).astype(np.float32), shapes)
        self.numpy_params = jax.tree.map(np.float64, self.params.get("params", {}))
        self.batch = next(self.objective.batches()) if self.objective else None
        self.apply = jax.jit(model.apply)

    def assert_scores(self, queries, expected, **more):
        users, histories = zip(*queries, strict=True)
        queries = hg.Queries(users=np.array(users), history=padded(histories), **more)
        np.testing.assert_allclose(
            self.apply(self.params, self.graphs, queries), expected, 1e-3, 2e-5 * np.abs(expected).max()
        )

    def rows(self):
        """The batch's real rows, each as its user, its history and its position."""
        batch, lines = self.batch, self.batch.queries.history
        for row in np.flatnonzero(batch.valid):
            if lines is None or len(lines) == len(batch.valid):
                yield batch.queries.users[row], None if lines is None else lines[row][lines[row] >= 0], row
            else:  # each position of a line is a row
                line = np.arange(row - row % lines.shape[1], row + 1)
                yield batch.owners[row], lines.ravel()[line[batch.owners[line] == batch.owners[row]]], row

    def margins(self, scores_of):
        """A target's score less a negative's, for each such pair of the batch."""
        negatives, margins = self.batch.negatives, []
        items = np.broadcast_to(negatives.items, (len(self.batch.valid), 3))
        allowed = np.unpackbits(negatives.excluded, axis=1, count=3) == 0
        for *query, row in self.rows():
            scores = scores_of((*query, row))
            margins.extend(scores[self.batch.targets[row]] - scores[items[row, allowed[row]]])
        return np.array(margins)

    @property
    def squared_norm(self):
        return sum((leaf**2).sum() for leaf in jax.tree.leaves(self.numpy_params))

    def terms(self, params):
        return self.objective.terms(params, self.graphs, jax.device_put(self.batch))

    def assert_terms(self, **expected):
        values = jax.jit(self.terms)(self.params)
        assert values.keys() == expected.keys()
        for name, value in values.items():
            np.testing.assert_allclose(value, expected[name], 1e-3, err_msg=name)

    def gradient(self, *names):
        def total(names, params):
            return sum(value for name, value in self.terms(params).items() if name in names)

        return jax.jit(jax.grad(partial(total, names)))(self.params)["params"]
