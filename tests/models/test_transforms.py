"""What applies to any model works on one that knows nothing of it."""

import jax
import numpy as np
import pytest
from conftest import Dot
from fitted import Fitted, interaction_matrix, small_log

import hgrec_jax as hg
from hgrec_jax import extend


class Transformed(extend.WithRepeats, extend.WithPriors, Dot):
    def terms(self, encoded, batch):
        rank = self.rank_term(encoded, batch, self.batch_vectors(encoded, batch))
        return super().terms(encoded, batch) | {"rank": rank}


def test_a_prior_and_a_bonus_go_on_top_of_a_users_model():
    run = Fitted(Transformed(repeats=True, popularity_prior=2), small_log())
    run.params["params"]["repeat_bonus"]["output"] = {"kernel": np.zeros((16, 1)), "bias": np.zeros(1)}
    expected = run.numpy_params["before"][3] @ run.numpy_params["after"].T
    expected[3] = 0.3 * expected[3] + 7 + 1
    run.assert_scores([(0, [3])], [expected + 2 * np.log1p(np.bincount(run.train.items))])
    assert np.any(run.gradient("rank")["repeat_bonus"]["output"]["kernel"])


def test_targets_are_hidden_from_a_users_graph(ring_config):
    def edges_left(model, encoded, batch, graphs):
        return (hg.graphs.propagate(graphs["interactions"], np.eye(30))[batch.owners, batch.targets],)

    def count(**changes):
        config = ring_config | {"losses": {"left": (edges_left, hg.losses.squared_norm)}, "batch_size": 8}
        objective = extend.Objective(config | changes)
        batch = next(objective.batches())
        assert interaction_matrix(objective.train)[batch.owners, batch.targets].all()
        return jax.jit(objective.terms)(objective.init(jax.random.key(0)), objective.graphs, batch)["left"]

    assert (count(), count(hide_targets=True)) == (8, 0)


def test_a_model_with_no_such_graph_cannot_hide_targets(ring_config):
    with pytest.raises(hg.HgrecError, match="hide_targets needs a graph named"):
        hg.train_and_eval(ring_config | {"model": hg.models.GRU4Rec(), "hide_targets": True})
