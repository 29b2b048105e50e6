"""SHT with the paper's settings, on LightGCN's Gowalla split, which is not the paper's Gowalla.

    make exp NAME=sht_gowalla [DATA=PATH]

Its scores and run time are in docs/results.md.
"""

import hgrec_jax as hg


def summed_hinge(scores, labels, *, where):
    """The paper sums over a step's pairs and divides by its 256 users."""
    return hg.losses.hinge(scores, labels, where=where) * where[:, 1:].sum() / 256


def data(path=None):
    data = hg.datasets.load("gowalla_lightgcn", path)
    return data if isinstance(data, hg.Split) else hg.split(data, "random")


config = {
    "data": data,
    "model": hg.models.SHT(pairs_per_user=40),
    "losses": {"rank": summed_hinge},
    "loss_weights": {"solidity": 1e-5, "l2": 1e-2},
    "negatives": 1,
    "optimizer": hg.optimizers.adam_step_decay,
    "learning_rate": 1e-3,
    "batch_size": 256,  # users
    "steps_per_epoch": 40,  # about 10,000 users
    "epochs": 150,
    "metrics": ["recall@20", "ndcg@20", "recall@40", "ndcg@40"],
    "select": "recall@20",
}

if __name__ == "__main__":
    print(hg.train_and_eval(config, workdir="runs/sht_gowalla"))
