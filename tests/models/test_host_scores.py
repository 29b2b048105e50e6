"""A count model's lists come from the host, and must be those of its `score`."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from fitted import small_log

import hgrec_jax as hg
from hgrec_jax.batching.queries import padded
from hgrec_jax.models.transforms.priors import WithPriors
from hgrec_jax.ranking.scorers import ModelScorer
from hgrec_jax.splits.holdout import holdout
from hgrec_jax.splits.methods import TEST

MODELS = [
    hg.models.Popularity(),
    hg.models.ItemKNN(neighbors=5, history=6, decay=0.6),
    hg.models.Transitions(neighbors=3),
    hg.models.GraphFilter(rank=4, history=9, decay=0.8),
    hg.models.GraphFilter(coefficients=(0.7, -0.4), rank=0),
    hg.models.Repeat(history=12),
    hg.models.Repeat(history=12, fitted=False),
]


class Reversed(hg.models.ItemKNN):
    def score(self, encoded, queries, items=None):
        return -super().score(encoded, queries, items)


class WithPrior(WithPriors, hg.models.ItemKNN):
    pass


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("model", [*MODELS, Reversed(), WithPrior(popularity_prior=1.0)], ids=repr)
def test_the_scorer_gives_the_models_own_scores(model, weighted):
    log = small_log(users=30, items=40, events=400)
    if weighted:
        log = replace(log, weights=np.random.default_rng(0).uniform(0.5, 3, len(log)).astype(np.float32))
    data = hg.split(log)
    histories = holdout(data, TEST, data.train).histories
    scorer = ModelScorer.untrained(model, data.train)
    assert (scorer.compiled_length is None) == (model in MODELS)

    found = scorer.scores(histories, 50).at(np.arange(len(histories))[:, None], np.arange(scorer.n_items))
    expected = jax.jit(model.apply)({}, scorer.graphs, padded(histories, 50, with_ages=True))
    np.testing.assert_allclose(found, expected, 1e-4, 1e-5)


def test_a_model_with_no_neighbours_at_all_lists_popular_items():
    log = small_log(relations=())
    model = hg.models.Transitions()
    alone = log.take(log.offsets[:-1])  # one event of each user
    assert not model.apply({}, model.graphs(alone), hg.Queries(history=[[0, 1]])).any()


def test_a_saved_neighbour_outside_the_catalogue_is_refused(tmp_path):
    result = hg.train_and_eval({"data": hg.split(small_log()), "model": hg.models.ItemKNN()})
    result.graphs["neighbors"][0] = 10**6
    result.recommender.save(tmp_path)
    with pytest.raises(hg.HgrecError, match="does not fit"):
        hg.load(tmp_path)
