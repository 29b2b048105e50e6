"""The programs lower for GPUs and TPUs."""

from functools import partial

import jax
import numpy as np
import optax
import pytest
from fitted import Fitted, small_log
from small_models import SMALL

from hgrec_jax.batching.batches import placeholder_batch
from hgrec_jax.devices import Devices
from hgrec_jax.scoring import scorers
from hgrec_jax.scoring.top_k import masked_top_k
from hgrec_jax.training import loop
from hgrec_jax.training.step import State, make_steps

pytestmark = pytest.mark.slow
ACCELERATORS = ["cuda", "tpu"]


def exported_step(run):
    optimizer = optax.with_extra_args_support(optax.adam(0.1))
    state = State(run.params, jax.eval_shape(optimizer.init, run.params), np.zeros(2, np.uint32))
    steps = make_steps(run.settings, optimizer, run.params)
    return jax.export.export(steps, platforms=ACCELERATORS)(
        state, run.graphs, loop._stacked([run.batch]), 1
    ).mlir_module()


@pytest.mark.parametrize("name", [name for name in SMALL if hasattr(SMALL[name], "dim")])
def test_the_step_and_the_scorer_lower_for_accelerators(name):
    run = Fitted(SMALL[name], small_log())

    @jax.jit
    def lists(params, graphs, queries):
        encoded = scorers._apply(run.model, Devices(), "encode", params, graphs)
        score = partial(
            scorers._score, run.model, Devices(), params, encoded, None, np.ones(run.train.n_items)
        )
        return masked_top_k(
            score(queries, np.zeros(1, bool)), np.zeros((1, 2), np.uint8), np.zeros(1, int), 3
        )

    scorer = jax.export.export(lists, platforms=ACCELERATORS)(
        run.params, run.graphs, placeholder_batch().queries
    )
    for program in (exported_step(run), scorer.mlir_module()):
        assert "stablehlo" in program and "cpu_csr" not in program and "callback" not in program


def test_precision_reaches_the_matrix_products():
    exact, reduced = (
        exported_step(Fitted(SMALL["SASRec"], small_log(), precision=precision))
        for precision in ("float32", "bfloat16")
    )
    assert "HIGHEST" in exact and "HIGHEST" not in reduced
