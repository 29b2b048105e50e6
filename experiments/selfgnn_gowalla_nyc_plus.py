"""SelfGNNPlus with our recipe and full ranking, on Gowalla New York.

    make exp NAME=selfgnn_gowalla_nyc_plus

Its scores and run time are in docs/results.md.
"""

import hgrec_jax as hg


def data(path=None):
    return hg.split(hg.k_core(hg.first_visits(hg.datasets.load("gowalla_nyc", path)), 5), "leave_last_out")


config = {"data": data, "model": hg.models.SelfGNNPlus.tuned(), "refit": True}

if __name__ == "__main__":
    print(hg.train_and_eval(config, workdir="runs/selfgnn_gowalla_nyc_plus"))
