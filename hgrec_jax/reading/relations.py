"""Reading friends, item categories and related items into a log."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd

from hgrec_jax.data.ids import respelled
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.relations import COLUMNS, first_column_ids, numbered_pairs
from hgrec_jax.errors import HgrecError
from hgrec_jax.reading.opening import Table, naming
from hgrec_jax.reading.side_tables import read_pairs

logger = logging.getLogger("hgrec_jax")

Data = TypeVar("Data")  # a log or a split


def with_relations(
    data: Data,
    /,
    friends: Table | None = None,
    categories: Table | None = None,
    related_items: Table | None = None,
    *,
    encoding: str | None = None,
) -> Data:
    """A copy of a log or a split, with these relations in place of any that it had by the same name.

    Pairs with an id that is not in the log are dropped, and so are self loops. A one-way edge counts both
    ways, and a duplicate counts once. One warning gives the counts.

    Args:
        friends: a file or DataFrame of two columns, with or without a header: user and friend.
        categories: item and category. An item may have several rows.
        related_items: item and item.
        encoding: that of the text files among them. The default is UTF-8.
    """
    log = log_of(data, "with_relations")
    if friends is not None and log.anonymous:
        raise HgrecError("friends need users and this log has anonymous sessions; name its user column")
    relations = {}
    for name, table in {"friends": friends, "categories": categories, "related_items": related_items}.items():
        if table is None:
            continue
        ids, (first, second) = first_column_ids(log, name), COLUMNS[name]
        with naming(name):
            relations[name] = pairs = read_pairs(table, COLUMNS[name], ids, encoding)
            if len(pairs) == 0:
                raise HgrecError(f"it has no rows; it needs two columns, {first} and {second}")
        for column in pairs.T[: 1 if name == "categories" else 2]:
            numbers, distinct = pd.factorize(column)
            column[:] = respelled(distinct, ids)[numbers]
        if not numbered_pairs(log, name, pairs)[1].any():
            raise HgrecError(
                f"{name}: no pair matches the log, whose {first}s look like {ids[0]!r}; the columns must be "
                f"{first}, then {second}, and the last row is {tuple(pairs[-1])}"
            )
    log = attach(log, relations)
    return cast(Data, log if isinstance(data, Interactions) else replace(cast(Any, data), log=log))


def log_of(data: Any, function: str) -> Interactions:
    log = getattr(data, "log", data)
    if not isinstance(log, Interactions):
        raise HgrecError(
            f"{function} takes a log or a split, not a {type(data).__name__}; "
            "read it with read_interactions first"
        )
    return log


def attach(log: Interactions, relations: Mapping[str, np.ndarray]) -> Interactions:
    """Add `[pairs, 2]` raw ids by name, and tell the user what the rule does to them."""
    if notes := [note for name, pairs in relations.items() if (note := _describe(log, name, pairs))]:
        logger.warning("%s", "; ".join(notes))
    return replace(log, relations={**log.relations, **relations})


def _describe(log: Interactions, name: str, pairs: np.ndarray) -> str:
    numbers, known, loop = numbered_pairs(log, name, pairs)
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
