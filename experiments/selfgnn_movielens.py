"""SelfGNN with the paper's MovieLens settings, on the authors' split.

    make exp NAME=selfgnn_movielens [DATA=PATH]

DATA is a folder of the authors' four files, or a MovieLens file. A plain log is cut to first visits
and its 5-core, then split leave-last-out. We have not run it on the authors' split, so there is no score.
"""

import hgrec_jax as hg


def data(path=None):
    data = hg.datasets.load("selfgnn_movielens", path)
    if isinstance(data, hg.Split):
        return data
    return hg.split(hg.k_core(hg.first_visits(data), 5), "leave_last_out", max_users=10_000)


config = {
    "data": data,
    "model": hg.models.SelfGNN.paper(intervals=6, attention_layers=3, edge_pairs=90),
    "learning_rate": 1e-3,
    "eval_negatives": 999,
}

if __name__ == "__main__":
    print(hg.train_and_eval(config, workdir="runs/selfgnn_movielens"))
