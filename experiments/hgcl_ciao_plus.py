"""HGCLPlus with our recipe and the paper's protocol, on Ciao.

    make exp NAME=hgcl_ciao_plus [DATA=PATH]

DATA is a folder with rating.mat, or the authors' data.pkl. Its scores and run time are in docs/results.md.
"""

import hgrec_jax as hg


def data(path=None):
    data = hg.datasets.load("ciao" if path is None else "hgcl", path)
    return data if isinstance(data, hg.Split) else hg.split(data, "one_per_user", prune=True)


config = {
    "data": data,
    "model": hg.models.HGCLPlus.tuned(),
    "negatives": 4,
    "batch_size": 8192,
    "epochs": 18,
    "metrics": ["hit@10", "ndcg@10"],
    "eval_negatives": 99,
    # The recipe was chosen on validation. The paper's protocol trains on all but the test items.
    "select": None,
    "refit": True,
}

if __name__ == "__main__":
    print(hg.train_and_eval(config, workdir="runs/hgcl_ciao_plus"))
