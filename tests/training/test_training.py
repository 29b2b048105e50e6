import json
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import rax

import hgrec_jax as hg
from hgrec_jax.evaluation.evaluator import Evaluator
from hgrec_jax.models.terms import Term
from hgrec_jax.splits.methods import TEST, VALIDATION
from hgrec_jax.training import loop
from hgrec_jax.training.config import resolve
from hgrec_jax.training.experiment import with_changes
from hgrec_jax.training.loss import _apply_loss


@pytest.fixture
def run(ring_config):
    return lambda workdir=None, **changes: hg.train_and_eval(ring_config | changes, workdir)


def flat(params):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(params)])


def same(first, second):
    return np.array_equal(flat(first.params), flat(second.params))


def test_it_learns_and_reports_popularity_beside_it(ring_result):
    assert ring_result.metrics["hit@3"] > 0.9 > 0.4 > ring_result.baselines["popularity"]["hit@3"]
    assert list(ring_result.metrics) == ["hit@3", "ndcg@10"]
    assert ring_result.history["loss/rank"].is_monotonic_decreasing
    assert all(word in repr(ring_result) for word in ("Dot", "popularity", "leave-last-out", "Ranking: full"))


def test_the_seed_decides_the_result(run, ring_result):
    again = run(seed=np.int64(0), negatives=np.int64(4))
    assert same(again, ring_result) and again.metrics == ring_result.metrics
    assert again.history.drop(columns="seconds").equals(ring_result.history.drop(columns="seconds"))
    assert not same(run(seed=1), ring_result)


def own_loss(scores, labels, *, where):
    return jnp.mean((scores - labels) ** 2, where=where)


@pytest.mark.parametrize(
    ("loss", "is_softmax"),
    [
        (own_loss, False),
        (optax.losses.ranking_softmax_loss, True),
        (optax.losses.softmax_cross_entropy, True),  # a value for each row
        (optax.losses.sigmoid_binary_cross_entropy, False),  # a value for each element, and no mask
        (rax.pairwise_logistic_loss, False),
    ],
)
@pytest.mark.slow
def test_any_loss_replaces_a_term(run, ring_result, loss, is_softmax):
    result = run(losses={"rank": loss})
    assert result.metrics["hit@3"] > 0.7 and "loss/l2" in result.history
    assert np.allclose(result.history["loss/rank"], ring_result.history["loss/rank"], 1e-3) == is_softmax


@pytest.mark.parametrize("loss", [optax.losses.softmax_cross_entropy, optax.losses.squared_error])
def test_padding_has_no_effect_on_a_loss_that_is_not_reduced(loss):
    scores, labels = np.array([[2.0, 1, 9], [9, 9, 9]]), np.array([[1.0, 0, 0]] * 2)
    where = np.array([[True, True, False], [False] * 3])
    value, gradient = jax.jit(
        jax.value_and_grad(lambda scores: _apply_loss("rank", loss, Term(scores, labels, where=where)))
    )(scores)
    assert value == pytest.approx(1 if loss is optax.losses.squared_error else np.log(1 + 1 / np.e))
    assert np.array_equal(gradient != 0, where)


def test_an_optimizer_is_an_object_or_a_function(run, ring_result):
    calls = []

    def scheduled(learning_rate, steps_per_epoch, epochs):
        calls.append((learning_rate, steps_per_epoch, epochs))
        return optax.adam(learning_rate)

    assert same(run(optimizer=scheduled), ring_result)
    assert calls == [(0.05, 5, 3)]
    assert same(run(optimizer=optax.adam(0.05)), ring_result)
    assert not same(run(optimizer=partial(optax.adamw, weight_decay=0.1)), ring_result)


def test_an_optimizer_may_read_the_loss_and_keep_the_parameters(run):
    optimizer = optax.chain(optax.contrib.schedule_free_adamw(0.1), optax.contrib.reduce_on_plateau())
    assert run(optimizer=optimizer).metrics["hit@3"] > 0.7


def test_a_rate_beside_an_optimizer_object_gets_a_warning(ring_config, caplog):
    resolve(ring_config | {"optimizer": optax.sgd(1.0), "learning_rate": 0.1})
    assert "learning_rate is not used" in caplog.text


@pytest.mark.parametrize("steps_per_epoch", [1, 100])
def test_the_stock_schedules(steps_per_epoch):
    def rates(optimizer):
        def step(state, _):
            update, state = optimizer.update(1.0, state, 0.0)
            return state, -update  # with a constant gradient, Adam moves by its rate

        return jax.jit(lambda: jax.lax.scan(step, optimizer.init(0.0), length=3 * steps_per_epoch)[1])()

    cosine = np.array(rates(hg.optimizers.adam_cosine(0.1, steps_per_epoch, 3)))
    assert cosine.max() == pytest.approx(0.1, rel=1e-3) and cosine[-1] < 0.03
    assert cosine.argmax() == 9 * steps_per_epoch // 100
    decay = rates(hg.optimizers.adam_step_decay(0.1, steps_per_epoch, 3, factor=0.5))
    np.testing.assert_allclose(decay, np.repeat([0.1, 0.05, 0.025], steps_per_epoch), rtol=1e-3)


@pytest.mark.parametrize("negatives", [1, {"shared": 10}, {"shared": 10, "popularity": 0.75}, "all"], ids=str)
@pytest.mark.slow
def test_every_form_of_negatives_learns(run, ring_result, negatives):
    result = run(negatives=negatives)
    assert result.metrics["hit@3"] > 0.7 and not same(result, ring_result)


def test_a_term_of_weight_zero_is_not_computed(run, ring_result):
    result = run(losses={"l2": lambda *arrays: 1 / 0}, loss_weights={"l2": 0})
    assert "loss/l2" not in result.history
    assert np.abs(flat(result.params)).sum() > np.abs(flat(ring_result.params)).sum()


def test_steps_per_epoch_only_moves_the_ends_of_epochs(ring_config):
    def params(**changes):
        settings = resolve(ring_config | changes)
        return flat(loop.fit(settings, settings.data.train, None).scorer.params)

    assert np.array_equal(params(epochs=2), params(epochs=1, steps_per_epoch=10))


class Scripted:
    """A validation part whose scores are given."""

    def __init__(self, *scores):
        self.scores, self.params, self.candidates = scores, [], None

    def warm_up(self, scorer, metrics):
        pass

    def evaluate(self, scorer, metrics):
        self.params.append(flat(scorer.params))
        return {"ndcg@10": self.scores[len(self.params) - 1]}


@pytest.mark.parametrize(("patience", "epochs", "best"), [(2, 4, 2), (None, 6, 5)])
def test_early_stopping_keeps_the_best_epoch(ring_config, patience, epochs, best):
    settings = resolve(ring_config | {"epochs": 6, "patience": patience})
    validation = Scripted(0.1, 0.3, 0.2, 0.3, 0.9, 0.0)
    chosen = loop.fit(settings, settings.data.train, validation)
    assert (len(chosen.history), chosen.best_epoch) == (epochs, best)
    assert np.array_equal(flat(chosen.scorer.params), validation.params[best - 1])
    assert not np.array_equal(flat(chosen.scorer.params), validation.params[-1])


def test_refit_trains_again_with_the_validation_events_for_the_chosen_epochs(run, ring_config):
    # The score never changes, so the first epoch is chosen.
    result = run(refit=True, select="hit@30")
    data = ring_config["data"]
    expected = loop.fit(resolve(ring_config | {"epochs": 1}), data.log.select(data.parts != TEST), None)
    assert (result.best_epoch, len(result.history), result.protocol["refit"]) == (1, 3, True)
    assert np.array_equal(flat(result.params), flat(expected.scorer.params))


@pytest.mark.parametrize("refit", [False, True])
def test_with_nothing_to_select_there_is_one_training_and_no_validation(run, ring_config, refit):
    result, data = run(select=None, refit=refit), ring_config["data"]
    expected = loop.fit(
        resolve(ring_config), data.log.select(data.parts != TEST) if refit else data.train, None
    )
    assert (result.best_epoch, result.validation) == (3, {})
    assert np.array_equal(flat(result.params), flat(expected.scorer.params))
    assert "chosen" not in repr(result) and ("validation events too" in repr(result)) == refit


def test_the_test_part_is_scored_once_and_last(run, monkeypatch):
    scored = []

    class Spy(Evaluator):
        def __init__(self, split, part, *args, **options):
            super().__init__(split, part, *args, **options)
            self.part = part

        def scores(self, scorer, metrics, **options):
            scored.append((self.part, type(scorer.model).__name__))
            return super().scores(scorer, metrics, **options)

    monkeypatch.setattr("hgrec_jax.training.run.Evaluator", Spy)
    run()
    assert scored == [*[(TEST, "Popularity")] * 2, *[(VALIDATION, "Dot")] * 3, (TEST, "Dot")]


def test_test_events_change_no_parameter(run, ring_config, ring_result):
    data = ring_config["data"]
    changed = replace(data.log, items=np.where(data.parts == TEST, 0, data.log.items))
    result = run(data=replace(data, log=changed))
    assert same(result, ring_result) and result.metrics != ring_result.metrics


def test_a_second_epoch_compiles_nothing(run, monkeypatch, caplog):
    compiled = []
    monkeypatch.setattr(loop, "_report", lambda *_: compiled.append(caplog.text.count("Compiling")))
    with jax.log_compiles():
        run(steps_per_epoch=11)
    assert compiled[0] > 0 and compiled == compiled[:1] * 3


def test_the_run_folder(run, tmp_path):
    result = run(tmp_path, losses={"rank": partial(hg.losses.softmax)}, eval_negatives=5)
    names = {"config.json", "versions.json", "history.csv", "metrics.json", "model.npz", ".lock"}
    assert {path.name for path in tmp_path.iterdir()} == names
    config, versions, metrics = (
        json.loads((tmp_path / f"{name}.json").read_text()) for name in ("config", "versions", "metrics")
    )
    assert config["model"] == {"name": "Dot", "dim": 8}
    assert config["losses"] == {
        "rank": {"function": "hgrec_jax.losses.softmax"},
        "l2": "hgrec_jax.losses.squared_norm",
    }
    assert (config["batch_size"], config["seed"], versions["jax"]) == (64, 0, jax.__version__)
    assert (metrics["metrics"], metrics["baselines"]) == (result.metrics, result.baselines)
    assert metrics["protocol"]["sampled_negatives"] == 5 and "5 sampled negatives" in repr(result)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "history.csv"), result.history)

    run(tmp_path, model=hg.models.Popularity())
    assert "Popularity" in repr(hg.load(tmp_path)) and pd.read_csv(tmp_path / "history.csv").empty


@pytest.mark.parametrize("name", ["config.json", "model.npz"])
def test_a_run_does_not_overwrite_files_that_are_not_a_runs(run, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(hg.HgrecError, match="would be overwritten"):
        run(tmp_path)
    with pytest.raises(hg.HgrecError, match="cannot write"):
        run(tmp_path / name)
    assert (tmp_path / name).read_text() == "mine"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"epoch": 3}, "config key 'epoch'; did you mean 'epochs'"),
        ({"losses": {"rnak": hg.losses.bpr}}, "did you mean 'rank'"),
        ({"loss_weights": {"l22": 1}}, "did you mean 'l2'"),
        ({"negatives": {"share": 5}}, "did you mean 'shared'"),
        ({"metrics": ["ndgc@10"]}, "did you mean 'ndcg'"),
        ({"metrics": "hit@10"}, "must be a list"),
        ({"epochs": 0}, "epochs must be a whole number from 1"),
        ({"seed": 2**32}, "seed must be"),
        ({"negatives": "some"}, "'all'"),
        ({"loss_weights": {"rank": 0, "l2": 0}}, "nothing to train"),
        ({"losses": {"rank": "bpr"}}, "must be a function"),
        ({"losses": {"rank": lambda scores: 0}}, "must take 2 arrays"),
        ({"losses": {"rank": lambda scores, labels: scores.sum()}}, "would count padding"),
        ({"optimizer": "adam"}, "must be an optax optimizer"),
        ({"optimizer": lambda: optax.adam(1)}, r"takes \(learning_rate\) or"),
        ({"optimizer": lambda rate: None}, "must return an optax optimizer"),
        ({"model": hg.models.SelfGNN}, "must be a model object"),
        ({"model": hg.models.Popularity(), "loss_weights": {"rank": 1}}, "has no loss terms"),
        ({"data": "events.csv"}, "must be a split"),
    ],
)
def test_a_bad_config_is_named(run, changes, message):
    with pytest.raises(hg.HgrecError, match=message):
        run(**changes)


def test_a_loss_that_is_not_finite_names_its_term(run):
    # It spoils the parameters, so that from the second step on the other term is not finite either.
    with pytest.raises(hg.HgrecError, match="^loss term 'l2' is not finite in epoch 1"):
        run(losses={"l2": lambda before, after: jnp.sqrt(before).sum()})


def test_changes_reach_keys_fields_and_terms():
    config = {"model": hg.models.SelfGNN(), "loss_weights": {"l2": 1}}
    changes = "model.dim=6 model.heads=3 model.gru=false loss_weights.denoise=1e-3 losses.rank=bpr"
    assert with_changes(
        config, [*changes.split(), "patience=none", "metrics=hit@1,mrr@5", "negatives=all"]
    ) == {
        "model": hg.models.SelfGNN(dim=6, heads=3, gru=False),
        "loss_weights": {"l2": 1, "denoise": 1e-3},
        "losses": {"rank": hg.losses.bpr},
        "patience": None,
        "metrics": ["hit@1", "mrr@5"],
        "negatives": "all",
    }
    assert config == {"model": hg.models.SelfGNN(), "loss_weights": {"l2": 1}}


@pytest.mark.parametrize("name", ["SelfGNN", "DHCN", "HyperRec", "SHT", "HGCL", "LightGCN"])
def test_a_larger_log_gets_larger_batches_and_no_more_passes_over_its_graph(name):
    def sizes(events):
        train = replace(hg.datasets.load("demo"), items=np.broadcast_to(0, events))
        recipe = getattr(hg.models, name).tuned().recipe(train)
        negatives = recipe["negatives"]
        return -(-events // recipe["batch_size"]), negatives["shared"]

    assert sizes(10**7) == sizes(3 * 10**7) and sizes(10**7)[0] <= 96
    assert sizes(2**30)[0] == 2**10  # a larger batch would not fit in memory
