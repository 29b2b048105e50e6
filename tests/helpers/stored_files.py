"""Writes what this release stores into a new folder of tests/stored/, for later releases to open.

    python tests/helpers/stored_files.py tests/stored/format_N

Add a folder when the format version changes. Never write one again.
"""

import sys
from contextlib import suppress
from pathlib import Path
from unittest import mock

import optax
import pandas as pd
from fitted import small_log
from small_models import PAPERS, SMALL
from two_habits import members, two_habits

import hgrec_jax as hg
from hgrec_jax.training.checkpoint import Checkpoint

ARRIVALS = pd.DataFrame(
    {"item": ["a", "b"], "name": ["Red cup", "blue"], "price": [3, 40], "v": [[0.5, 1], [2, 0.1]]}
)


def write_model_with_items(folder):
    rows = [(n, f"{['red', 'blue'][n % 2]} cup", n * n, [n / 9, n % 3]) for n in range(15)]
    data = hg.split(hg.with_items(small_log(), pd.DataFrame(rows, columns=ARRIVALS.columns)))
    recommender = hg.train_and_eval({"data": data, "model": SMALL["HGCLPlus"], "epochs": 1}).recommender
    recommender.save(folder)
    found = recommender.with_items(ARRIVALS).recommend(["1"], allow=ARRIVALS["item"])
    found.to_csv(folder / "lists.csv", index=False)


def write_blend(folder):
    recommender = hg.blend(members(), data=hg.split(hg.read_interactions(two_habits(users=200)))).recommender
    recommender.save(folder)
    lists(recommender).to_csv(folder / "lists.csv", index=False)


def lists(recommender):
    tables = [recommender.recommend(["1", "7"], k=3), recommender.recommend(histories=[["3", "4"]], k=3)]
    return pd.concat(tables, ignore_index=True).astype({"query": str})


def unfinished_config(events):
    """Every value is stated, so that a later default does not make it another run."""
    return {
        "data": hg.split(hg.read_interactions(events), "leave_last_out"),
        "model": hg.models.MatrixFactorization(dim=4, history=5, cosine=None),
        "losses": {"rank": hg.losses.bpr, "l2": hg.losses.squared_norm},
        "loss_weights": {"rank": 1.0, "l2": 0.01},
        "optimizer": optax.adam,
        "learning_rate": 0.05,
        "negatives": 2,
        "batch_size": 32,
        "epochs": 3,
    }


def write(folder):
    folder.mkdir()
    expected = []
    for name, model in (SMALL | PAPERS).items():
        recommender = hg.train_and_eval(
            {"data": hg.split(small_log()), "model": model, "epochs": 1}
        ).recommender
        recommender.save(folder)
        file = (folder / "model.npz").rename(folder / f"{name.lower().replace(' ', '_')}.npz")
        expected.append(lists(recommender).assign(file=file.name))
    pd.concat(expected).to_csv(folder / "lists.csv", index=False)
    write_model_with_items(folder / "with_items")
    write_blend(folder / "blend")

    small_log().to_frame().to_csv(folder / "events.csv", index=False)
    config, keep = unfinished_config(folder / "events.csv"), Checkpoint.keep
    hg.train_and_eval(config, folder / "finished")

    def keep_and_stop(self, state):
        keep(self, state)
        raise SystemExit

    with mock.patch.object(Checkpoint, "keep", keep_and_stop), suppress(SystemExit):
        hg.train_and_eval(config, folder / "unfinished")
    for lock in folder.rglob(".lock"):
        lock.unlink()


if __name__ == "__main__":
    write(Path(sys.argv[1]))
