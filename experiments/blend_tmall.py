"""A blend on Tmall.

make exp NAME=blend_tmall [DATA=PATH]
"""

import hgrec_jax as hg


def data(path=None):
    data = hg.datasets.load("tmall", path)
    if isinstance(data, hg.Split):
        return data
    log = hg.sessions(data, gap=None if data.anonymous or data.sessions is not None else "30min")
    return hg.split(hg.k_core(log, 2, items=5, one_pass=True), "sessions")


recency = {"decay": 0.7, "history": 50}
config = {
    "data": data,
    "members": {
        "itemknn": {"model": hg.models.ItemKNN(**recency, to_power=0.3, user_power=0.5)},
        "transitions": {"model": hg.models.Transitions()},
        "repeat": {"model": hg.models.Repeat(history=50)},
        "graphfilter": {"model": hg.models.GraphFilter.tuned(**recency, rank=256, degree_power=0.3)},
        "two-hop filter": {
            "model": hg.models.GraphFilter(
                **recency, coefficients=(0.25, -0.5, 0.25), rank=0, degree_power=0.3
            )
        },
        # Its validation score falls after three epochs.
        "dhcnplus": {"model": hg.models.DHCNPlus.tuned(), "epochs": 3},
    },
    "metrics": ["hit@10", "mrr@10", "hit@20", "mrr@20"],
    "select": "ndcg@20",
}

if __name__ == "__main__":
    print(hg.train_and_eval(config, workdir="runs/blend_tmall"))
