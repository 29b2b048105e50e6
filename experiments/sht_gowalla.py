"""SHT with the paper's settings, on LightGCN's Gowalla split, which is not the paper's Gowalla.

make exp NAME=sht_gowalla [DATA=PATH]
"""

import hgrec_jax as hg


def data(path=None):
    data = hg.datasets.load("gowalla_lightgcn", path)
    return data if isinstance(data, hg.Split) else hg.split(data, "random")


config = {
    "data": data,
    "model": hg.models.SHT.paper(),
    "metrics": ["recall@20", "ndcg@20", "recall@40", "ndcg@40"],
    "select": "recall@20",
}

if __name__ == "__main__":
    print(hg.train_and_eval(config, workdir="runs/sht_gowalla"))
