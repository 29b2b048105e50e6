"""What is known beside the events: friends, item categories and related items.

A log keeps the pairs as they were given, as filters change who is in it and `one_per_user` needs their
direction. The rule of `with_relations` is applied each time they are numbered.
"""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np
import pandas as pd
from scipy import sparse

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.item_sets import binary_matrix
from hgrec_jax.data.reading import read_pairs
from hgrec_jax.data.tables import Table, naming
from hgrec_jax.errors import HgrecError

if TYPE_CHECKING:
    from hgrec_jax.data.splits import Split

logger = logging.getLogger("hgrec_jax")

Data = TypeVar("Data", Interactions, "Split")
COLUMNS = {
    "friends": ("user", "friend"),
    "categories": ("item", "category"),
    "related_items": ("item", "related item"),
}


def with_relations(
    data: Data,
    /,
    friends: Table | None = None,
    categories: Table | None = None,
    related_items: Table | None = None,
) -> Data:
    """A copy of a log or a split, with these relations in place of any that it had by the same name.

    Pairs with an id that is not in the log are dropped, and so are self loops. A one-way edge counts both
    ways, and a duplicate counts once. One warning gives the counts.

    Args:
        friends: a file or DataFrame of two columns, with or without a header: user and friend.
        categories: item and category. An item may have several rows.
        related_items: item and item.
    """
    log = getattr(data, "log", data)
    if not isinstance(log, Interactions):
        raise HgrecError(
            f"with_relations takes a log or a split, not a {type(data).__name__}; "
            "read it with read_interactions first"
        )
    if friends is not None and log.anonymous:
        raise HgrecError("friends need users and this log has anonymous sessions; name its user column")
    relations = {}
    for name, table in {"friends": friends, "categories": categories, "related_items": related_items}.items():
        if table is None:
            continue
        ids, (first, second) = _ids(log, name), COLUMNS[name]
        with naming(name):
            relations[name] = pairs = read_pairs(table, COLUMNS[name], ids)
        if not _number(log, name, pairs)[1].any():
            raise HgrecError(
                f"{name}: no pair matches the log, whose {first}s look like {ids[0]!r}; the columns must be "
                f"{first}, then {second}, and the last row is {tuple(pairs[-1])}"
            )
    log = attach(log, relations)
    return cast(Data, log if isinstance(data, Interactions) else replace(data, log=log))


def attach(log: Interactions, relations: Mapping[str, np.ndarray]) -> Interactions:
    """Add `[pairs, 2]` raw ids by name, and tell the user what the rule does to them."""
    if notes := [note for name, pairs in relations.items() if (note := _describe(log, name, pairs))]:
        logger.warning("%s", "; ".join(notes))
    return replace(log, relations={**log.relations, **relations})


def relation_matrix(train: Interactions, name: str) -> sparse.csr_array | None:
    """A relation as a matrix of bool in `train`'s numbering, or None if no pair of it is left.

    "friends" is users x users and "related_items" items x items, both symmetric and with no diagonal.
    "categories" is items x categories, with the categories of these items in sorted order.
    """
    rows, columns = directed_pairs(train, name).T
    if len(rows) == 0:
        return None
    size = len(_ids(train, name))
    if name == "categories":
        used, columns = np.unique(columns, return_inverse=True)
        return binary_matrix(rows, columns, (size, len(used)))
    return binary_matrix(np.append(rows, columns), np.append(columns, rows), (size, size))


def directed_pairs(log: Interactions, name: str) -> np.ndarray:
    """`[pairs, 2]` numbers of the pairs that are not dropped, each in the direction that it was given."""
    if name not in log.relations:
        return np.empty((0, 2), np.int64)
    numbers, known, loop = _number(log, name, log.relations[name])
    return numbers[known & ~loop]


def _ids(log: Interactions, name: str) -> np.ndarray:
    return log.user_ids if COLUMNS[name][0] == "user" else log.item_ids


def _number(log: Interactions, name: str, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pairs as numbers, which of them the log knows, and which of those are self loops."""
    find = pd.Index(_ids(log, name), dtype=object).get_indexer
    rows = find(pairs[:, 0])
    if name == "categories":
        columns = pd.factorize(pairs[:, 1], sort=True)[0]
        return np.stack([rows, columns], axis=1), rows >= 0, np.zeros(len(rows), bool)
    columns = find(pairs[:, 1])
    known = (rows >= 0) & (columns >= 0)
    return np.stack([rows, columns], axis=1), known, known & (rows == columns)


def _describe(log: Interactions, name: str, pairs: np.ndarray) -> str:
    numbers, known, loop = _number(log, name, pairs)
    rows, columns = numbers[known & ~loop].astype(np.int64).T
    distinct = np.unique(rows << 32 | columns)
    one_way = 0 if name == "categories" else np.isin(distinct, columns << 32 | rows, invert=True).sum()
    counts = {
        "dropped for an id that is not in the log": (~known).sum(),
        "dropped as self loops": loop.sum(),
        "dropped as duplicates": len(rows) - len(distinct),
        "one-way and counted both ways": one_way,
    }
    outcomes = ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items() if count)
    return outcomes and f"{name}: of {len(pairs):,} pairs, {outcomes}"
