"""Rules with nothing to train, which show how much of a table's scores mere counting gets."""

import numpy as np

from hgrec_jax.data.relations import relation_matrix
from hgrec_jax.extend import Model, lookup
from hgrec_jax.layers.arrays import scores_of_items
from hgrec_jax.models import Popularity


class CategoryCounts(Model):
    """Popularity times the user's affinity for the item's category.

    `score(u, i) = log(n_i + 0.3) + log((n_uc + 10 p_c) / ((n_u + 10) p_c))`, where `n` counts user-item pairs
    and `p_c` is the share of them in `i`'s category. An item with several categories counts under its first.
    """

    def history_length(self):
        return 1

    def graphs(self, train):
        pairs = train.matrix().astype(np.float32)
        _, category = np.unique(relation_matrix(train, "categories").argmax(axis=1), return_inverse=True)
        counts = pairs @ np.eye(category.max() + 1, dtype=np.float32)[category]
        shares = counts.sum(axis=0) / counts.sum()
        affinity = (counts + 10 * shares) / ((counts.sum(axis=1, keepdims=True) + 10) * shares)
        return {"items": np.log(pairs.sum(axis=0) + 0.3), "users": np.log(affinity), "category": category}

    def score(self, encoded, queries, items=None):
        affinity = lookup(encoded["users"], queries.users)[:, encoded["category"]]
        return scores_of_items(encoded["items"] + affinity, items)


class LatestCounts(Popularity):
    """Popularity among each user's last two training events. Under leave-last-out, targets are late items."""

    def graphs(self, train):
        is_late = train.offsets[train.users + 1] - np.arange(len(train)) <= 2
        return {"counts": np.bincount(train.items[is_late], minlength=train.n_items).astype(np.float32)}
