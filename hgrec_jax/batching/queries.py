"""Queries as a model gets them: padded to one length, for the device."""

from dataclasses import replace
from typing import Any

import numpy as np
from flax import struct

from hgrec_jax.data.histories import Histories
from hgrec_jax.data.ids import NONE
from hgrec_jax.data.periods import period_of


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


def padded(histories: Histories, length: int, period_starts: np.ndarray | None = None) -> Queries:
    """The last `length` items of each history, padded on the left."""
    events = histories.stops[:, None] + np.arange(-length, 0)
    real = events >= histories.starts[:, None]

    def pad(values: np.ndarray) -> np.ndarray:
        table = np.full(events.shape, NONE, np.int32)
        table[real] = values
        return table

    queries = Queries(users=histories.users.astype(np.int32), history=pad(histories.items[events[real]]))
    if period_starts is None or histories.times is None or histories.at is None:
        return queries
    return replace(
        queries,
        period=period_of(histories.at, period_starts),
        history_periods=pad(period_of(histories.times[events[real]], period_starts)),
    )
