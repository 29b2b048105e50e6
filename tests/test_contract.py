"""What holds for every model: pure functions on a caller's own matrices, and no leak between queries."""

import dataclasses

import jax
import numpy as np
import pytest
from fitted import Fitted, interaction_matrix, padded, small_log
from jax.experimental.sparse import BCOO
from small_models import EVERY_MODEL, SMALL

import hgrec_jax as hg
from hgrec_jax import testing
from hgrec_jax.data.splits import TRAIN
from hgrec_jax.graphs.product import Prepared, to_scipy
from hgrec_jax.training.config import resolve
from hgrec_jax.training.stream import batches

USERS, ITEMS = 5, 7
HISTORIES = [[3, 1], [3, 1, 4, 0], [6], [2, 2, 5, 1, 0, 3, 4]]
QUERIES = hg.Queries(users=np.array([0, 0, -1, 4]), history=padded(HISTORIES))
every_model = pytest.mark.parametrize("name", EVERY_MODEL)


def random_matrix(seed, rows, columns):
    dense = np.random.default_rng(seed).random((rows, columns)) < 0.4
    dense[1], dense[:, 2] = False, False  # nodes of degree 0
    return hg.graphs.incidence(*dense.nonzero(), dense.shape)


OWN_GRAPHS = {
    "SelfGNN": {"intervals": [random_matrix(t, USERS, ITEMS) for t in range(2)]},
    "SHT": {"interactions": random_matrix(0, USERS, ITEMS)},
    "HGCL": {
        "interactions": random_matrix(0, USERS, ITEMS),
        "friends": hg.graphs.incidence([0, 3], [3, 0], (USERS, USERS)),
        "categories": random_matrix(1, ITEMS, 3),
    },
    "DHCN": {"sessions": random_matrix(0, ITEMS, 9)},
    "HyperRec": {"periods": [random_matrix(t, ITEMS, USERS) for t in range(2)]},
}


def test_every_exported_model_is_tested():
    assert {type(model).__name__ for model in SMALL.values()} == set(hg.models.__all__)


@pytest.mark.parametrize("name", OWN_GRAPHS)
def test_init_and_apply_take_a_callers_bcoo_under_jit_grad_and_vmap(name):
    model, graphs = SMALL[name], OWN_GRAPHS[name]
    stacked = jax.jit(jax.vmap(model.init, (0, None, None)))(
        jax.random.split(jax.random.key(0)), graphs, QUERIES
    )
    second = jax.tree.map(lambda leaf: leaf[1], stacked)

    def loss(params, graphs):
        scores = model.apply(params, graphs, QUERIES)
        return -jax.nn.log_softmax(scores)[:, 0].sum(), scores

    gradients, scores = jax.jit(jax.vmap(jax.grad(loss, has_aux=True), (0, None)))(stacked, graphs)
    assert scores.shape == (2, 4, ITEMS) and not np.allclose(scores[0], scores[1])

    prepared = jax.tree.map(hg.graphs.prepare, graphs, is_leaf=lambda leaf: isinstance(leaf, BCOO))
    gradient, alone = jax.jit(jax.grad(loss, has_aux=True))(second, prepared)
    np.testing.assert_allclose(scores[1], alone, 1e-3, 1e-4, equal_nan=False)
    for both, one in zip(jax.tree.leaves(gradients), jax.tree.leaves(gradient), strict=True):
        np.testing.assert_allclose(both[1], one, 1e-2, 1e-3 * np.abs(one).max() + 1e-6, equal_nan=False)


@every_model
@pytest.mark.parametrize("check", testing.CHECKS, ids=lambda check: check.__name__)
def test_the_shipped_checks_pass(check, name):
    check(SMALL[name])


class ReadsItsBatch(hg.models.MatrixFactorization):
    def query_vectors(self, encoded, queries):
        vectors = super().query_vectors(encoded, queries)
        return vectors + vectors.mean(axis=0)


class NormalisesOverCandidates(hg.models.MatrixFactorization):
    def score(self, encoded, queries, items=None):
        return jax.nn.log_softmax(super().score(encoded, queries, items))


class HasASpare(hg.models.MatrixFactorization):
    def setup(self):
        self.spare = self.param("spare", jax.nn.initializers.ones, (2,))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (ReadsItsBatch, "scores otherwise alone"),
        (NormalisesOverCandidates, "differ from those for all"),
        (HasASpare, "spare.* gets no gradient"),
    ],
)
def test_the_shipped_checks_catch_faults(model, message):
    with pytest.raises(AssertionError, match=message):
        testing.check_model(model(dim=4))


def test_a_query_needs_a_user_or_a_history():
    with pytest.raises(hg.HgrecError, match="queries must be"):
        SMALL["SelfGNN"].init(jax.random.key(0), OWN_GRAPHS["SelfGNN"], hg.Queries())


def what_training_sees(model, data):
    settings = resolve({"data": data, "model": model, "batch_size": 16, "negatives": 2})
    sampler = model.examples(data.train)
    drawn = (
        []
        if sampler is None
        else [b for b, _ in zip(batches(settings, data.train, sampler), range(12), strict=False)]
    )
    leaves = jax.tree.leaves([model.graphs(data.train), drawn], is_leaf=lambda x: isinstance(x, Prepared))
    return [to_scipy(leaf).toarray() if isinstance(leaf, Prepared) else leaf for leaf in leaves]


@every_model
def test_validation_and_test_rows_change_no_graph_and_no_batch(name):
    data = hg.split(small_log())
    frame, held = data.log.to_frame(), data.parts != TRAIN
    frame.loc[held, "item"] = np.random.default_rng(0).choice(["0", "3", "00 new", "zz new"], held.sum())
    frame.loc[held, "time"] += np.timedelta64(900, "D")
    changed = hg.split(dataclasses.replace(hg.read_interactions(frame), relations=data.log.relations))
    np.testing.assert_equal(what_training_sees(SMALL[name], changed), what_training_sees(SMALL[name], data))

    # The check can fail: a few training rows less show.
    fewer = dataclasses.replace(data, parts=np.where(np.arange(len(held)) < 4, 1, data.parts))
    with pytest.raises(AssertionError):
        np.testing.assert_equal(what_training_sees(SMALL[name], fewer), what_training_sees(SMALL[name], data))


@pytest.mark.parametrize(
    ("name", "groups", "batch_size"),
    [("MatrixFactorization", 7, 32), ("HyperRec", 7, 32), ("HyperRec", 43, 200)],
)
def test_negatives_in_groups_score_as_if_each_row_held_its_groups(name, groups, batch_size):
    config = {"negatives": {"shared": 3, "groups": groups, "popularity": 0.5}, "batch_size": batch_size}
    run = Fitted(
        SMALL[name], small_log(users=60, items=40, events=700), losses={"rank": hg.losses.softmax}, **config
    )
    drawn, rows = run.batch.negatives, len(run.batch.targets)
    assert drawn.items.shape == (groups, 3) and rows % groups
    # HyperRec has a shorter way for groups that fit in a block of rows. Here they lie across blocks.
    assert groups == 7 or run.batch.block % -(-rows // groups) not in (0, run.batch.block)
    own = drawn.items[np.arange(rows) // -(-rows // groups)]
    seen = interaction_matrix(run.train)[run.batch.owners[:, None], own]
    np.testing.assert_array_equal(np.unpackbits(drawn.excluded, axis=1, count=3), seen)
    grouped = jax.jit(run.terms)(run.params)["rank"]
    run.batch = dataclasses.replace(run.batch, negatives=dataclasses.replace(drawn, items=own))
    np.testing.assert_allclose(grouped, jax.jit(lambda params: run.terms(params))(run.params)["rank"], 1e-5)
