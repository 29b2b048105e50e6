"""Which items a query may get. One record says so for Python, the command line and the server."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import pandas as pd

from hgrec_jax.data.ids import NONE, find_in_either_spelling, id_text
from hgrec_jax.errors import HgrecError
from hgrec_jax.ranking.answers import Request
from hgrec_jax.ranking.conditions import ItemValues
from hgrec_jax.ranking.item_lists import ItemLists, ListedItems
from hgrec_jax.ranking.live_events import LiveEvents
from hgrec_jax.ranking.requests import as_ids, as_list, is_list

logger = logging.getLogger("hgrec_jax")

Groups: TypeAlias = str | int | Mapping[object, object] | pd.DataFrame
NO_KEY = ""  # of a query that has no id, or is in no group


@dataclass(frozen=True, kw_only=True, eq=False)
class Rules:
    """In raw ids, so that they hold for any model. They fail closed: what they cannot judge is left out.

    Attributes:
        allow, deny: item ids for all queries, a list of them for each, or a dict or table by query.
        groups: each query's group, such as its store. The lists of `allow` and `deny` are then by group.
        where: conditions on columns of the item table, such as "brand=Acme" or "price<=20".
        most_per: by column of the item table, the most items of a list that may share a value.
    """

    allow: ItemLists | None = None
    deny: ItemLists | None = None
    groups: Groups | None = None
    where: str | Iterable[str] = ()
    most_per: Mapping[str, int] | None = None


class BoundRules:
    """Rules in one model's item numbers. What does not depend on the queries is checked at once."""

    def __init__(self, rules: Rules, events: LiveEvents, values: ItemValues) -> None:
        given = {"allow": rules.allow, "deny": rules.deny}
        self._lists = [ListedItems(kind, lists, events) for kind, lists in given.items() if lists is not None]
        self._events, self._values = events, values
        self._where = [rules.where] if isinstance(rules.where, str) else as_list(rules.where, "where")
        self._most_per = rules.most_per or {}
        self._bind_to_the_table()
        self._groups = None if rules.groups is None else _Groups(rules.groups)
        if self._groups is not None:
            self._require_keys()

    def _bind_to_the_table(self) -> None:
        self._n_items = len(self._events.item_ids)
        self._conditions = self._values.masks(self._where)
        self._caps = self._values.caps(self._most_per)

    def check_keys(self, queries: np.ndarray, possible: np.ndarray | None) -> None:
        """Refuse lists whose keys are of another kind than these queries, or their groups.

        Args:
            possible: the sorted ids that could have been asked for. Lists may be for those others alone.
        """
        if self._groups is not None:
            self._groups.check_members(queries, possible)
            queries, possible = self._groups.of(queries), self._groups.names
        for lists in self._lists:
            lists.check_keys(queries, possible)

    def applied(self, request: Request, queries: np.ndarray, group: str | None = None) -> Request:
        """`queries` has the id by which each query's lists or group are found. `group` replaces them all."""
        if self._n_items != len(self._events.item_ids):
            self._bind_to_the_table()
        if group is not None:
            self._require_keys()
            keys = np.full(len(queries), group, object)
        else:
            keys = queries if self._groups is None else self._groups.of(queries)
        masks = [*(lists.mask(keys) for lists in self._lists), *self._conditions]
        if group is not None and self._groups is None:  # naming a group must not lift a user's own denials
            masks += [lists.mask(queries) for lists in self._lists if lists.kind == "deny"]
        if not masks and not self._caps:
            return request
        return replace(request.masked(masks), caps=[*request.caps, *self._caps])

    def _require_keys(self) -> None:
        if all(lists.keys is None for lists in self._lists):
            raise HgrecError(
                "groups need lists by group; give allow or deny as a dict or a table, "
                "or use --allow-each or --deny-each"
            )


class _Groups:
    """Each query's group, from one name for all, or from a dict or a table by query."""

    def __init__(self, groups: Groups) -> None:
        self._for_all: str | None = None
        self.names: np.ndarray | None = None
        if isinstance(groups, pd.DataFrame) and groups.shape[1] == 2:
            queries, names = (as_ids(column, "groups") for _, column in groups.items())
        elif isinstance(groups, Mapping):
            queries, names = as_ids(groups.keys(), "groups"), as_ids(groups.values(), "groups")
        elif is_list(groups):
            raise HgrecError("groups= takes one group's name, a dict by query, or a table of query and group")
        else:
            self._for_all = id_text(groups)
            return
        pairs = pd.DataFrame({"query": queries, "group": names}, dtype=object).drop_duplicates()
        if pairs.empty:
            raise HgrecError("the table of groups has no rows; fill it, or leave it out")
        if (repeated := pairs["query"].duplicated()).any():
            raise HgrecError(
                f"{pairs['query'][repeated].iloc[0]!r} is in several groups; give each query one"
            )
        pairs = pairs.sort_values("query")
        self._members = pairs["query"].to_numpy()
        self._group_of = np.append(pairs["group"].to_numpy(), NO_KEY)
        self.names = np.unique(names)

    def of(self, queries: np.ndarray) -> np.ndarray:
        if self._for_all is not None:
            return np.full(len(queries), self._for_all, object)
        return self._group_of[find_in_either_spelling(self._members, as_ids(queries, "queries"))]

    def check_members(self, queries: np.ndarray, possible: np.ndarray | None) -> None:
        if not (without := self.of(queries) == NO_KEY).any():
            return
        if without.all() and (
            possible is None or (find_in_either_spelling(possible, self._members) == NONE).all()
        ):
            raise HgrecError(
                f"no query is in a group: the table of groups starts with {self._members[0]!r}, and a query "
                f"looks like {str(queries[0])!r}; give rows of query and group, or one group (--group)"
            )
        logger.warning("%d of %d queries are in no group", without.sum(), len(queries))
