"""A blend on a grocer's year of purchases: a list for each household, scored on the last four weeks.

    make exp NAME=blend_grocery [DATA=PATH]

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
    "members": {
        "repeat": {"model": hg.models.Repeat()},
        "transitions": {"model": hg.models.Transitions(window=20, decay=0.99, history=200)},
        "itemknn": {"model": hg.models.ItemKNN(decay=0.99, history=200, to_power=0.3, user_power=0.5)},
    },
    "metrics": ["recall@20", "ndcg@20"],
    "select": "ndcg@20",
    "exclude_seen": False,
}

if __name__ == "__main__":
    print(hg.train_and_eval(config, workdir="runs/blend_grocery"))
