"""SelfGNN with our recipe on the generated demo log, which needs no download.

make demo
"""

import hgrec_jax as hg


def data(path=None):
    return hg.split(hg.datasets.load("demo", path), "leave_last_out")


config = {"data": data, "model": hg.models.SelfGNN.tuned()}

if __name__ == "__main__":
    print(hg.train_and_eval(config, workdir="runs/selfgnn_demo"))
