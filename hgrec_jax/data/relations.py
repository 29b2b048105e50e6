"""What is known beside the events: friends, item categories and related items.

A log keeps the pairs as they were given, as filters change who is in it and `one_per_user` needs their
direction. The rule of `with_relations` is applied each time they are numbered.
"""

import numpy as np
import pandas as pd
from scipy import sparse

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.item_sets import binary_matrix

COLUMNS = {
    "friends": ("user", "friend"),
    "categories": ("item", "category"),
    "related_items": ("item", "related item"),
}


def relation_matrix(train: Interactions, name: str) -> sparse.csr_array | None:
    """A relation as a matrix of bool in `train`'s numbering, or None if no pair of it is left.

    "friends" is users x users and "related_items" items x items, both symmetric and with no diagonal.
    "categories" is items x categories, with the categories of these items in sorted order.
    """
    rows, columns = directed_pairs(train, name).T
    if len(rows) == 0:
        return None
    size = len(first_column_ids(train, name))
    if name == "categories":
        used, columns = np.unique(columns, return_inverse=True)
        return binary_matrix(rows, columns, (size, len(used)))
    return binary_matrix(np.append(rows, columns), np.append(columns, rows), (size, size))


def directed_pairs(log: Interactions, name: str) -> np.ndarray:
    """`[pairs, 2]` numbers of the pairs that are not dropped, each in the direction that it was given."""
    if name not in log.relations:
        return np.empty((0, 2), np.int64)
    numbers, known, loop = numbered_pairs(log, name, log.relations[name])
    return numbers[known & ~loop]


def first_column_ids(log: Interactions, name: str) -> np.ndarray:
    return log.user_ids if COLUMNS[name][0] == "user" else log.item_ids


def numbered_pairs(
    log: Interactions, name: str, pairs: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pairs as numbers, which of them the log knows, and which of those are self loops."""
    find = pd.Index(first_column_ids(log, name), dtype=object).get_indexer
    rows = find(pairs[:, 0])
    if name == "categories":
        columns = pd.factorize(pairs[:, 1], sort=True)[0]
        return np.stack([rows, columns], axis=1), rows >= 0, np.zeros(len(rows), bool)
    columns = find(pairs[:, 1])
    known = (rows >= 0) & (columns >= 0)
    return np.stack([rows, columns], axis=1), known, known & (rows == columns)
