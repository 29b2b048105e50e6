"""HGCL with the paper's settings and protocol, on Yelp.

    make exp NAME=hgcl_yelp [DATA=PATH]

Its data must be fetched by hand, and the first run says from where. DATA is the authors' data.pkl.
We have not run it on that file, so there is no score.
"""

from functools import partial

import hgrec_jax as hg


def data(path=None):
    data = hg.datasets.load("hgcl_yelp", path)
    return data if isinstance(data, hg.Split) else hg.split(data, "one_per_user", prune=True)


config = {
    "data": data,
    "model": hg.models.HGCL.paper(),
    "losses": {
        "user_contrast": partial(hg.losses.info_nce, temperature=0.5),
        "item_contrast": partial(hg.losses.info_nce, temperature=0.5),
    },
    "loss_weights": {"l2": 0.05, "user_contrast": 0.45 * 0.06, "item_contrast": 0.45 * 0.07},
    "learning_rate": 0.058,
    "metrics": ["hit@10", "ndcg@10"],
    "eval_negatives": 99,
    "refit": True,
}

if __name__ == "__main__":
    print(hg.train_and_eval(config, workdir="runs/hgcl_yelp"))
