import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from servers import items, served_by

ROOT = Path(__file__).parents[2]


def call(*command, **options):
    child = subprocess.run(command, capture_output=True, text=True, **options)
    assert child.returncode == 0, child.stdout + child.stderr
    return child.stdout


def test_the_pins_lie_in_the_supported_ranges():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = (ROOT / "requirements.txt").read_text().splitlines()
    pins = [line.partition(";")[0].split("==") for line in lines if not line.startswith("#")]
    extras = project["optional-dependencies"]
    for wanted in map(Requirement, project["dependencies"] + extras["test"] + extras["serve"]):
        versions = [version for name, version in pins if name == wanted.name]
        assert versions and all(version in wanted.specifier for version in versions)


@pytest.mark.slow
def test_a_wheel_runs_an_experiment_outside_the_checkout(tmp_path, ring_events):
    # A copy is built, since a build leaves files in its source and picks up those of earlier ones.
    source, site, work = tmp_path / "source", tmp_path / "site", tmp_path / "my work"
    shutil.copytree(ROOT / "hgrec_jax", source / "hgrec_jax", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    call(sys.executable, "-m", "build", "--wheel", "--no-isolation", source)
    (wheel,) = source.glob("dist/*.whl")
    call(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel)
    assert (site / "hgrec_jax/py.typed").is_file()
    modules = [{path.relative_to(top) for path in top.glob("hgrec_jax/**/*.py")} for top in (site, source)]
    assert modules[0] == modules[1]

    work.mkdir()
    experiment = (ROOT / "experiments/selfgnn_gowalla.py").read_text()
    (work / "mine.py").write_text(
        f"{experiment}\nassert hg.__file__.startswith({str(site)!r}), hg.__file__\n"
    )
    checkins = (
        f"{user[1:]}\t{time:%FT%TZ}\t40.7\t-73.9\t{item}\n" for user, item, time in ring_events.values
    )
    (work / "checkins.txt.gz").write_bytes(gzip.compress("".join(checkins).encode()))

    def hgrec(line):
        return call(site / "bin/hgrec", *line.split(), cwd=work, env=os.environ | {"PYTHONPATH": str(site)})

    tiny = ["epochs=1", "steps_per_epoch=2", "loss_weights.denoise=0", "model.dim=4", "model.heads=1"]
    tiny += ["model.intervals=2", "model.layers=1", "model.history=4", "model.gru=false"]
    result = json.loads(hgrec(f"run mine.py --data checkins.txt.gz --json --set {' --set '.join(tiny)}"))
    assert (result["model"], result["protocol"]["queries"]) == ("SelfGNN", 61)
    lists = hgrec("recommend runs/mine --users 1,2 -k 3").splitlines()
    assert len(lists) == 7 and all(line.endswith(",model") for line in lists[1:])
    with served_by(
        [site / "bin/hgrec"], "runs/mine", cwd=work, env=os.environ | {"PYTHONPATH": str(site)}
    ) as client:
        assert items(client.get("/recommend", user=1, k=3)) == [line.split(",")[2] for line in lists[1:4]]


@pytest.mark.parametrize("extra", ["cuda", "cuda12"])
def test_the_gpu_installs_avoid_the_slow_versions_of_jax(extra):
    (wanted,) = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"][
        extra
    ]
    versions = ["0.10.1", "0.10.2", "0.11.0", "0.11.1", "0.12.2"]
    assert list(Requirement(wanted).specifier.filter(versions)) == ["0.10.1", "0.11.1", "0.12.2"]
    commands = call("make", "--dry-run", "--assume-old=.venv/.ready", extra, cwd=ROOT)
    assert re.findall(r"jax\[.*?\]==([\d.]+)", commands) == ["0.10.1", "0.11.2"]
    assert 'jax==0.11.2; python_version >= "3.12"' in (ROOT / "requirements.txt").read_text()


@pytest.mark.parametrize(("card", "chosen"), [(True, False), (True, True), (False, False)])
def test_make_says_how_to_use_an_nvidia_card(tmp_path, card, chosen):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nexit {int(not card)}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    env = os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    command = ["make", "card-hint", f"CUDA_CHOICE={tmp_path if chosen else tmp_path / 'none'}"]
    said = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, check=True).stderr
    assert ("run make cuda" in said) == (card and not chosen)
