"""SelfGNN with the paper's equations and our training, under full ranking, on Amazon Beauty.

make exp NAME=selfgnn_amazon_beauty_tuned
"""

from selfgnn_amazon_beauty_plus import data

import hgrec_jax as hg

config = {"data": data, "model": hg.models.SelfGNN.tuned(), "refit": True}

if __name__ == "__main__":
    print(hg.train_and_eval(config, workdir="runs/selfgnn_amazon_beauty_tuned"))
