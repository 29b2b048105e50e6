"""HGCLPlus with our recipe and full ranking, on Gowalla New York: friends, and no item relation.

    make exp NAME=hgcl_gowalla_nyc_plus

Its scores and run time are in docs/results.md.
"""

import hgrec_jax as hg


def data(path=None):
    log = hg.k_core(hg.first_visits(hg.datasets.load("gowalla_nyc", path)), 5)
    return hg.split(log, "leave_last_out")


config = {
    "data": data,
    "model": hg.models.HGCLPlus.tuned(),
    "refit": True,
}

if __name__ == "__main__":
    print(hg.train_and_eval(config, workdir="runs/hgcl_gowalla_nyc_plus"))
