"""SHT with the paper's Yelp settings.

    make exp NAME=sht_yelp [DATA=PATH]

Its data must be fetched by hand, and the first run says from where. DATA is a folder with the authors'
trnMat.pkl and tstMat.pkl. We have not run it on them, so there is no score.
"""

import hgrec_jax as hg


def data(path=None):
    data = hg.datasets.load("sht_yelp", path)
    return data if isinstance(data, hg.Split) else hg.split(data, "random")


config = {
    "data": data,
    "model": hg.models.SHT.paper(solidity_scale=100),
    "metrics": ["recall@20", "ndcg@20", "recall@40", "ndcg@40"],
    "select": "recall@20",
    "refit": True,  # published scores train on all of trnMat.pkl
}

if __name__ == "__main__":
    print(hg.train_and_eval(config, workdir="runs/sht_yelp"))
