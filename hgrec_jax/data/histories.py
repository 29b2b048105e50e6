"""Queries on the host, with histories of any length."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hgrec_jax.data.ids import NONE
from hgrec_jax.data.item_sets import Cells, ItemSets, binary_matrix, spans
from hgrec_jax.errors import HgrecError


@dataclass(frozen=True, kw_only=True, eq=False)
class Histories:
    """Query `q` is `users[q]` at time `at[q]`, after `items[starts[q]:stops[q]]`. Prefixes share `items`."""

    users: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    items: np.ndarray
    times: np.ndarray | None = None
    weights: np.ndarray | None = None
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

    def packed(self) -> "Histories":
        """The same queries, each with its own copy of its events and with no others."""
        events, stops = spans(self.starts, self.stops)[1], np.cumsum(self.lengths)
        columns = {
            name: x[events]
            for name in ("items", "times", "weights")
            if (x := getattr(self, name)) is not None
        }
        return replace(self, starts=stops - self.lengths, stops=stops, **columns)

    def without_unknown_items(self) -> "Histories":
        known = self.items != NONE
        before = np.concatenate([[0], np.cumsum(known)])
        return replace(
            self,
            starts=before[self.starts],
            stops=before[self.stops],
            items=self.items[known],
            times=None if self.times is None else self.times[known],
            weights=None if self.weights is None else self.weights[known],
        )

    def seen(self, n_items: int) -> ItemSets:
        rows, events = spans(self.starts, self.stops)
        return binary_matrix(rows, self.items[events], (len(self), n_items))

    def seen_cells(self, n_items: int, wanted: bool = True) -> Cells:
        """`seen` for a block of queries, or no cells at all if they are not `wanted`."""
        rows, events = spans(self.starts, self.stops if wanted else self.starts)
        return Cells.of(rows, self.items[events], (len(self), n_items))

    def latest(self, length: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The last `length` events of each history: their rows, their positions, and how many follow each."""
        rows, events = spans(np.maximum(self.starts, self.stops - length), self.stops)
        return rows, events, self.stops[rows] - 1 - events


def joined(parts: Sequence[Histories]) -> Histories:
    """The queries of all the parts, which must have the same columns."""
    tables = [vars(part.packed()) for part in parts]
    columns = {
        name: np.concatenate([table[name] for table in tables])
        for name, x in tables[0].items()
        if x is not None
    }
    stops = np.cumsum(lengths := columns["stops"] - columns["starts"])
    return Histories(**columns | {"starts": stops - lengths, "stops": stops})


def continued(earlier: Histories, later: Histories) -> Histories:
    """Each query of `earlier`, with the events of the same row of `later` after its own, at weight 1."""
    if len(earlier) != len(later):
        raise HgrecError(
            f"users= has {len(earlier)} ids and histories= {len(later)} lists; give each user one"
        )
    (old_rows, old), (new_rows, new) = (spans(part.starts, part.stops) for part in (earlier, later))
    order = np.argsort(np.concatenate([old_rows, new_rows]), kind="stable")
    lengths, times = earlier.lengths + later.lengths, None
    if earlier.times is not None and later.times is not None:
        times = np.concatenate([earlier.times[old], later.times[new]])[order]
    return Histories(
        users=earlier.users,
        starts=np.cumsum(lengths) - lengths,
        stops=np.cumsum(lengths),
        items=np.concatenate([earlier.items[old], later.items[new]])[order],
        times=times,
        weights=None
        if earlier.weights is None
        else np.append(earlier.weights[old], np.ones(len(new)))[order],
    )
