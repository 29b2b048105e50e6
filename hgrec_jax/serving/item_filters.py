"""Allow and deny lists, for all queries or for each."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from hgrec_jax.data.ids import NONE, find_in_either_spelling, id_text, respelled
from hgrec_jax.data.item_sets import binary_matrix, to_bits
from hgrec_jax.errors import HgrecError
from hgrec_jax.serving.requests import as_ids, as_list, is_list
from hgrec_jax.storage.known_events import KnownEvents

logger = logging.getLogger("hgrec_jax")

ItemLists: TypeAlias = Iterable[Any] | Mapping[Any, Iterable[Any]] | pd.DataFrame


class ItemMask:
    """Called with some queries' positions, it gives the bits of the items that they may not get.

    Args:
        kind: "allow" or "deny".
        lists: ids for all queries; a list of ids for each; or, by query, a dict or a table of two columns.
        labels: each query's value in the `query` column.
        possible_queries: the sorted ids that could be asked for. A table may have lists for those others too.
    """

    def __init__(
        self,
        kind: str,
        lists: ItemLists,
        labels: np.ndarray,
        possible_queries: np.ndarray | None,
        events: KnownEvents,
    ) -> None:
        self._allow = kind == "allow"
        self._list_of_query, owners, ids = _entries(kind, lists, labels, possible_queries)
        if len(ids) and (events.item_numbers(ids) == NONE).all():
            raise HgrecError(
                f"no item to {kind} is known to the model: {ids[0]!r} is the first, and its items look like "
                f"{events.item_ids[0]!r}; give the ids of the log, and nothing beside them"
            )
        if self._allow and (free := (self._list_of_query == NONE).sum()):
            logger.warning("%d of %d queries have no allow list and may get any item", free, len(labels))
        items = events.item_numbers(ids, f"items to {kind}")
        # The last row stays empty, for the queries with no list.
        shape = (max(owners.max(initial=0), self._list_of_query.max(initial=0)) + 2, len(events.item_ids))
        self._sets = binary_matrix(owners[items != NONE], items[items != NONE], shape)
        self._shared = to_bits(self._sets[:1]) if (self._list_of_query == 0).all() else None

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        numbers = self._list_of_query[rows]
        listed = to_bits(self._sets[numbers]) if self._shared is None else self._shared
        return ~listed * (numbers != NONE)[:, None] if self._allow else listed


def _entries(
    kind: str, lists: Any, labels: np.ndarray, possible: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The number of each query's list, or NONE. Then for each entry, the number of its list and its id."""

    def lists_of_queries(keys: np.ndarray) -> np.ndarray:
        if len(keys) == 0:
            return np.full(len(labels), NONE)
        numbers = pd.Index(keys, dtype=object).get_indexer(
            respelled(as_ids(labels, "queries"), np.sort(keys))
        )
        if len(labels) and (numbers == NONE).all():
            doubt = f"no key of the lists to {kind} is a query: {keys[0]!r} is the first"
            if possible is None or (find_in_either_spelling(possible, keys) == NONE).all():
                raise HgrecError(
                    f"{doubt}, and a query looks like {str(labels[0])!r}; "
                    f"give rows of query and item, or one list for all ({kind}= or --{kind})"
                )
            logger.warning("%s, so they change nothing here", doubt)
        return numbers

    if isinstance(lists, pd.DataFrame):
        if lists.shape[1] != 2:
            raise HgrecError(
                f"{kind}= takes a table of two columns, query and item; for all queries give a list"
            )
        owners, keys = pd.factorize(as_ids(lists.iloc[:, 0], kind))
        return lists_of_queries(keys), owners, as_ids(lists.iloc[:, 1], kind)
    if isinstance(lists, Mapping):
        by_key = dict(zip(as_ids(lists.keys(), kind), lists.values(), strict=True))
        numbers, lists = lists_of_queries(np.array(list(by_key), object)), by_key.values()
    elif (lists := as_list(lists, kind)) and is_list(lists[0]):
        numbers = np.arange(len(labels))
        if len(lists) != len(labels):
            raise HgrecError(f"{kind}= has {len(lists)} lists for {len(labels)} queries; give each query one")
    else:
        numbers, lists = np.zeros(len(labels), int), [lists]
    ids = [as_ids(items, f"each list of {kind}") for items in lists]
    owners = np.repeat(np.arange(len(ids)), [len(items) for items in ids])
    return numbers, owners, np.concatenate([np.empty(0, object), *ids])


def group_labels(groups: Any, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Each query's group, and all the groups, from one name or from a dict or a table by query."""
    if isinstance(groups, pd.DataFrame) and groups.shape[1] == 2:
        queries, names = (as_ids(column, "groups") for _, column in groups.items())
    elif isinstance(groups, Mapping):
        queries, names = as_ids(groups.keys(), "groups"), as_ids(groups.values(), "groups")
    elif is_list(groups):
        raise HgrecError("groups= takes one group's name, a dict by query, or a table of query and group")
    else:
        return np.full(len(labels), id_text(groups), object), None
    pairs = pd.DataFrame({"query": queries, "group": names}, dtype=object).drop_duplicates()
    for query in pairs["query"][pairs["query"].duplicated()]:
        raise HgrecError(f"{query!r} is in several groups; give each query one")
    pairs = pairs.sort_values("query")
    rows = np.full(len(labels), NONE)
    if len(pairs):
        rows = find_in_either_spelling(pairs["query"].to_numpy(), as_ids(labels, "queries"))
    if (rows == NONE).any():
        logger.warning("%d of %d queries are in no group", (rows == NONE).sum(), len(labels))
    return np.append(pairs["group"].to_numpy(), "")[rows], np.unique(names) if len(names) else None
