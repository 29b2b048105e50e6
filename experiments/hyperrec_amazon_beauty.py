"""HyperRec with the paper's settings and 100 sampled negatives, on Amazon Beauty.

make exp NAME=hyperrec_amazon_beauty
"""

import hgrec_jax as hg


def data(path=None):
    return hg.split(hg.datasets.load("amazon_beauty", path), "leave_last_out")


config = {
    "data": data,
    "model": hg.models.HyperRec.paper(),
    "eval_negatives": 100,
}

if __name__ == "__main__":
    print(hg.train_and_eval(config, workdir="runs/hyperrec_amazon_beauty"))
