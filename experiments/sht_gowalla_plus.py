"""SHTPlus with our recipe, on LightGCN's Gowalla split.

make exp NAME=sht_gowalla_plus [DATA=PATH]
"""

import hgrec_jax as hg


def data(path=None):
    data = hg.datasets.load("gowalla_lightgcn", path)
    return data if isinstance(data, hg.Split) else hg.split(data, "random")


config = {
    "data": data,
    "model": hg.models.SHTPlus.tuned(dim=128),
    "epochs": 100,
    "metrics": ["recall@20", "ndcg@20", "recall@40", "ndcg@40"],
    # The recipe was chosen on validation. Published scores train on all of train.txt.
    "select": None,
    "refit": True,
}

if __name__ == "__main__":
    print(hg.train_and_eval(config, workdir="runs/sht_gowalla_plus"))
