"""LightGCN and SASRec, here and in RecBole, on the same data with the same sizes and batch.

    python benchmarks/beside_recbole.py PYTHON

PYTHON is the interpreter of an environment that has RecBole 1.2.1, which needs an older NumPy than ours.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import optax
from measuring import stamp
from speed import experiment, step_times
from speed_tables import keep

import hgrec_jax as hg

COMMON = {
    "batch_size": 2048,
    "optimizer": optax.adam,
    "learning_rate": 1e-3,
    "metrics": ["recall@20", "ndcg@20"],
}
CASES = {
    "LightGCN": (
        "lightgcn_gowalla_tuned",
        {"model": hg.models.LightGCN(dim=64, layers=3), "losses": {"rank": hg.losses.bpr}, "negatives": 1},
    ),
    "SASRec": (
        "selfgnn_amazon_beauty_plus",
        {"model": hg.models.SASRec(dim=64, blocks=2, heads=2, history=50, dropout=0.5), "negatives": "all"},
    ),
}


def write_atomic_files(data: hg.Split, folder: Path) -> None:
    """With times, RecBole makes the same leave-last-out split itself. Without, it is given our parts."""
    folder.mkdir()
    table = data.log.to_frame()[["user", "item"]].set_axis(["user_id:token", "item_id:token"], axis=1)
    if data.log.times is not None:
        parts = {"": table.assign(**{"timestamp:float": range(len(table))})}
    else:
        parts = {f".{name}": table[data.parts == n] for n, name in enumerate(("train", "validation", "test"))}
    for suffix, part in parts.items():
        part.to_csv(folder / f"{folder.name}{suffix}.inter", sep="\t", index=False)


def main(python: str, scratch: Path) -> None:
    for name, (source, config) in CASES.items():
        data = experiment(source)["data"]()
        write_atomic_files(data, scratch / name)
        command = [python, Path(__file__).resolve().with_name("recbole_side.py"), name]
        output = subprocess.run(command, cwd=scratch, stdout=subprocess.PIPE, check=True).stdout
        ours = step_times(COMMON | config | {"data": data}, with_floor=False)
        keep("recbole", name, {"theirs": json.loads(output.splitlines()[-1]), "ours": ours} | stamp())


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # RecBole shares the GPU
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1], Path(folder))
