"""A blend on Gowalla New York, with full ranking.

make exp NAME=blend_gowalla_nyc [DATA=PATH]
"""

import hgrec_jax as hg


def data(path=None):
    return hg.split(hg.k_core(hg.first_visits(hg.datasets.load("gowalla_nyc", path)), 5), "leave_last_out")


recency = {"decay": 0.7, "history": 50}
config = {
    "data": data,
    "members": {
        "itemknn": {"model": hg.models.ItemKNN(**recency, to_power=0.3, user_power=0.5)},
        "transitions": {"model": hg.models.Transitions()},
        "graphfilter": {"model": hg.models.GraphFilter.tuned(**recency, rank=64, degree_power=0.3)},
        "two-hop filter": {
            "model": hg.models.GraphFilter(
                **recency, coefficients=(0.25, -0.5, 0.25), rank=0, degree_power=0.3
            )
        },
        "ease": {"model": hg.models.EASE.tuned()},
        "sasrec": {"model": hg.models.SASRec.tuned()},
        "hyperrecplus": {"model": hg.models.HyperRecPlus.tuned()},
    },
}

if __name__ == "__main__":
    print(hg.train_and_eval(config, workdir="runs/blend_gowalla_nyc"))
