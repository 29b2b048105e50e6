"""SelfGNNPlus with our recipe and full ranking, on Amazon Beauty.

make exp NAME=selfgnn_amazon_beauty_plus
"""

import hgrec_jax as hg


def data(path=None):
    return hg.split(hg.datasets.load("amazon_beauty", path), "leave_last_out")


config = {"data": data, "model": hg.models.SelfGNNPlus.tuned(), "refit": True}

if __name__ == "__main__":
    print(hg.train_and_eval(config, workdir="runs/selfgnn_amazon_beauty_plus"))
