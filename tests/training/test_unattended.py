"""Kills, full disks, reruns and warm starts."""

import signal
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
import optax
import pandas as pd
import pytest

import hgrec_jax as hg
from hgrec_jax.errors import CannotResume, FolderBusy
from hgrec_jax.training import limits, run_folder

# SASRec has dropout, so its random key must resume too.
FLAGS = "--set epochs=4 --set model.dim=8 --set model.history=4 --set model.blocks=1 --set patience=none"
TRAIN = f"train events.csv --model sasrec --out model --refit {FLAGS}"

# The command, in a process that sends itself a signal at the given call of a function.
SIGNALLED = """\
import os, pkgutil, sys
from hgrec_jax.cli import main

owner, name, call, number = pkgutil.resolve_name(sys.argv[1]), sys.argv[2], *map(int, sys.argv[3:5])
original, calls = getattr(owner, name), []

def signalling(*arguments, **options):
    calls.append(1)
    if len(calls) == call:
        os.kill(os.getpid(), number)
    return original(*arguments, **options)

setattr(owner, name, signalling)
sys.exit(main(sys.argv[5:]))
"""
EPOCH, SYNC = ("hgrec_jax.training.trainer:Trainer", "train_epoch"), ("os", "fsync")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, ring_events):
    monkeypatch.chdir(tmp_path)
    ring_events.to_csv("events.csv", index=False)


def signalled(line, function, call, number=signal.SIGKILL):
    command = [sys.executable, "-c", SIGNALLED, *function, str(call), str(int(number)), *line.split()]
    return subprocess.run(command, capture_output=True, text=True)


def outcomes():
    return pd.read_json("model/runs.jsonl", lines=True)["outcome"].tolist()


def lists(folder="model", model=None):
    return hg.load(folder, model=model).recommend(["u0", "u1", "u2"])


@pytest.mark.slow
def test_after_kills_in_training_and_in_saves_a_rerun_gives_the_unbroken_result(hgrec):
    hgrec(TRAIN.replace("--out model", "--out unbroken"))
    hgrec("train events.csv --model popularity --out model")
    yesterday = Path("model/model.npz").read_bytes()

    # In epoch 3; in the save of epoch 4's checkpoint; in the refit; in the save of the model.
    kills = [(EPOCH, 3), (SYNC, 4), (EPOCH, 3), (("hgrec_jax.storage.saved_model", "write_archive"), 1)]
    for function, call in kills:
        assert signalled(TRAIN, function, call).returncode == -signal.SIGKILL
        assert Path("model/model.npz").read_bytes() == yesterday
    # The new model is written, and not in place.
    assert signalled(TRAIN, ("hgrec_jax.training.run_folder", "_copy_run"), 1).returncode == -signal.SIGKILL
    assert Path("model/model.npz").read_bytes() == yesterday

    output = hgrec(TRAIN)
    assert "resuming" in output.err and "epoch 1:" not in output.err
    assert lists().equals(lists("unbroken")) and not Path("model/checkpoint.npz").exists()
    history, unbroken = (
        pd.read_csv(f"{name}/history.csv").drop(columns="seconds") for name in ("model", "unbroken")
    )
    assert history.equals(unbroken)
    assert outcomes() == ["published", *["killed"] * 5, "published"]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_and_sigterm_keep_the_best_model_so_far(number):
    child = signalled(TRAIN, EPOCH, 3, number)
    assert child.returncode == 128 + number and "Traceback" not in child.stderr
    assert set(lists()["source"]) == {"model"} and outcomes() == ["interrupted"]


@pytest.mark.slow
@pytest.mark.parametrize("joins", [False, True])
def test_sigterm_leaves_no_copy_of_the_log(tmp_path, monkeypatch, joins):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    with socket.create_server(("127.0.0.1", 0)) as free:
        flags = f"--join 127.0.0.1:{free.getsockname()[1]} 0 1" * joins
    child = signalled(f"{TRAIN} {flags}", ("hgrec_jax.reading.file_types", "copy_text"), 1, signal.SIGTERM)
    assert child.returncode == 143 and child.stderr.endswith("hgrec: interrupted\n")
    assert not list(scratch.iterdir())


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("train events.csv --model itemknn --out model", "model/model.npz"),
        ("recommend model --all-users --out lists.csv", "lists.csv"),
    ],
)
@pytest.mark.slow
def test_a_full_disk_costs_no_earlier_file(hgrec, line, file):
    hgrec("train events.csv --model popularity --out model")
    hgrec("recommend model --users u1 --out lists.csv")
    before, names = Path(file).read_bytes(), sorted(Path().rglob("*"))
    limited = (
        "import jax, resource, sys; from hgrec_jax.cli import main\n"
        "jax.config.update('jax_enable_compilation_cache', False)\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000)); sys.exit(main())"
    )
    child = subprocess.run([sys.executable, "-c", limited, *line.split()], capture_output=True, text=True)
    assert child.returncode == 5 and "free some space" in child.stderr and "Traceback" not in child.stderr
    assert Path(file).read_bytes() == before and sorted(Path().rglob("*")) == names


def test_a_second_run_on_a_folder_is_turned_away(ring_config, refusal):
    with run_folder.held(Path("model")):
        with pytest.raises(FolderBusy):
            hg.train_and_eval(ring_config, "model")
        assert "another run" in refusal("train events.csv --model popularity --out model", expected=3)
    hg.train_and_eval(ring_config, "model")


def test_a_half_trained_model_never_replaces_a_whole_one(ring_config, interrupt):
    hg.train_and_eval(ring_config, "model")
    before = lists(model=(model := ring_config["model"]))
    half = interrupt(ring_config, "model", before_epoch=2)
    assert lists(model=model).equals(before) and not lists("model/interrupted.npz", model).equals(before)
    assert lists("model/interrupted.npz", model).equals(half.recommend(["u0", "u1", "u2"]))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda events: {"seed": 1}, "other seed"),
        (lambda events: {"data": hg.split(hg.read_interactions(events[1:]))}, "other data"),
        (lambda events: {"optimizer": optax.adam(0.02)}, "another optimizer"),
    ],
)
@pytest.mark.slow
def test_a_rerun_refuses_a_change_unless_told_to_restart(ring_config, ring_events, interrupt, change, cause):
    config = ring_config | {"optimizer": optax.adam(0.01)}
    interrupt(config, "model", before_epoch=2)
    changed = config | change(ring_events)
    with pytest.raises(CannotResume, match=f"{cause}.*--restart"):
        hg.train_and_eval(changed, "model")
    restarted = hg.train_and_eval(changed, "model", restart=True)
    jax.tree.map(np.testing.assert_array_equal, restarted.params, hg.train_and_eval(changed).params)


@pytest.mark.slow
def test_a_run_keeps_its_sizes_when_a_later_release_retunes_the_recipe(
    ring_config, ring_result, interrupt, monkeypatch
):
    interrupt(ring_config, "model", before_epoch=2)
    recipe = ring_config["model"].recipe(None) | {"batch_size": 16, "epochs": 7, "negatives": {"shared": 5}}
    monkeypatch.setattr(type(ring_config["model"]), "recipe", lambda *_: recipe)
    with pytest.raises(CannotResume, match="other negatives and batch_size and epochs"):
        hg.train_and_eval(ring_config, "model")  # in one release, this is the user's own change

    monkeypatch.setattr("hgrec_jax.training.run_key._source_digest", lambda *_: "another release's source")
    with pytest.raises(CannotResume, match="other epochs;"):
        hg.train_and_eval(ring_config | {"epochs": 7}, "model")
    jax.tree.map(
        np.testing.assert_array_equal, hg.train_and_eval(ring_config, "model").params, ring_result.params
    )


@pytest.mark.slow
def test_init_from_carries_rows_over_by_raw_id(ring_events):
    def trained(events, folder=None, **config):
        config |= {
            "data": hg.split(hg.read_interactions(events)),
            "model": hg.models.MatrixFactorization(dim=4),
        }
        return hg.train_and_eval(config | {"epochs": 1}, folder).recommender

    yesterday = trained(ring_events, "model")
    today = ring_events.replace({"u0": "a new user", "005": "0 new item"})
    still = partial(trained, today, optimizer=optax.sgd(0.0))
    warm, cold = still(init_from="model"), still()
    for table, new in (("user_vectors", "a new user"), ("item_vectors", "0 new item")):
        before, after, fresh = (getattr(model, table)() for model in (yesterday, warm, cold))
        assert after.drop(new).equals(before.loc[after.index.drop(new)])
        assert after.loc[new].equals(fresh.loc[new])


@pytest.mark.slow
def test_a_nightly_command_starts_from_its_own_folder_once_there_is_a_model(hgrec):
    line = "train events.csv --model matrixfactorization --out model --init-from model --set epochs=1"
    assert "starts from scratch" in hgrec(line).err
    first = lists()
    assert "starts from scratch" not in hgrec(f"{line} --no-gate").err and not lists().equals(first)


def test_a_new_model_never_stands_beside_the_old_runs_records(hgrec, monkeypatch):
    hgrec("train events.csv --model popularity --out model")
    monkeypatch.setattr(run_folder, "replacing", lambda _: sys.exit("killed once the model is in place"))
    with pytest.raises(SystemExit):
        hgrec("train events.csv --model itemknn --out model")
    assert "ItemKNN" in repr(hg.load("model"))
    assert {path.name for path in Path("model").iterdir()} == {
        ".lock",
        "model.npz",
        "previous",
        "runs.jsonl",
        "versions.json",
    }


@pytest.mark.parametrize(
    ("own", "file"),
    [
        ("0::/slurm/job_7/step_0", "slurm/job_7/memory.max"),
        ("4:cpu,memory:/job", "memory/job/memory.limit_in_bytes"),
    ],
)
def test_the_memory_limit_is_that_of_the_processs_own_cgroup(tmp_path, monkeypatch, own, file):
    for name, text in {"own": own, file: "12345\n", "memory.max": "max\n", "other/memory.max": "5\n"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(limits, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(limits, "accelerator_bytes", lambda: None)
    monkeypatch.setattr(limits, "_CGROUP_ROOT", tmp_path)
    assert limits.memory_limit() == 12345
