"""DHCNPlus with our recipe, on Yoochoose 1/64.

make exp NAME=dhcn_yoochoose_plus [DATA=PATH]
"""

import hgrec_jax as hg


def data(path=None):
    data = hg.datasets.load("yoochoose1_64", path)
    if isinstance(data, hg.Split):
        return data
    log = hg.sessions(data, gap=None if data.anonymous or data.sessions is not None else "30min")
    return hg.split(hg.k_core(log, 2, items=5, one_pass=True), "sessions", test="1 day", train_share=1 / 64)


config = {
    "data": data,
    "model": hg.models.DHCNPlus.tuned(),
    "metrics": ["hit@10", "mrr@10", "hit@20", "mrr@20"],
    # The recipe was chosen on validation. Published scores train on every session before the test.
    "select": None,
    "refit": True,
}

if __name__ == "__main__":
    print(hg.train_and_eval(config, workdir="runs/dhcn_yoochoose_plus"))
