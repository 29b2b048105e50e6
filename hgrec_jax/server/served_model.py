"""One loaded model with the shop's lists, which turns requests into items."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import numpy as np

from hgrec_jax.compiling import Programs
from hgrec_jax.data.ids import find_in_either_spelling
from hgrec_jax.data.timestamps import SECOND
from hgrec_jax.ranking.answers import Request
from hgrec_jax.ranking.conditions import parse_caps
from hgrec_jax.ranking.item_tables import check_columns, labelled_columns
from hgrec_jax.ranking.rank import Lists
from hgrec_jax.ranking.requests import refuse_joined_ids
from hgrec_jax.ranking.rules import NO_KEY, Rules
from hgrec_jax.server.schemas import ForCart, ForHistory, ForItem, ForUser
from hgrec_jax.serving.recommender import Recommender

Asked = ForUser | ForHistory | ForItem | ForCart


class WarmModel:
    """A recommender that has compiled all that a request can need. Its programs are freed with it."""

    def __init__(self, load: Callable[[], Recommender]) -> None:
        self.programs = Programs()
        with self.programs.in_use():
            self.recommender = load()
            self.recommender.warm_up()
        self.name = self.recommender._scorer.name
        self.loaded = datetime.now(UTC).isoformat(timespec="seconds")
        self.live = self.recommender._live

    def age(self) -> float:
        """The seconds since its last event, or NaN if it has no times."""
        end = self.live.known.end
        return np.nan if end is None else time.time() - end / SECOND


class ServedModel:
    """Each of the shop's `rules` holds for every request, beside the request's own."""

    def __init__(self, warm: WarmModel, rules: Sequence[Rules]) -> None:
        self.warm, self.rules = warm, rules
        self._events = warm.recommender._events
        self._bound_rules = [warm.recommender._bound(own) for own in rules]

    def request(self, asked: Asked) -> Request:
        recommender, user = self.warm.recommender, getattr(asked, "user", None)
        self._refuse_joined_ids(asked)
        if isinstance(asked, ForItem):
            request = recommender._for_items([asked.item])
        elif isinstance(asked, ForCart):
            request = recommender._for_carts([np.array(asked.item, object)])
        else:
            users = None if user is None else [user]
            history = getattr(asked, "history", [])
            histories = [history] if history or user is None else None
            request = recommender._for_queries(users, histories, exclude_seen=asked.exclude_seen)
            request = replace(request, because=asked.because)
        if asked.columns:
            check_columns(self._events.table, asked.columns)
        own = Rules(
            allow=asked.allow, deny=asked.deny or None, where=asked.where, most_per=parse_caps(asked.most_per)
        )
        keys = np.array([NO_KEY if user is None else user], object)
        request = recommender._bound(own).applied(replace(request, k=asked.offset + asked.k), keys)
        for rules in self._bound_rules:
            request = rules.applied(request, keys, asked.group)
        return request

    def _refuse_joined_ids(self, asked: Asked) -> None:
        for name in ("user", "item", "history"):
            if given := getattr(asked, name, None):
                known = (lambda: self._events.user_ids) if name == "user" else self.warm.live.sorted_item_ids
                refuse_joined_ids(np.array(given, object).reshape(-1), known, name)

    def items(self, asked: Asked, request: Request, best: Lists) -> list[dict[str, Any]]:
        columns = request.answer(best).columns(self.warm.live.item_ids)
        if asked.columns and (table := self._events.table) is not None:
            rows = find_in_either_spelling(table.ids, columns["item"])
            added = labelled_columns(table, asked.columns, columns)
            columns |= {name: column.take(rows).cells for name, column in added.items()}
        values = (column[asked.offset :].tolist() for column in columns.values())
        return [dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True)]
