"""HyperRec with the paper's settings and protocol, on Goodreads.

    make exp NAME=hyperrec_goodreads [DATA=PATH]

DATA is a file in the authors' format, or Goodreads interactions. Its latest fifth is held out, and items need
the paper's 50 events only in a log of over a million. We have not run it on the authors' data: no score.
"""

import optax

import hgrec_jax as hg


def data(path=None):
    log = hg.datasets.load("hyperrec_goodreads", path)
    if path is None:  # the authors' file, which they have filtered
        return hg.split(log, "cutting_time", cut="2017-01-01", min_item_events=0)
    return hg.split(log, "cutting_time", cut=0.2, min_item_events=50 if len(log) > 1_000_000 else 5)


config = {
    "data": data,
    "model": hg.models.HyperRec(months=6),
    "losses": {"rank": hg.losses.bpr},
    "loss_weights": {"l2": 1e-3 / 5120},  # the middle of the paper's range, which is on a batch's sum
    "negatives": 1,
    "optimizer": optax.adam,
    "learning_rate": 1e-3,
    "batch_size": 5120,
    "epochs": 200,
    "eval_negatives": 100,
    "metrics": ["hit@1", "hit@5", "ndcg@5", "mrr@101"],
    "select": "ndcg@5",
}

if __name__ == "__main__":
    print(hg.train_and_eval(config, workdir="runs/hyperrec_goodreads"))
