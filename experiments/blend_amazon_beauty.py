"""A blend on Amazon Beauty, with full ranking.

make exp NAME=blend_amazon_beauty [DATA=PATH]
"""

import hgrec_jax as hg


def data(path=None):
    return hg.split(hg.datasets.load("amazon_beauty", path), "leave_last_out")


recency = {"decay": 0.7, "history": 50}
config = {
    "data": data,
    "members": {
        "itemknn": {"model": hg.models.ItemKNN(**recency, to_power=0.3, user_power=0.5)},
        "transitions": {"model": hg.models.Transitions()},
        "graphfilter": {"model": hg.models.GraphFilter.tuned(**recency, rank=256, degree_power=0.3)},
        "two-hop filter": {
            "model": hg.models.GraphFilter(
                **recency, coefficients=(0.25, -0.5, 0.25), rank=0, degree_power=0.3
            )
        },
        "sasrec": {"model": hg.models.SASRec.tuned()},
    },
}

if __name__ == "__main__":
    print(hg.train_and_eval(config, workdir="runs/blend_amazon_beauty"))
