"""Matrix factorisation, LightGCN and EASE against dense float64 NumPy."""

import numpy as np
import pandas as pd
import pytest
from dense import symmetric
from fitted import Fitted, interaction_matrix, small_log

import hgrec_jax as hg

QUERIES = [(0, [3, 1]), (5, [2]), (-1, [5, 6, 7])]


@pytest.mark.parametrize(
    ("model", "layers"),
    [(hg.models.MatrixFactorization(dim=6), 0), (hg.models.LightGCN(dim=6), 3)],
    ids=["MF", "LightGCN"],
)
def test_scores_and_loss_terms_match_the_equations(model, layers):
    run = Fitted(model, small_log(), losses={"rank": hg.losses.bpr})
    p, a, batch = run.numpy_params, interaction_matrix(run.train), run.batch
    adjacency = symmetric(np.block([[np.zeros((len(a),) * 2), a], [a.T, np.zeros((len(a.T),) * 2)]]))
    smoothing = np.mean([np.linalg.matrix_power(adjacency, n) for n in range(layers + 1)], axis=0)
    users, items = np.split(smoothing @ np.vstack([p["users"], p["items"]]), [len(a)])
    run.assert_scores(
        QUERIES, [items @ (users[user] if user >= 0 else items[h].mean(0)) for user, h in QUERIES]
    )

    norms = {name: (table**2).sum(1) for name, table in p.items()}
    l2 = (
        norms["users"][batch.owners]
        + norms["items"][batch.targets]
        + norms["items"][batch.negatives.items].mean(1)
    )
    margins = run.margins(lambda row: items @ users[row[0]])
    run.assert_terms(rank=np.logaddexp(0, -margins).mean(), l2=l2[batch.valid].mean())


def test_ease_is_a_ridge_regression_of_each_item_on_the_others():
    run = Fitted(hg.models.EASE(l2=2.0, decay=0.5), small_log())
    events, count = interaction_matrix(run.train), run.train.n_items
    weights = np.zeros((count, count))
    for item in range(count):
        others = events[:, np.arange(count) != item]
        solved = np.linalg.solve(others.T @ others + 2 * np.eye(count - 1), others.T @ events[:, item])
        weights[:, item] = np.insert(solved, item, 0)
    run.assert_scores(QUERIES, [0.5 ** np.arange(len(h))[::-1] @ weights[h] for _, h in QUERIES])


def test_ease_refuses_a_catalogue_that_would_not_fit():
    users = np.arange(300_000)
    log = hg.read_interactions(pd.DataFrame({"user": users // 10, "item": users // 2}))
    with pytest.raises(hg.HgrecError, match=r"needs about 132.3 GB for 105,000 items.*max_gigabytes"):
        hg.train_and_eval({"data": hg.split(log, "random"), "model": hg.models.EASE()})
