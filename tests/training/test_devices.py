"""Several devices and several processes give one device's results."""

import json
import os
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import mesh_runs
import numpy as np
import pytest
from mesh_runs import ACROSS_PROCESSES, NAMES, USERS

import hgrec_jax as hg

pytestmark = pytest.mark.slow


def on_devices(count):
    return os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(count)}


@pytest.fixture(scope="module")
def alone():
    return {name: hg.train_and_eval(mesh_runs.config(name)) for name in NAMES}


def spread(folder, processes, each):
    """What each process found."""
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
    return [json.loads((folder / f"process_{n}.json").read_text()) for n in range(processes)]


@pytest.mark.parametrize(
    ("processes", "each", "names"),
    [(1, 4, NAMES), (2, 1, ACROSS_PROCESSES)],
    ids=["4 devices", "2 processes"],
)
def test_a_mesh_gives_one_devices_losses_metrics_and_lists(processes, each, names, alone, tmp_path):
    found = spread(tmp_path, processes, each)
    for name in names:
        served = alone[name].recommender
        lists = served.recommend(USERS)["item"].tolist()
        for run in (process[name] for process in found):
            for key, expected in mesh_runs.figures(alone[name]).items():
                np.testing.assert_allclose(
                    run["figures"][key], expected, 1e-4, 1e-6, err_msg=f"{name}: {key}"
                )
            assert run["lists"] == lists, name
            assert run["shares"] == pytest.approx([1 / (processes * each)] * 2), name

        loaded = hg.load(tmp_path / name)
        assert loaded.recommend(USERS)["item"].tolist() == lists, name
        np.testing.assert_allclose(loaded.item_vectors(), served.item_vectors(), 1e-3, 1e-4, err_msg=name)


def test_the_compiler_settings_that_users_have_give_the_same_results(alone):
    """Every other test turns XLA's optimiser off."""
    env = {
        name: value
        for name, value in os.environ.items()
        if name not in ("XLA_FLAGS", "JAX_DISABLE_MOST_OPTIMIZATIONS")
    }
    code = (
        "import json, mesh_runs, hgrec_jax as hg\n"
        "result = hg.train_and_eval(mesh_runs.config('DHCNPlus'))\n"
        "lists = result.recommender.recommend(mesh_runs.USERS)['item'].tolist()\n"
        "print(json.dumps([mesh_runs.figures(result), lists]))"
    )
    figures, lists = json.loads(
        subprocess.check_output([sys.executable, "-c", code], env=env, cwd=Path(mesh_runs.__file__).parent)
    )
    for key, expected in mesh_runs.figures(alone["DHCNPlus"]).items():
        np.testing.assert_allclose(figures[key], expected, 1e-4, 1e-6, err_msg=key)
    assert lists == alone["DHCNPlus"].recommender.recommend(USERS)["item"].tolist()


def test_a_model_from_one_device_serves_on_three(alone, tmp_path):
    alone["HGCLPlus"].recommender.save(tmp_path)
    command = [sys.executable, "-m", "hgrec_jax", "recommend", tmp_path, "--all-users", "-k=3", "--mesh=3"]
    lines = subprocess.run(command, env=on_devices(3), capture_output=True, text=True, check=True).stdout
    expected = alone["HGCLPlus"].recommender.recommend(alone["HGCLPlus"].recommender.users, k=3)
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


def test_a_run_keeps_its_compiled_programs_in_the_users_cache(ring_events, tmp_path):
    ring_events.to_csv(tmp_path / "events.csv", index=False)
    env = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    home = str(tmp_path / "home")
    env |= {"HOME": home, "XDG_CACHE_HOME": home, "JAX_EXPLAIN_CACHE_MISSES": "1"}
    command = [
        sys.executable,
        *shlex.split("-m hgrec_jax train events.csv --model ease --no-gate --out m"),
    ]
    first, second = (
        subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
        for _ in "12"
    )
    assert "PERSISTENT COMPILATION CACHE MISS" in first and "PERSISTENT COMPILATION CACHE MISS" not in second
    assert any(tmp_path.glob("**/hgrec_jax/compiled/*"))
