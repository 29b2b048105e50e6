"""DHCNPlus with our recipe, on Diginetica.

    make exp NAME=dhcn_diginetica_plus [DATA=PATH]

Its scores and run time are in docs/results.md.
"""

import hgrec_jax as hg


def data(path=None):
    data = hg.datasets.load("diginetica", path)
    if isinstance(data, hg.Split):
        return data
    log = hg.sessions(data, gap=None if data.anonymous or data.sessions is not None else "30min")
    return hg.split(hg.k_core(log, 2, items=5, one_pass=True), "sessions", test="7 days")


config = {
    "data": data,
    "model": hg.models.DHCNPlus.tuned(),
    "metrics": ["hit@10", "mrr@10", "hit@20", "mrr@20"],
    # The recipe was chosen on validation. Published scores train on every session before the test.
    "select": None,
    "refit": True,
}

if __name__ == "__main__":
    print(hg.train_and_eval(config, workdir="runs/dhcn_diginetica_plus"))
