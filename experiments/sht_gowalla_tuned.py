"""SHT with the paper's equations and our training, on LightGCN's Gowalla split.

make exp NAME=sht_gowalla_tuned [DATA=PATH]
"""

from sht_gowalla_plus import data

import hgrec_jax as hg

config = {
    "data": data,
    "model": hg.models.SHT.tuned(dim=128),
    "metrics": ["recall@20", "ndcg@20", "recall@40", "ndcg@40"],
    "refit": True,
}

if __name__ == "__main__":
    print(hg.train_and_eval(config, workdir="runs/sht_gowalla_tuned"))
