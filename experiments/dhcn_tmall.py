"""S²-DHCN with the final paper's settings, on Tmall.

    make exp NAME=dhcn_tmall [DATA=PATH]

DATA is a folder of SR-GNN's two files, or a raw click log, which is filtered and split as in the paper.
On a CPU it takes hours. docs/results.md has the scores of its first epoch.
"""

import hgrec_jax as hg


def data(path=None):
    data = hg.datasets.load("tmall", path)
    if isinstance(data, hg.Split):
        return data
    log = hg.sessions(data, gap=None if data.anonymous or data.sessions is not None else "30min")
    return hg.split(hg.k_core(log, 2, items=5, one_pass=True), "sessions")


config = {
    "data": data,
    "model": hg.models.DHCN.paper(variant="aaai", layers=1, positions=False),
    "loss_weights": {"contrast": 2.0},
    "metrics": ["hit@10", "mrr@10", "hit@20", "mrr@20"],
    "select": "mrr@20",
    "refit": True,  # published scores train on every session before the test
}

if __name__ == "__main__":
    print(hg.train_and_eval(config, workdir="runs/dhcn_tmall"))
