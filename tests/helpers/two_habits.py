"""A generated log on which two models each get a different half of the users right."""

import jax.numpy as jnp
import numpy as np
import pandas as pd

import hgrec_jax as hg
from hgrec_jax.extend import Model

N_ITEMS = 120


def two_habits(users=600, length=7):
    """Even users walk round a ring of 60 items. Odd users keep to ten of the others, in any order."""
    rng = np.random.default_rng(0)
    walks = (rng.integers(60, size=(users, 1)) + np.arange(length)) % 60
    picks = 60 + 10 * rng.integers(6, size=(users, 1)) + rng.random((users, 10)).argsort()[:, :length]
    items = np.where(np.arange(users)[:, None] % 2, picks, walks)
    times = 1_700_000_000 + 3600 * np.sort(rng.integers(10_000, size=items.shape))
    return pd.DataFrame(
        {"user": np.repeat(np.arange(users), length), "item": items.ravel(), "time": times.ravel()}
    )


class Noise(Model):
    """A third party's model whose scores mean nothing."""

    def history_length(self):
        return 1

    def graphs(self, train):
        return {"scores": np.random.default_rng(0).random((train.n_items,) * 2, np.float32)}

    def score(self, encoded, queries, items=None):
        return jnp.asarray(encoded["scores"])[queries.history[:, -1]]


def members():
    return {
        "next": {"model": hg.models.Transitions(window=1, history=1, neighbors=1)},
        "alike": {"model": hg.models.ItemKNN(decay=1.0, history=7)},
    }
