"""The programs lower for GPUs and TPUs, and their sizes give a CPU's results."""

from dataclasses import replace

import jax
import numpy as np
import optax
import pandas as pd
import pytest
import two_habits
from fitted import Fitted, small_log
from small_models import SMALL

import hgrec_jax as hg
from hgrec_jax import devices, testing
from hgrec_jax.batching.batches import placeholder_batch
from hgrec_jax.data.histories import Histories
from hgrec_jax.devices import Devices
from hgrec_jax.models.transforms.priors import PRIOR
from hgrec_jax.ranking import scorers
from hgrec_jax.ranking.blend import BlendScorer
from hgrec_jax.ranking.device_scores import leaders
from hgrec_jax.ranking.signals import Signals
from hgrec_jax.serving.recommender import Recommender
from hgrec_jax.training.step import State, Step, several_steps

pytestmark = pytest.mark.slow
ACCELERATORS = ["cuda", "tpu"]


def exported_step(run):
    optimizer = optax.with_extra_args_support(optax.adam(0.1))
    state = State(run.params, jax.eval_shape(optimizer.init, run.params), np.zeros(2, np.uint32), None)
    steps = several_steps(Step(run.settings, run.objective.loss, optimizer, run.params))
    return jax.export.export(steps, platforms=ACCELERATORS)(
        state, run.graphs, jax.tree.map(lambda leaf: leaf[None], run.batch), 1
    ).mlir_module()


@pytest.mark.parametrize("name", [name for name in SMALL if hasattr(SMALL[name], "dim")])
def test_the_step_and_the_scorer_lower_for_accelerators(name):
    run = Fitted(
        SMALL[name], small_log(), hide_targets=SMALL[name].recipe(small_log()).get("hide_targets", False)
    )

    @jax.jit
    def lists(params, graphs, queries):
        encoded = run.model.apply(params, graphs, method="encode")
        scores = scorers._score(
            run.model, Devices(), True, params, encoded, None, graphs.get(PRIOR), queries, None
        )
        return leaders(3, scores, np.zeros((1, 2), np.uint8))

    scorer = jax.export.export(lists, platforms=ACCELERATORS)(
        run.params, run.graphs, placeholder_batch().queries
    )
    for program in (exported_step(run), scorer.mlir_module()):
        assert "stablehlo" in program and "callback" not in program


def test_precision_reaches_the_matrix_products():
    exact, reduced = (
        exported_step(Fitted(SMALL["SASRec"], small_log(), precision=precision))
        for precision in ("float32", "bfloat16")
    )
    assert "HIGHEST" in exact and "HIGHEST" not in reduced


@pytest.fixture
def products(tmp_path):
    """A function for the matrix products of all that was compiled, with JAX's own default precision."""
    jax.clear_caches()
    before = {name: jax.config.values[name] for name in ("jax_default_matmul_precision", "jax_dump_ir_to")}
    jax.config.update("jax_default_matmul_precision", None)
    jax.config.update("jax_dump_ir_to", str(tmp_path))
    yield lambda: [
        (file.name, line)
        for file in tmp_path.glob("*.mlir")
        for line in file.read_text().splitlines()
        if "stablehlo.dot_general" in line
    ]
    for name, value in before.items():
        jax.config.update(name, value)


def test_no_product_is_left_to_a_gpus_default_precision(ring_config, products):
    """That default is TensorFloat-32, which keeps three digits."""
    hg.train_and_eval(ring_config | {"gradient_shares": True})
    hg.blend(two_habits.members(), data=hg.split(hg.read_interactions(two_habits.two_habits())))
    testing.queries_stand_alone(SMALL["MatrixFactorization"])
    assert products()
    assert {program for program, line in products() if "HIGHEST" not in line} == set()


@pytest.fixture
def small_card(monkeypatch):
    monkeypatch.setattr(devices, "accelerator_bytes", lambda: 6 * 10**9)  # what JAX takes of 8 GB


def test_an_accelerators_sizes_give_the_same_result(ring_config, request):
    config = ring_config | {"batch_size": 8, "epochs": 2}  # 39 steps an epoch
    expected = hg.train_and_eval(config)
    request.getfixturevalue("small_card")
    found = hg.train_and_eval(config)
    assert found.metrics == expected.metrics
    pd.testing.assert_frame_equal(found.lists, expected.lists, rtol=1e-4)
    np.testing.assert_allclose(found.history["loss/rank"], expected.history["loss/rank"], 1e-5)


def test_a_blend_and_its_rules_give_the_same_lists_with_scores_left_on_the_device(request):
    data = hg.split(hg.read_interactions(two_habits.two_habits()))
    members = two_habits.members() | {"filter": {"model": hg.models.GraphFilter(rank=4, history=4)}}
    scorers_of = {
        name: scorers.ModelScorer.untrained(own["model"], data.train) for name, own in members.items()
    }
    signals = Signals.of(data.train, pace=1e12, history=50, by_period=False)
    ones = np.ones(9 + sum(signals.sizes.values()))
    ranker = {"mean": 0 * ones, "scale": ones, "linear": ones, "spreads": np.ones(3)}
    ranker |= {"hidden": 0 * ones[:, None], "bias": np.zeros(1), "output": np.zeros(1)}

    def lists():
        fresh = {name: replace(own) for name, own in scorers_of.items()}
        blend = BlendScorer.of(fresh, signals, ranker, exclude_seen=True)
        recommender = Recommender.of(blend, data.log, data.train, exclude_seen=True)
        return blend, recommender.recommend(recommender.users[:20], k=60, allow=recommender.items[::2])

    on_host, expected = lists()
    assert on_host.compiled_length is None
    request.getfixturevalue("small_card")
    on_device, found = lists()
    assert on_device.compiled_length == 4
    assert (found["item"] == expected["item"]).mean() > 0.98  # rounding can swap a member's equal ranks


def test_gowallas_shape_takes_few_calls_on_an_accelerator(small_card):
    lengths = np.random.default_rng(0).geometric(1 / 27, 29_858)
    histories = Histories(users=lengths * 0, starts=lengths * 0, stops=lengths, items=np.zeros(1000, int))
    blocks = list(scorers.Scorer(popularity=np.ones(40_981), history_length=50).blocks(histories))
    assert len(blocks) <= 32
    assert set(np.concatenate([rows for rows, _ in blocks])) == set(range(29_858))


@pytest.mark.parametrize(
    ("platform", "change", "same"),
    [("cpu", 0, True), ("cpu", 1e-6, False), ("gpu", 1e-6, True), ("gpu", 1e-3, False)],
)
def test_a_saved_models_scores_may_differ_by_rounding_only_on_an_accelerator(
    monkeypatch, platform, change, same
):
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    lists = pd.DataFrame(
        {"query": 0, "rank": [1, 2], "item": ["a", "b"], "score": [2.0, 1.0], "source": "model"}
    )
    assert testing._are_same_lists(lists.assign(score=lists["score"] + change), lists) == same


@pytest.mark.parametrize(("version", "warns"), [("0.10.1", False), ("0.10.2", True), ("0.11.0", True)])
def test_a_slow_jax_on_a_gpu_gets_a_warning(monkeypatch, caplog, version, warns):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "__version__", version)
    devices.warn_about_a_slow_jax()
    assert ("slower on a GPU" in caplog.text) == warns
