"""HGCL with the paper's settings and protocol, on Ciao. Sums over many nodes are estimated from 2,048.

    make exp NAME=hgcl_ciao [DATA=PATH]

It takes the authors' split and negatives, data.pkl. From a folder that has rating.mat and not that file, it
draws a split by their protocol. Its scores and run time on such a draw are in docs/results.md.
"""

from functools import partial

import optax

import hgrec_jax as hg


def clipped_adam(learning_rate, steps_per_epoch, epochs):
    adam = hg.optimizers.adam_step_decay(learning_rate, steps_per_epoch, epochs, factor=0.97)
    return optax.chain(optax.clip_by_global_norm(20), adam)


def data(path=None):
    data = hg.datasets.load("hgcl_ciao", path)
    return data if isinstance(data, hg.Split) else hg.split(data, "one_per_user", prune=True)


config = {
    "data": data,
    "model": hg.models.HGCL(sample=2048),
    "losses": {
        "rank": hg.losses.bpr,
        "user_contrast": partial(hg.losses.info_nce, temperature=0.6),
        "item_contrast": partial(hg.losses.info_nce, temperature=0.6),
    },
    "loss_weights": {"l2": 0.065, "user_contrast": 0.3 * 0.04, "item_contrast": 0.3 * 0.05, "summary": 0.15},
    "negatives": 1,
    "optimizer": clipped_adam,
    "learning_rate": 0.055,
    "batch_size": 8192,
    "epochs": 100,
    "patience": 5,
    "metrics": ["hit@10", "ndcg@10"],
    "eval_negatives": 99,
    "refit": True,
}

if __name__ == "__main__":
    print(hg.train_and_eval(config, workdir="runs/hgcl_ciao"))
