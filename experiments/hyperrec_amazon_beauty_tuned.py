"""HyperRec with the paper's equations and our training, under full ranking, on Amazon Beauty.

make exp NAME=hyperrec_amazon_beauty_tuned
"""

from hyperrec_amazon_beauty_plus import data

import hgrec_jax as hg

config = {
    "data": data,
    "model": hg.models.HyperRec.tuned(),
    "refit": True,
}

if __name__ == "__main__":
    print(hg.train_and_eval(config, workdir="runs/hyperrec_amazon_beauty_tuned"))
