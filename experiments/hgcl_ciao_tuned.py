"""HGCL with the paper's equations and our training, under its protocol, on Ciao.

    make exp NAME=hgcl_ciao_tuned [DATA=PATH]

DATA is a folder with rating.mat, or the authors' data.pkl.
"""

from hgcl_ciao_plus import data

import hgrec_jax as hg

config = {
    "data": data,
    "model": hg.models.HGCL.tuned(),
    "metrics": ["hit@10", "ndcg@10"],
    "eval_negatives": 99,
    "refit": True,
}

if __name__ == "__main__":
    print(hg.train_and_eval(config, workdir="runs/hgcl_ciao_tuned"))
