"""A blend on LightGCN's Gowalla split.

make exp NAME=blend_gowalla [DATA=PATH]
"""

import hgrec_jax as hg


def data(path=None):
    data = hg.datasets.load("gowalla_lightgcn", path)
    return data if isinstance(data, hg.Split) else hg.split(data, "random")


recency = {"decay": 1.0, "history": 1000}
config = {
    "data": data,
    "members": {
        "itemknn": {"model": hg.models.ItemKNN(**recency, to_power=0.3, user_power=0.5, neighbors=800)},
        "graphfilter": {"model": hg.models.GraphFilter.tuned(**recency, rank=512, degree_power=0.3)},
        "two-hop filter": {
            "model": hg.models.GraphFilter(
                **recency, coefficients=(0.25, -0.5, 0.25), rank=0, degree_power=0.3
            )
        },
        "lightgcn": {"model": hg.models.LightGCN.tuned(), "epochs": 40, "select": None},
    },
    "metrics": ["recall@20", "ndcg@20"],
    "select": "ndcg@20",
}

if __name__ == "__main__":
    print(hg.train_and_eval(config, workdir="runs/blend_gowalla"))
