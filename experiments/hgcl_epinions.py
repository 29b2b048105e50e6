"""HGCL with the paper's settings and protocol, on Epinions.

    make exp NAME=hgcl_epinions [DATA=PATH]

DATA is a folder with rating.mat, or the authors' data.pkl. We have not run it to the end: no score.
"""

from functools import partial

import hgrec_jax as hg


def data(path=None):
    data = hg.datasets.load("epinions" if path is None else "hgcl", path)
    return data if isinstance(data, hg.Split) else hg.split(data, "one_per_user", prune=True)


config = {
    "data": data,
    "model": hg.models.HGCL.paper(gelu=False),
    "losses": {
        "user_contrast": partial(hg.losses.info_nce, temperature=0.5),
        "item_contrast": partial(hg.losses.info_nce, temperature=0.5),
    },
    "loss_weights": {
        "l2": 0.043,
        "user_contrast": 0.32 * 0.04,
        "item_contrast": 0.32 * 0.05,
    },
    "metrics": ["hit@10", "ndcg@10"],
    "eval_negatives": 99,
    "refit": True,
}

if __name__ == "__main__":
    print(hg.train_and_eval(config, workdir="runs/hgcl_epinions"))
