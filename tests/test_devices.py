"""Several devices and several processes give one device's results. The programs lower for GPUs and TPUs."""

import json
import os
import shlex
import socket
import subprocess
import sys
from functools import partial

import jax
import mesh_runs
import numpy as np
import optax
import pytest
from fitted import Fitted, small_log
from mesh_runs import NAMES, USERS
from small_models import SMALL

import hgrec_jax as hg
from hgrec_jax.data.batches import placeholder_batch
from hgrec_jax.devices import Devices
from hgrec_jax.evaluation import ranker
from hgrec_jax.evaluation.top_k import masked_top_k
from hgrec_jax.training import loop
from hgrec_jax.training.step import State, make_steps


def on_devices(count):
    return os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(count)}


@pytest.fixture(scope="module")
def alone():
    return {name: hg.train_and_eval(mesh_runs.config(name)) for name in NAMES}


@pytest.fixture(scope="module", params=[(1, 4), (2, 1)], ids=["4 devices", "2 processes"])
def spread(request, tmp_path_factory):
    """The run folders, what each process found, and the number of devices."""
    (processes, each), folder = request.param, tmp_path_factory.mktemp("mesh")
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    joins = [[address, str(n), str(processes)] for n in range(processes)] if processes > 1 else [[]]
    command = [sys.executable, mesh_runs.__file__, folder]
    running = [subprocess.Popen([*command, *join], env=on_devices(each)) for join in joins]
    try:
        assert [process.wait(600) for process in running] == [0] * processes
    finally:
        for process in running:
            process.kill()
    found = [json.loads((folder / f"process_{n}.json").read_text()) for n in range(processes)]
    return folder, found, processes * each


@pytest.mark.parametrize("name", NAMES)
def test_a_mesh_gives_one_devices_losses_metrics_and_lists(spread, alone, name):
    folder, found, devices = spread
    lists = alone[name].recommender.recommend(USERS)["item"].tolist()
    for run in (process[name] for process in found):
        for key, expected in mesh_runs.figures(alone[name]).items():
            np.testing.assert_allclose(run["figures"][key], expected, 1e-4, 1e-6, err_msg=key)
        assert run["lists"] == lists
        assert run["shares"] == pytest.approx([1 / devices] * 2)

    loaded = hg.load(folder / name)
    assert loaded.recommend(USERS)["item"].tolist() == lists
    np.testing.assert_allclose(loaded.item_vectors(), alone[name].recommender.item_vectors(), 1e-3, 1e-4)


def test_a_model_from_one_device_serves_on_three(alone, tmp_path):
    alone["HGCL"].recommender.save(tmp_path)
    command = [sys.executable, "-m", "hgrec_jax", "recommend", tmp_path, "--all-users", "-k=3", "--mesh=3"]
    lines = subprocess.run(command, env=on_devices(3), capture_output=True, text=True, check=True).stdout
    expected = alone["HGCL"].recommender.recommend(alone["HGCL"].recommender.users, k=3)
    assert [line.split(",")[2] for line in lines.splitlines()[1:]] == expected["item"].tolist()


def test_a_run_on_a_mesh_resumes_to_the_unbroken_result(ring_config, ring_result, tmp_path, interrupt):
    config = ring_config | {"mesh": 1}
    interrupt(config, tmp_path, before_epoch=2)
    result = hg.train_and_eval(config, tmp_path)
    np.testing.assert_allclose(result.history["loss/rank"], ring_result.history["loss/rank"], 1e-4)


@pytest.mark.parametrize(
    ("mesh", "message"), [(999, "asks for 999 devices"), ("both", "mesh must be"), (0, "mesh must be")]
)
def test_a_bad_mesh_is_named(ring_config, mesh, message):
    with pytest.raises(hg.HgrecError, match=message):
        hg.train_and_eval(ring_config | {"mesh": mesh})


def test_a_bad_join_is_named(refusal):
    assert "--join takes" in refusal("run x.py --join 127.0.0.1:1 2 2")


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
        encoded = ranker._apply(run.model, Devices(), "encode", params, graphs)
        score = partial(
            ranker._score, run.model, Devices(), params, encoded, None, np.ones(run.train.n_items)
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


@pytest.mark.parametrize("name", NAMES)
def test_a_second_epoch_compiles_nothing(name, monkeypatch, caplog):
    compiled = []
    monkeypatch.setattr(loop, "_report", lambda *_: compiled.append(caplog.text.count("Compiling")))
    with jax.log_compiles():
        hg.train_and_eval(mesh_runs.config(name) | {"select": "hit@10", "epochs": 3, "steps_per_epoch": 15})
    assert compiled[0] > 0 and compiled == compiled[:1] * 3


def test_a_run_keeps_its_compiled_programs_in_the_users_cache(ring_events, tmp_path):
    ring_events.to_csv(tmp_path / "events.csv", index=False)
    env = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    home = str(tmp_path / "home")
    env |= {"HOME": home, "XDG_CACHE_HOME": home, "JAX_EXPLAIN_CACHE_MISSES": "1"}
    command = [sys.executable, *shlex.split("-m hgrec_jax train events.csv --model popularity --out m")]
    first, second = (
        subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
        for _ in "12"
    )
    assert "PERSISTENT COMPILATION CACHE MISS" in first and "PERSISTENT COMPILATION CACHE MISS" not in second
    assert any(tmp_path.glob("**/hgrec_jax/compiled/*"))
