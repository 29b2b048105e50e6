"""SelfGNN with the paper's Gowalla settings and 999 sampled negatives, on Gowalla New York.

    make exp NAME=selfgnn_gowalla_nyc

Its scores and run time are in docs/results.md.
"""

from functools import partial

import hgrec_jax as hg


def data(path=None):
    return hg.split(hg.k_core(hg.first_visits(hg.datasets.load("gowalla_nyc", path)), 5), "leave_last_out")


config = {
    "data": data,
    "model": hg.models.SelfGNN(intervals=3, layers=2, attention_layers=1, edge_pairs=40, last_targets=6),
    "losses": {"rank": hg.losses.hinge},
    "loss_weights": {"denoise": 1e-6, "l2": 1e-2},
    "negatives": 40,
    "optimizer": partial(hg.optimizers.adam_step_decay, factor=0.96, every=19),
    "learning_rate": 2e-3,
    "batch_size": 512,
    "epochs": 150,
    "eval_negatives": 999,
}

if __name__ == "__main__":
    print(hg.train_and_eval(config, workdir="runs/selfgnn_gowalla_nyc"))
