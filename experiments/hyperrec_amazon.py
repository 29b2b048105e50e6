"""HyperRec with the paper's settings and protocol, on Amazon.

    make exp NAME=hyperrec_amazon [DATA=PATH]

It takes the authors' split and negatives, on which we have not run it, so there is no score. DATA is a folder
of their two files, or an Amazon ratings file. A plain log has its latest fifth held out, and its items
need the paper's 50 events only if it has over a million.
"""

import hgrec_jax as hg


def data(path=None):
    data = hg.datasets.load("hyperrec_amazon_split", path)
    if isinstance(data, hg.Split):
        return data
    return hg.split(data, "cutting_time", cut=0.2, min_item_events=50 if len(data) > 1_000_000 else 5)


config = {
    "data": data,
    "model": hg.models.HyperRec.paper(),
    "eval_negatives": 100,
    "metrics": ["hit@1", "hit@5", "ndcg@5", "mrr@101"],
    "select": "ndcg@5",
}

if __name__ == "__main__":
    print(hg.train_and_eval(config, workdir="runs/hyperrec_amazon"))
