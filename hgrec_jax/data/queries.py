"""Queries: ragged on the host, padded for the device."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from flax import struct

from hgrec_jax.data.item_sets import ItemSets, binary_matrix, spans
from hgrec_jax.data.periods import period_of

NONE = -1


@struct.dataclass(kw_only=True)
class Queries:
    """What a model is asked. Each field is an integer array or None, and -1 means "none" or padding.

    Attributes:
        users: `[queries]` user numbers.
        history: `[queries, length]` item numbers, oldest first. Padding may stand on either side.
        period: `[queries]` the period that each query is asked in, for models that use one.
        history_periods: `[queries, length]` the period of each event in `history`.
    """

    users: Any = None
    history: Any = None
    period: Any = None
    history_periods: Any = None

    def rows(self, rows: slice, length: int) -> "Queries":
        """Some of the queries, with the last `length` columns of their histories."""
        fields = {name: value[rows] for name, value in vars(self).items() if value is not None}
        return Queries(**{name: x if x.ndim == 1 else x[:, -length:] for name, x in fields.items()})


@dataclass(frozen=True, kw_only=True, eq=False)
class Histories:
    """Query `q` is `users[q]` at time `at[q]`, after `items[starts[q]:stops[q]]`. Prefixes share `items`."""

    users: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    items: np.ndarray
    times: np.ndarray | None = None
    at: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.users)

    @property
    def lengths(self) -> np.ndarray:
        return self.stops - self.starts

    @property
    def cold(self) -> np.ndarray:
        """The queries that a model knows nothing about."""
        return (self.users == NONE) & (self.lengths == 0)

    def take(self, rows: np.ndarray) -> "Histories":
        at = None if self.at is None else self.at[rows]
        return replace(self, users=self.users[rows], starts=self.starts[rows], stops=self.stops[rows], at=at)

    def without_unknown_items(self) -> "Histories":
        known = self.items != NONE
        before = np.concatenate([[0], np.cumsum(known)])
        return replace(
            self,
            starts=before[self.starts],
            stops=before[self.stops],
            items=self.items[known],
            times=None if self.times is None else self.times[known],
        )

    def seen(self, n_items: int) -> ItemSets:
        rows, events = spans(self.starts, self.stops)
        return binary_matrix(rows, self.items[events], (len(self), n_items))

    def padded(self, length: int, period_starts: np.ndarray | None = None) -> Queries:
        """The last `length` items of each history, padded on the left."""
        events = self.stops[:, None] + np.arange(-length, 0)
        real = events >= self.starts[:, None]

        def pad(values: np.ndarray) -> np.ndarray:
            table = np.full(events.shape, NONE, np.int32)
            table[real] = values
            return table

        queries = Queries(users=self.users.astype(np.int32), history=pad(self.items[events[real]]))
        if period_starts is None or self.times is None or self.at is None:
            return queries
        return replace(
            queries,
            period=period_of(self.at, period_starts),
            history_periods=pad(period_of(self.times[events[real]], period_starts)),
        )
