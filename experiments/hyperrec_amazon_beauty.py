"""HyperRec with the paper's settings and 100 sampled negatives, on Amazon Beauty.

    make exp NAME=hyperrec_amazon_beauty

Its scores and run time are in docs/results.md.
"""

import optax

import hgrec_jax as hg


def data(path=None):
    return hg.split(hg.datasets.load("amazon_beauty", path), "leave_last_out")


config = {
    "data": data,
    "model": hg.models.HyperRec(months=12),
    "losses": {"rank": hg.losses.bpr},
    "loss_weights": {"l2": 1e-3 / 5120},  # the middle of the paper's range, which is on a batch's sum
    "negatives": 1,
    "optimizer": optax.adam,
    "learning_rate": 1e-3,
    "batch_size": 5120,
    "epochs": 200,
    "eval_negatives": 100,
}

if __name__ == "__main__":
    print(hg.train_and_eval(config, workdir="runs/hyperrec_amazon_beauty"))
