"""LightGCN with our recipe, on LightGCN's Gowalla split.

make exp NAME=lightgcn_gowalla_tuned [DATA=PATH]
"""

import hgrec_jax as hg


def data(path=None):
    data = hg.datasets.load("gowalla_lightgcn", path)
    return data if isinstance(data, hg.Split) else hg.split(data, "random")


config = {
    "data": data,
    "model": hg.models.LightGCN.tuned(),
    "epochs": 100,
    "metrics": ["recall@20", "ndcg@20", "recall@40", "ndcg@40"],
    # The recipe was chosen on validation. Published scores train on all of train.txt.
    "select": None,
    "refit": True,
}

if __name__ == "__main__":
    print(hg.train_and_eval(config, workdir="runs/lightgcn_gowalla_tuned"))
