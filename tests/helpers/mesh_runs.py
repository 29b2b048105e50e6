"""Each paper's model, trained briefly on whatever devices this process has. test_devices.py starts it.

python mesh_runs.py FOLDER [HOST:PORT PROCESS PROCESSES]
"""

import json
import sys
from functools import partial
from pathlib import Path

import jax
import jaxlib._jax
import optax
from fitted import RELATIONS, small_frame
from small_models import SMALL

import hgrec_jax as hg
from hgrec_jax.graphs.product import Prepared
from hgrec_jax.joining import join
from hgrec_jax.training.trainer import Trainer

NAMES = ["SelfGNNPlus", "DHCNPlus", "HyperRecPlus", "SHTPlus", "HGCLPlus"]
# Each process compiles every program again, and what joins them is the same for all models.
ACROSS_PROCESSES = ["DHCNPlus"]
USERS = ["0", "5", "77", "stranger"]


# Numbers of users and items that do not divide by the devices.
FRAME = small_frame(users=303, items=271, events=4000)


def split_of(source):
    return hg.split(hg.with_relations(hg.read_interactions(source), **RELATIONS))


def config(name):
    """Other tests use it too, so that they share its compiled programs."""
    data = split_of(FRAME)
    # Plain momentum, because Adam would blow up the rounding in a gradient near zero.
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.sgd(0.3, momentum=0.5))
    run = {
        "optimizer": optimizer,
        "epochs": 2,
        "steps_per_epoch": 2,
        "batch_size": 150,
        "negatives": {"shared": 32},
    }
    return {"data": data, "model": SMALL[name], "metrics": ["hit@10", "ndcg@10"], "select": None} | run


def figures(result):
    return result.history.drop(columns="seconds").to_dict("list") | result.metrics


def share_on_one_device(tree):
    leaves = jax.tree.leaves(tree)
    return sum(leaf.addressable_shards[0].data.size for leaf in leaves) / sum(leaf.size for leaf in leaves)


def main(folder):
    found, train_epoch = {}, Trainer.train_epoch

    def spy(trainer, epoch, bar):
        losses = train_epoch(trainer, epoch, bar)
        tables = [leaf for leaf in jax.tree.leaves(trainer.state) if leaf.ndim == 2 and len(leaf) > 250]
        parts = jax.tree.leaves(trainer.objective.graphs, is_leaf=lambda part: isinstance(part, Prepared))
        matrices = [part for part in parts if isinstance(part, Prepared)]
        found[name] = {"shares": [share_on_one_device(tables), share_on_one_device(matrices)]}
        return losses

    Trainer.train_epoch = spy
    for name in NAMES if jax.process_count() == 1 else ACROSS_PROCESSES:
        result = hg.train_and_eval(config(name) | {"mesh": "all"}, folder / name)
        found[name] |= {
            "figures": figures(result),
            "lists": result.recommender.recommend(USERS)["item"].tolist(),
        }
    (folder / f"process_{jax.process_index()}.json").write_text(json.dumps(found))


if __name__ == "__main__":
    if address := sys.argv[2:]:
        # Gloo would listen wherever this machine's name points.
        gloo = jaxlib._jax.make_gloo_tcp_collectives
        jaxlib._jax.make_gloo_tcp_collectives = partial(gloo, hostname="127.0.0.1")
        join(*address)
    main(Path(sys.argv[1]))
