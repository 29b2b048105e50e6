"""What holds for every model: pure functions on a caller's own matrices, and no leak between queries."""

import dataclasses
from functools import partial
from itertools import islice
from unittest import SkipTest

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fitted import Fitted, interaction_matrix, padded, small_log
from jax.experimental.sparse import BCOO
from small_models import EVERY_MODEL, PAPERS, SMALL

import hgrec_jax as hg
from hgrec_jax import extend, testing
from hgrec_jax.graphs.product import Prepared, to_scipy
from hgrec_jax.ranking.known_events import KnownEvents
from hgrec_jax.ranking.scorers import ModelScorer
from hgrec_jax.serving.recommender import Recommender
from hgrec_jax.splits.methods import TRAIN

USERS, ITEMS = 5, 7
HISTORIES = [[3, 1], [3, 1, 4, 0], [6], [2, 2, 5, 1, 0, 3, 4]]
QUERIES = hg.Queries(users=np.array([0, 0, -1, 4]), history=padded(HISTORIES))
every_model = pytest.mark.parametrize("name", EVERY_MODEL)


def random_matrix(seed, rows, columns):
    dense = np.random.default_rng(seed).random((rows, columns)) < 0.4
    dense[1], dense[:, 2] = False, False  # nodes of degree 0
    return hg.graphs.incidence(*dense.nonzero(), dense.shape)


OWN_GRAPHS = {
    "SelfGNNPlus": {"intervals": [random_matrix(t, USERS, ITEMS) for t in range(2)]},
    "SHTPlus": {"interactions": random_matrix(0, USERS, ITEMS)},
    "HGCLPlus": {
        "interactions": random_matrix(0, USERS, ITEMS),
        "friends": hg.graphs.incidence([0, 3], [3, 0], (USERS, USERS)),
        "categories": random_matrix(1, ITEMS, 3),
    },
    "DHCNPlus": {"sessions": random_matrix(0, ITEMS, 9)},
    "HyperRecPlus": {"periods": [random_matrix(t, ITEMS, USERS) for t in range(2)]},
}


def test_every_exported_model_is_tested():
    assert {type(model).__name__ for model in (SMALL | PAPERS).values()} == set(hg.models.__all__)


@pytest.mark.parametrize("name", OWN_GRAPHS)
@pytest.mark.slow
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


@pytest.mark.parametrize("check", testing.CHECKS, ids=lambda check: check.__name__)
@pytest.mark.parametrize("name", SMALL | PAPERS)
@pytest.mark.slow
def test_the_shipped_checks_pass(check, name):
    check((SMALL | PAPERS)[name])


@pytest.mark.slow
def test_a_check_that_does_not_apply_is_reported_as_skipped(caplog):
    with pytest.raises(SkipTest, match="examples that have no order"):
        testing.a_later_event_changes_no_earlier_state(SMALL["MatrixFactorization"])
    testing.check_model(SMALL["Popularity"])
    skipped = [message.split()[0] for message in caplog.messages if "is skipped" in message]
    assert skipped == ["every_parameter_learns", "a_later_event_changes_no_earlier_state", "it_learns"]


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


class SeesTheFuture(hg.models.GRU4Rec):
    def states(self, items, segments):
        return super().states(items, segments) + jnp.roll(items, -1, axis=1)


class LearnsBackwards(hg.models.MatrixFactorization):
    def rank_term(self, encoded, batch, vectors):
        return super().rank_term(encoded, batch, -vectors)


@pytest.mark.parametrize(
    ("model", "check", "message"),
    [
        (ReadsItsBatch, testing.check_model, "scores otherwise alone"),
        (NormalisesOverCandidates, testing.check_model, "differ from those for all"),
        (HasASpare, testing.check_model, "spare.* gets no gradient"),
        (SeesTheFuture, testing.a_later_event_changes_no_earlier_state, "sees a later event"),
        (LearnsBackwards, testing.it_learns, "does not learn"),
    ],
)
@pytest.mark.slow
def test_the_shipped_checks_catch_faults(model, check, message):
    with pytest.raises(AssertionError, match=message):
        check(model(dim=4))


class CountsItsHistory(extend.Model):
    """Its length field has a name of its own."""

    window: int = 3

    def recipe(self, train):
        return {"losses": {"rank": hg.losses.bpr, "extra": hg.losses.squared_norm}, "epochs": 1}

    extras = {"sevens": np.ones(1)}

    def graphs(self, train):
        return {"ones": np.ones((train.n_items, 1), np.float32)}

    def examples(self, train):
        prefixes = extend.Prefixes(train, history=self.window)
        return extend.WithExtras(prefixes, sevens=lambda rng, batch: np.full(len(batch.targets), 7.0))

    def setup(self):
        self.unused = self.param("unused", jax.nn.initializers.zeros, ())

    def query_vectors(self, encoded, queries):
        return 1.0 * (extend.recent_items(self, queries) >= 0).sum(axis=1, keepdims=True)

    def item_vectors(self, encoded, items=None):
        return extend.lookup(encoded["ones"], items)

    def terms(self, encoded, batch):
        rank = self.rank_term(encoded, batch, extend.by_bucket(partial(self.query_vectors, encoded), batch))
        return {"rank": rank, "extra": extend.Term(batch.extras["sevens"].mean())}


def test_a_sampler_declares_the_history_length_and_adds_extras(ring_config, tmp_path):
    result = hg.train_and_eval(ring_config | {"model": CountsItsHistory()}, tmp_path)
    assert result.history["loss/extra"].tolist() == pytest.approx([49])
    for recommender in (result.recommender, hg.load(tmp_path, model=CountsItsHistory())):
        assert recommender.recommend(["u0"], k=1)["score"].tolist() == [3]


def test_a_model_that_declares_no_history_length_is_told(ring_config, caplog):
    class Untrained(CountsItsHistory):
        recipe, examples, setup, terms = (
            extend.Model.recipe,
            extend.Model.examples,
            nn.Module.setup,
            extend.Model.terms,
        )

    hg.train_and_eval(ring_config | {"model": Untrained()})
    assert "Untrained does not define history_length()" in caplog.text

    class WithAField(Untrained):
        history: int = 5

    with pytest.raises(hg.HgrecError, match=r"a field history and no history_length\(\)"):
        hg.train_and_eval(ring_config | {"model": WithAField()})


@pytest.mark.parametrize("changes_encoded", [False, True])
def test_a_models_own_score_is_used_and_its_item_vectors_are_worked_out_once(ring_config, changes_encoded):
    traced = []

    class Periodic(hg.models.Popularity):
        def period_starts(self, train):
            return np.unique(train.times)[1:]

        def query_vectors(self, encoded, queries):
            return jnp.ones((len(queries.users), 1))

        def item_vectors(self, encoded, items=None):
            traced.append(items)
            return extend.lookup(encoded["counts"], items)[..., None]

        def score(self, encoded, queries, items=None):
            encoded = {"counts": 2 * encoded["counts"]} if changes_encoded else encoded
            return 1000 + extend.Model.score(self, encoded, queries, items)

    scorer = ModelScorer.untrained(Periodic(), train := ring_config["data"].train)
    recommender = Recommender(scorer, KnownEvents.of(train, train), exclude_seen=False)
    best = recommender.recommend(["u0"], k=1)["score"].item()
    assert (best, len(traced)) == (
        1000 + (1 + changes_encoded) * train.item_counts().max(),
        1 + changes_encoded,
    )


def test_a_query_needs_a_user_or_a_history():
    with pytest.raises(hg.HgrecError, match="queries must be"):
        SMALL["SelfGNNPlus"].init(jax.random.key(0), OWN_GRAPHS["SelfGNNPlus"], hg.Queries())


@pytest.mark.parametrize("name", OWN_GRAPHS)
@pytest.mark.slow
def test_vmap_over_queries_gives_the_scores_of_the_batch(name):
    model, graphs = SMALL[name], OWN_GRAPHS[name]
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(model.init, jax.random.key(0), graphs, QUERIES)
    params = jax.tree.map(lambda leaf: rng.normal(0, 0.4, leaf.shape).astype(np.float32), shapes)

    @jax.jit
    def both_ways(params, queries):
        scores = partial(model.apply, params, graphs)
        return jax.vmap(scores)(queries), scores(queries)

    np.testing.assert_allclose(*both_ways(params, QUERIES), 1e-4, 1e-4, equal_nan=False)


@pytest.mark.slow
def test_queries_may_be_lists():
    model, graphs = SMALL["MatrixFactorization"], SMALL["MatrixFactorization"].graphs(small_log())
    params = model.init(jax.random.key(0), graphs, hg.Queries(history=[[3, 1]]))
    expected = model.apply(params, graphs, hg.Queries(history=np.array([[3, 1]])))
    np.testing.assert_array_equal(model.apply(params, graphs, hg.Queries(history=[[3, 1]])), expected)
    np.testing.assert_array_equal(model.apply(params, graphs, hg.Queries(history=[3, 1])), expected[0])


@pytest.mark.parametrize(
    ("graphs", "queries", "message"),
    [
        (OWN_GRAPHS["SHTPlus"]["interactions"], QUERIES, "graphs must not be a BCOO"),
        (OWN_GRAPHS["DHCNPlus"], QUERIES, r"needs 'interactions', and graphs has \['sessions'\]"),
        (OWN_GRAPHS["SHTPlus"], hg.Queries(history=HISTORIES), "history .* rows of one length"),
        (OWN_GRAPHS["SHTPlus"], hg.Queries(users=["u1"]), "users must hold numbers"),
        (OWN_GRAPHS["SHTPlus"], hg.Queries(users=[0, 1], history=[3, 1]), "a row of history each"),
    ],
)
def test_bad_arguments_of_a_model_are_named(graphs, queries, message):
    with pytest.raises(hg.HgrecError, match=message):
        SMALL["SHTPlus"].init(jax.random.key(0), graphs, queries)


def what_training_sees(model, data):
    seen = model.graphs(data.train)
    if model.examples(data.train) is not None:
        objective = extend.Objective({"data": data, "model": model, "batch_size": 16, "negatives": 2})
        seen = [seen, objective.graphs, *islice(objective.batches(), 12)]
    leaves = jax.tree.leaves(seen, is_leaf=lambda x: isinstance(x, Prepared))
    return [to_scipy(leaf).toarray() if isinstance(leaf, Prepared) else np.asarray(leaf) for leaf in leaves]


@every_model
@pytest.mark.slow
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
    [("MatrixFactorization", 7, 32), ("HyperRecPlus", 7, 32), ("HyperRecPlus", 43, 200)],
)
@pytest.mark.slow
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
