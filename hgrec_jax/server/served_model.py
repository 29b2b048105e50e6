"""One loaded model with the shop's lists, which turns requests into items."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import numpy as np

from hgrec_jax.data.ids import find_ids
from hgrec_jax.server.schemas import ForHistory, ForItem, ForUser
from hgrec_jax.serving.answers import Lists, Request
from hgrec_jax.serving.conditions import parse_caps
from hgrec_jax.serving.item_tables import check_columns, labelled_columns
from hgrec_jax.serving.recommender import Recommender
from hgrec_jax.serving.rules import NO_KEY, Rules

Asked = ForUser | ForHistory | ForItem


class ServedModel:
    """It is warm once it has been made. The shop's `rules` hold for every request, beside its own."""

    def __init__(self, recommender: Recommender, rules: Rules) -> None:
        self._recommender, self._events = recommender, recommender._events
        self._rules = recommender._bound(rules)
        recommender.warm_up()
        self.name, self.loaded = recommender._scorer.name, datetime.now(UTC).isoformat(timespec="seconds")

    def request(self, asked: Asked) -> Request:
        recommender, user = self._recommender, getattr(asked, "user", None)
        if isinstance(asked, ForItem):
            request = recommender._for_items([asked.item])
        else:
            users = None if user is None else [user]
            histories = [asked.history] if isinstance(asked, ForHistory) else None
            request = recommender._for_queries(users, histories, exclude_seen=asked.exclude_seen)
            request = replace(request, because=asked.because)
        if asked.columns:
            check_columns(self._events.table, asked.columns)
        own = Rules(
            allow=asked.allow, deny=asked.deny or None, where=asked.where, most_per=parse_caps(asked.most_per)
        )
        keys = np.array([NO_KEY if user is None else user], object)
        request = recommender._bound(own).applied(replace(request, k=asked.k), keys)
        return self._rules.applied(request, keys, asked.group)

    def items(self, asked: Asked, request: Request, best: Lists) -> list[dict[str, Any]]:
        columns = request.answer(best).columns(self._events.item_ids)
        if asked.columns and (table := self._events.table) is not None:
            rows = find_ids(table.ids, columns["item"])
            added = labelled_columns(table, asked.columns, columns)
            columns |= {name: column.take(rows).cells for name, column in added.items()}
        values = (column.tolist() for column in columns.values())
        return [dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True)]
