"""Allow and deny lists, for all queries or for each."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from hgrec_jax.data.ids import NONE, find_in_either_spelling, number_ids
from hgrec_jax.data.item_sets import binary_matrix, to_bits
from hgrec_jax.errors import HgrecError
from hgrec_jax.ranking.live_events import LiveEvents
from hgrec_jax.ranking.rank import Mask
from hgrec_jax.ranking.requests import as_ids, as_list, is_list, refuse_joined_ids

logger = logging.getLogger("hgrec_jax")

ItemLists: TypeAlias = Iterable[Any] | Mapping[Any, Iterable[Any]] | pd.DataFrame


class _Entries(NamedTuple):
    """Item `ids[n]` is in list number `lists[n]`, of `n_lists`. Lists by key go by their sorted `keys`."""

    form: Literal["for all", "by position", "by key"]
    lists: np.ndarray
    ids: np.ndarray
    n_lists: int
    keys: np.ndarray | None = None


class ListedItems:
    """The lists of one `kind`, which is "allow" or "deny"."""

    def __init__(self, kind: str, lists: ItemLists, events: LiveEvents) -> None:
        self.kind = kind
        self._form, owners, ids, self._count, self.keys = _entries(kind, lists)
        if kind == "allow" and len(ids) == 0:
            raise HgrecError(
                "the allow list lists no items, so nothing would be allowed; fill it, or leave it out"
            )
        is_unknown = events.item_numbers(ids) == NONE
        refuse_joined_ids(ids[is_unknown], events.sorted_item_ids, kind)
        if kind == "allow" and is_unknown.all():
            raise HgrecError(
                f"no item to allow is known to the model: {ids[0]!r} is the first, and its items look like "
                f"{events.item_ids[0]!r}; give the ids of the log, and nothing beside them"
            )
        items = events.item_numbers(ids, f"items to {kind}")
        # The last row stays empty, for the queries with no list.
        shape = self._count + 1, len(events.item_ids)
        self._sets = binary_matrix(owners[~is_unknown], items[~is_unknown], shape)
        self._events = events
        self._unknown = owners[is_unknown], *number_ids(ids[is_unknown])
        self._for_all: np.ndarray | None = None

    def _add_new_items(self) -> None:
        """An item that was unknown may have come with newer events since."""
        shape = self._count + 1, len(self._events.item_ids)
        if self._sets.shape == shape:
            return
        self._sets.resize(shape)
        self._for_all = None
        owners, places, ids = self._unknown
        items = self._events.item_numbers(ids)[places]
        if (has_come := items != NONE).any():
            self._sets = self._sets + binary_matrix(owners[has_come], items[has_come], shape)
            self._unknown = owners[~has_come], places[~has_come], ids

    def mask(self, keys: np.ndarray) -> Mask:
        """For queries with these keys. One that has no allow list gets no item."""
        self._add_new_items()
        if self._form == "for all" and self._for_all is None:
            self._for_all = self._excluded(np.zeros(1, int))
        if (bits := self._for_all) is not None:
            return lambda _: bits
        numbers = self._list_numbers(keys)
        if self.kind == "allow" and (without := numbers == NONE).any():
            if without.all():
                asked = f"for {str(keys[0])!r}" if keys[0] != "" else "for a query that is in no group"
                raise HgrecError(
                    f"there is no allow list {asked}, so no item is allowed; add one to the lists by query "
                    "or by group (--allow-each), or give one list for all (--allow)"
                )
            logger.warning("%d of %d queries have no allow list, and get no items", without.sum(), len(keys))
        return lambda rows: self._excluded(numbers[rows])

    def check_keys(self, keys: np.ndarray, possible: np.ndarray | None) -> None:
        if (
            self.keys is None
            or self._count == 0
            or len(keys) == 0
            or (self._list_numbers(keys) != NONE).any()
        ):
            return
        doubt = f"no key of the lists to {self.kind} is a query: {self.keys[0]!r} is the first"
        if possible is None or (find_in_either_spelling(possible, self.keys) == NONE).all():
            raise HgrecError(
                f"{doubt}, and a query looks like {str(keys[0])!r}; "
                f"give rows of query and item, or one list for all ({self.kind}= or --{self.kind})"
            )
        if self.kind == "deny":
            logger.warning("%s, so they change nothing here", doubt)

    def _list_numbers(self, keys: np.ndarray) -> np.ndarray:
        if self.keys is None:
            if self._count != len(keys):
                raise HgrecError(
                    f"{self.kind}= has {self._count} lists for {len(keys)} queries; give each query one"
                )
            return np.arange(len(keys))
        if self._count == 0:
            return np.full(len(keys), NONE)
        return find_in_either_spelling(self.keys, as_ids(keys, "queries"))

    def _excluded(self, numbers: np.ndarray) -> np.ndarray:
        listed = to_bits(self._sets[numbers])
        return ~listed if self.kind == "allow" else listed


def _entries(kind: str, lists: Any) -> _Entries:
    if isinstance(lists, pd.DataFrame):
        if lists.shape[1] != 2:
            raise HgrecError(
                f"{kind}= takes a table of two columns, query and item; for all queries give a list"
            )
        owners, keys = number_ids(as_ids(lists.iloc[:, 0], kind))
        return _Entries("by key", owners, as_ids(lists.iloc[:, 1], kind), len(keys), keys)
    if isinstance(lists, Mapping):
        numbers, keys = number_ids(as_ids(lists.keys(), kind))
        owners, ids = _flattened(kind, lists.values())
        return _Entries("by key", numbers[owners], ids, len(keys), keys)
    lists = as_list(lists, kind)
    if lists and is_list(lists[0]):
        return _Entries("by position", *_flattened(kind, lists), len(lists))
    return _Entries("for all", *_flattened(kind, [lists]), 1)


def _flattened(kind: str, lists: Iterable[Any]) -> tuple[np.ndarray, np.ndarray]:
    """For each entry, the position of its list and its id."""
    ids = [as_ids(items, f"each list of {kind}") for items in lists]
    owners = np.repeat(np.arange(len(ids)), [len(items) for items in ids])
    return owners, np.concatenate([np.empty(0, object), *ids])
