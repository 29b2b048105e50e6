"""SelfGNN with the paper's Amazon settings and 999 sampled negatives, on Amazon Beauty.

    make exp NAME=selfgnn_amazon_beauty

We have not run it to the end, so there is no score.
"""

import hgrec_jax as hg


def data(path=None):
    return hg.split(hg.datasets.load("amazon_beauty", path), "leave_last_out")


config = {
    "data": data,
    "model": hg.models.SelfGNN.paper(
        intervals=5, layers=3, attention_layers=4, edge_pairs=80, last_targets=1
    ),
    "learning_rate": 1e-3,
    "eval_negatives": 999,
}

if __name__ == "__main__":
    print(hg.train_and_eval(config, workdir="runs/selfgnn_amazon_beauty"))
