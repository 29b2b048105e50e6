"""One loaded model with the shop's lists, which turns requests into items."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np

from hgrec_jax.data.ids import NONE, find_ids, plain_spelling
from hgrec_jax.errors import HgrecError
from hgrec_jax.scoring.lists import Mask
from hgrec_jax.server.schemas import ForHistory, ForItem, ForUser
from hgrec_jax.serving.answers import Lists, Request
from hgrec_jax.serving.item_rules import parse_caps
from hgrec_jax.serving.item_tables import check_columns, labelled_columns
from hgrec_jax.serving.recommender import Recommender

Asked = ForUser | ForHistory | ForItem


class ServedModel:
    """It is warm once it has been made.

    Args:
        for_all: under "allow" and "deny", the item ids that hold for every request.
        by_group: under the same keys, rows of group and item.
        groups: rows of user and group.
    """

    def __init__(
        self,
        recommender: Recommender,
        for_all: Mapping[str, np.ndarray],
        by_group: Mapping[str, np.ndarray],
        groups: np.ndarray | None = None,
    ) -> None:
        self._recommender, self._events = recommender, recommender._events
        self._for_all = [self._mask(kind, self._numbers(ids)) for kind, ids in for_all.items()]
        self._group_of = (
            {} if groups is None else {plain_spelling(user): plain_spelling(group) for user, group in groups}
        )
        self._by_group: dict[str, dict[str, np.ndarray]] = {}
        for kind, pairs in by_group.items():
            lists = defaultdict(list)
            for group, item in pairs:
                lists[plain_spelling(group)].append(item)
            self._by_group[kind] = {group: self._numbers(ids) for group, ids in lists.items()}
        recommender.warm_up()
        self.name, self.loaded = recommender._scorer.name, datetime.now(UTC).isoformat(timespec="seconds")

    def request(self, asked: Asked) -> Request:
        recommender, user = self._recommender, getattr(asked, "user", None)
        if isinstance(asked, ForItem):
            request = recommender._for_items([asked.item])
        else:
            users, histories = (
                None if user is None else [user],
                [asked.history] if isinstance(asked, ForHistory) else None,
            )
            request = recommender._for_queries(users, histories, exclude_seen=asked.exclude_seen)
        if asked.columns:
            check_columns(self._events.table, asked.columns)
        masks = [*self._for_all, *self._group_masks(asked.group, user)]
        masks += [] if asked.allow is None else [self._mask("allow", self._numbers(asked.allow))]
        masks += [self._mask("deny", self._numbers(asked.deny))] if asked.deny else []
        caps, because = parse_caps(asked.most_per) or None, getattr(asked, "because", False)
        return recommender._with_rules(request.masked(masks), asked.k, asked.where, caps, because)

    def items(self, asked: Asked, request: Request, best: Lists) -> list[dict[str, Any]]:
        columns = request.answer(best).columns(self._events.item_ids)
        if asked.columns and (table := self._events.table) is not None:
            rows = find_ids(table.ids, columns["item"])
            added = labelled_columns(table, asked.columns, columns)
            columns |= {name: np.where(rows == NONE, "", cells[rows]) for name, cells in added.items()}
        values = (column.tolist() for column in columns.values())
        return [dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True)]

    def _group_masks(self, group: str | None, user: str | None) -> list[Mask]:
        """Where there are allow lists, a named group needs one, or a slip would open up every item."""
        if group is None:
            key = None if user is None else plain_spelling(user)
            if key is not None and self._group_of:
                key = self._group_of.get(key)
        elif (key := plain_spelling(group)) not in self._by_group.get("allow", [key]) or not self._by_group:
            raise HgrecError(f"the server has no list for the group {group!r}")
        return [self._mask(kind, lists[key]) for kind, lists in self._by_group.items() if key in lists]

    def _numbers(self, ids: Sequence[str] | np.ndarray) -> np.ndarray:
        """A shop may well name items that the model has not met yet."""
        numbers = self._events.item_numbers(np.array(ids, object))
        return numbers[numbers != NONE]

    def _mask(self, kind: str, items: np.ndarray) -> Mask:
        excluded = np.full(len(self._events.item_ids), kind == "allow")
        excluded[items] = kind != "allow"
        bits = np.packbits(excluded)
        return lambda _: bits
