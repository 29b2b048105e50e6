"""The programs lower for GPUs and TPUs, and their sizes give a CPU's results."""

from functools import partial

import jax
import numpy as np
import optax
import pytest
from fitted import Fitted, small_log
from small_models import SMALL

import hgrec_jax as hg
from hgrec_jax import devices
from hgrec_jax.batching.batches import placeholder_batch
from hgrec_jax.data.histories import Histories
from hgrec_jax.devices import Devices
from hgrec_jax.models.priors import PRIOR
from hgrec_jax.scoring import scorers
from hgrec_jax.scoring.top_k import masked_top_k
from hgrec_jax.training.step import State, make_steps

pytestmark = pytest.mark.slow
ACCELERATORS = ["cuda", "tpu"]


def exported_step(run):
    optimizer = optax.with_extra_args_support(optax.adam(0.1))
    state = State(run.params, jax.eval_shape(optimizer.init, run.params), np.zeros(2, np.uint32), None)
    steps = make_steps(run.settings, optimizer, run.params)
    return jax.export.export(steps, platforms=ACCELERATORS)(
        state, run.graphs, jax.tree.map(lambda leaf: leaf[None], run.batch), 1
    ).mlir_module()


@pytest.mark.parametrize("name", [name for name in SMALL if hasattr(SMALL[name], "dim")])
def test_the_step_and_the_scorer_lower_for_accelerators(name):
    run = Fitted(SMALL[name], small_log())

    @jax.jit
    def lists(params, graphs, queries):
        encoded = run.model.apply(params, graphs, method="encode")
        known = params, encoded, None, graphs.get(PRIOR), np.ones(run.train.n_items)
        score = partial(scorers._score, run.model, Devices(), *known)
        return masked_top_k(
            score(queries, np.zeros(1, bool), None),
            np.zeros((1, 2), np.uint8),
            np.zeros(1, int),
            n_items=run.train.n_items,
            k=3,
        )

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
def small_card(monkeypatch):
    monkeypatch.setattr(devices, "accelerator_bytes", lambda: 6 * 10**9)  # what JAX takes of 8 GB


def test_an_accelerators_sizes_give_the_same_result(ring_config, request):
    config = ring_config | {"batch_size": 8, "epochs": 2}  # 39 steps an epoch
    expected = hg.train_and_eval(config)
    request.getfixturevalue("small_card")
    found = hg.train_and_eval(config)
    assert found.metrics == expected.metrics
    np.testing.assert_allclose(found.history["loss/rank"], expected.history["loss/rank"], 1e-5)


def test_gowallas_shape_takes_few_calls_on_an_accelerator(small_card):
    lengths = np.random.default_rng(0).geometric(1 / 27, 29_858)
    histories = Histories(users=lengths * 0, starts=lengths * 0, stops=lengths, items=np.zeros(1000, int))
    blocks = list(scorers.Scorer(popularity=np.ones(40_981), history_length=50).blocks(histories))
    assert len(blocks) <= 32
    assert set(np.concatenate([rows for rows, _ in blocks])) == set(range(29_858))


@pytest.mark.parametrize(("version", "warns"), [("0.10.1", False), ("0.10.2", True), ("0.11.0", True)])
def test_a_slow_jax_on_a_gpu_gets_a_warning(monkeypatch, caplog, version, warns):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "__version__", version)
    devices.warn_about_a_slow_jax()
    assert ("slower on a GPU" in caplog.text) == warns
