"""HGCLPlus with our recipe and the paper's protocol, on Epinions.

    make exp NAME=hgcl_epinions_plus [DATA=PATH]

DATA is a folder with rating.mat, or the authors' data.pkl.
"""

import hgrec_jax as hg


def data(path=None):
    data = hg.datasets.load("epinions" if path is None else "hgcl", path)
    return data if isinstance(data, hg.Split) else hg.split(data, "one_per_user", prune=True)


config = {
    "data": data,
    "model": hg.models.HGCLPlus.tuned(),
    "negatives": 4,
    "batch_size": 32768,
    "epochs": 18,
    "metrics": ["hit@10", "ndcg@10"],
    "eval_negatives": 99,
    # The recipe is Ciao's, with a batch that keeps about as many steps. Nothing was chosen on Epinions.
    "select": None,
    "refit": True,
}

if __name__ == "__main__":
    print(hg.train_and_eval(config, workdir="runs/hgcl_epinions_plus"))
