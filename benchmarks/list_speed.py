"""The rows of `speed.py lists`: lists for all users, beside implicit and RecTools, and one list."""

import json
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import generated
import numpy as np
from measuring import command, seconds
from pages import ROOT

import hgrec_jax as hg
from hgrec_jax.datasets.downloads import data_folder

K, WIDTH = 20, 64
SIZES = {"count": 1_000_000, "users": 100_000, "items": 50_000}
# RecTools needs an older NumPy than ours, so `make bench` gives it an environment of its own.
PEERS = {"implicit": Path(sys.executable), "RecTools": ROOT / ".venv/rectools/bin/python"}
BLEND = ROOT / "runs/bench_yelp"  # it is trained once, in ten minutes


def lists(name: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        return {"blend": _blend, "vectors": _vectors}[name](Path(scratch))


def _blend(scratch: Path) -> dict[str, Any]:
    """Whole commands. Each runs twice, and the first finds no program that an earlier one has kept."""
    if not (BLEND / "model.npz").exists():
        if not (log := data_folder("yelp") / "reviews.csv.gz").exists():
            raise hg.HgrecError(f"it needs {log}; see docs/performance.md")
        command("train", log, "--out", BLEND)
    model = hg.load(BLEND)
    run = partial(
        command, "recommend", BLEND, "-k", K, "--out", scratch / "lists.csv", cache=scratch / "cache"
    )
    one = [run(f"--users={model.users[0]}").seconds for _ in range(4)]
    return _beside_peers(model, scratch) | {
        "members": [member.name for member in model._scorer.models],
        "one_list": [one[0], statistics.median(one[1:])],
        "seconds": [run("--all-users").seconds for _ in range(2)],
    }


def _vectors(scratch: Path) -> dict[str, Any]:
    """One call in Python, twice, as the peers are timed. The first compiles."""
    generated.save_model(hg.models.MatrixFactorization(dim=WIDTH), scratch, **SIZES)
    model = hg.load(scratch)
    ours = [seconds(partial(model.recommend, model.users, k=K)) for _ in range(2)]
    return _beside_peers(model, scratch) | {"seconds": ours}


def _beside_peers(model: Any, scratch: Path) -> dict[str, Any]:
    """With the sizes, and the warm time of one query."""
    log = model._events.as_log()
    np.savez(file := scratch / "events.npz", log.users, log.items)
    peers = {}
    for peer, python in PEERS.items():
        if python.exists():
            arguments = [python, Path(__file__).with_name("peer_side.py"), peer, file, str(WIDTH), str(K)]
            peers[peer] = json.loads(subprocess.check_output(arguments).splitlines()[-1])
    some = model.users[:: max(1, log.n_users // 200)]
    query = statistics.median(seconds(partial(model.recommend, [user], k=K)) for user in some)
    return {"users": log.n_users, "items": log.n_items, "peers": peers, "query": query}
