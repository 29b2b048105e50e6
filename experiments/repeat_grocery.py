"""Repeat on a grocer's year of purchases: a list for each household, scored on the last four weeks.

    make exp NAME=repeat_grocery [DATA=PATH]

Its data must be fetched by hand, and the first run says from where.
"""

import hgrec_jax as hg


def data(path=None):
    log = hg.datasets.load("grocery", path)
    if log.baskets is None:  # another log
        return hg.split(log, "time")
    return hg.split(log, "time", validation="2017-11-06", test="2017-12-04")


config = {
    "data": data,
    "model": hg.models.Repeat(),
    "metrics": ["recall@20", "ndcg@20"],
    "select": None,
    "exclude_seen": False,
    "refit": True,
}

if __name__ == "__main__":
    print(hg.train_and_eval(config, workdir="runs/repeat_grocery"))
