"""Queries as a model gets them: padded to one length, for the device."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import struct

from hgrec_jax.data.histories import Histories
from hgrec_jax.data.ids import NONE
from hgrec_jax.data.periods import period_of
from hgrec_jax.data.timestamps import DAY
from hgrec_jax.errors import HgrecError

_NO_NUMBER = np.int32(NONE)


@struct.dataclass(kw_only=True)
class Queries:
    """What a model is asked. Each field is an array or None. Among numbers, -1 means "none" or padding.

    Attributes:
        users: `[queries]` user numbers.
        history: `[queries, length]` item numbers, oldest first. Padding may stand on either side.
        period: `[queries]` the period that each query is asked in, for models that use one.
        history_periods: `[queries, length]` the period of each event in `history`.
        weights: `[queries, length]` the weight of each event in `history`, where the log has weights.
        ages: `[queries, length]` the days from each event to its query, for models that read them.
    """

    users: Any = None
    history: Any = None
    period: Any = None
    history_periods: Any = None
    weights: Any = None
    ages: Any = None

    @property
    def is_single(self) -> bool:
        """Whether it is one query, with no axis of queries."""
        return self.history.ndim == 1 if self.users is None else self.users.ndim == 0

    def rows(self, rows: slice, length: int) -> "Queries":
        """Some of the queries, with the last `length` columns of their histories."""
        fields = {name: value[rows] for name, value in vars(self).items() if value is not None}
        return Queries(**{name: x if x.ndim == 1 else x[:, -length:] for name, x in fields.items()})


def as_arrays(queries: Queries) -> Queries:
    """A caller's queries, with arrays in place of lists."""
    if not isinstance(queries, Queries) or (queries.users is None and queries.history is None):
        raise HgrecError("queries must be hg.Queries(users=...), hg.Queries(history=...), or have both")
    fields = {}
    for name, value in vars(queries).items():
        try:
            fields[name] = None if value is None else jnp.asarray(value)
        except (TypeError, ValueError) as error:
            raise HgrecError(
                f"Queries.{name} must hold numbers, not raw ids, in rows of one length; pad with -1"
            ) from error
    users, history = fields["users"], fields["history"]
    if users is not None and history is not None and history.shape[:-1] != users.shape:
        raise HgrecError(f"users of shape {users.shape} need a row of history each, not {history.shape}")
    return Queries(**fields)


def padded(
    histories: Histories, length: int, period_starts: np.ndarray | None = None, with_ages: bool = False
) -> Queries:
    """The last `length` items of each history, padded on the left."""
    positions = histories.stops[:, None] + np.arange(-length, 0)
    real = positions >= histories.starts[:, None]
    events = positions[real]

    def pad(values: np.ndarray, padding: Any = _NO_NUMBER) -> np.ndarray:
        table = np.full(real.shape, padding)
        table[real] = values
        return table

    queries = Queries(users=histories.users.astype(np.int32), history=pad(histories.items[events]))
    if histories.weights is not None:
        queries = replace(queries, weights=pad(histories.weights[events], np.float32(0)))
    if histories.times is None or histories.at is None:
        return queries
    if with_ages:
        ages = np.repeat(histories.at, real.sum(axis=1)) - histories.times[events]
        queries = replace(queries, ages=pad(np.maximum(ages, 0) / DAY, np.float32(0)))
    if period_starts is None:
        return queries
    return replace(
        queries,
        period=period_of(histories.at, period_starts),
        history_periods=pad(period_of(histories.times[events], period_starts)),
    )
