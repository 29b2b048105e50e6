"""A model on a small log, with random parameters and one training batch, for the model tests."""

from functools import partial

import jax
import numpy as np
import pandas as pd

import hgrec_jax as hg
from hgrec_jax.data.batches import placeholder_batch
from hgrec_jax.training.config import resolve
from hgrec_jax.training.loop import batches
from hgrec_jax.training.step import loss_terms


def small_frame(seed=0, users=12, items=14, events=110):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "user": rng.integers(users, size=events),
            "item": rng.integers(items, size=events),
            "time": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(360, size=events), "D"),
        }
    )


def small_log(seed=0):
    return hg.read_interactions(small_frame(seed))


def padded(rows, length=None, left=True):
    length = length or max(map(len, rows))
    return np.array(
        [np.pad(row, (length - len(row), 0)[:: 1 if left else -1], constant_values=-1) for row in rows], int
    )


class Fitted:
    def __init__(self, model, log, **config):
        config = {"data": hg.split(log), "model": model, "negatives": 3, "batch_size": 32} | config
        self.model, self.settings = model, resolve(config)
        self.train = self.settings.data.train
        self.graphs = model.graphs(self.train)
        # Far from any initial value, so that no zero bias or unit scale hides a fault.
        rng = np.random.default_rng(1)
        shapes = jax.eval_shape(model.init, jax.random.key(0), self.graphs, placeholder_batch().queries)
        self.params = jax.tree.map(lambda leaf: rng.normal(0, 0.4, leaf.shape).astype(np.float32), shapes)
        self.numpy_params = jax.tree.map(np.float64, self.params.get("params", {}))
        sampler = model.examples(self.train)
        self.batch = None if sampler is None else next(batches(self.settings, self.train, sampler))
        self.apply = jax.jit(model.apply)

    def assert_scores(self, queries, expected, **more):
        users, histories = zip(*queries, strict=True)
        queries = hg.Queries(users=np.array(users), history=padded(histories), **more)
        np.testing.assert_allclose(self.apply(self.params, self.graphs, queries), expected, 1e-3, 1e-4)

    def rows(self):
        """The batch's real rows, each as its user, its history and its position."""
        queries = self.batch.queries
        for row in np.flatnonzero(self.batch.valid):
            yield queries.users[row], queries.history[row][queries.history[row] >= 0], row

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
        return loss_terms(self.model, self.settings.losses, params, self.graphs, jax.device_put(self.batch))

    def assert_terms(self, **expected):
        values = jax.jit(self.terms)(self.params)
        assert values.keys() == expected.keys()
        for name, value in values.items():
            np.testing.assert_allclose(value, expected[name], 1e-3, err_msg=name)

    def gradient(self, *names):
        def total(names, params):
            return sum(value for name, value in self.terms(params).items() if name in names)

        return jax.jit(jax.grad(partial(total, names)))(self.params)["params"]
