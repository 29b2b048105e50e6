"""What one training step receives."""

from typing import Any

import numpy as np
from flax import struct

from hgrec_jax.data.queries import Queries


@struct.dataclass(kw_only=True)
class Negatives:
    """The items that a batch's targets are ranked against.

    Attributes:
        items: `[n]` shared by the batch, `[groups, n]` for equal runs of rows (a run may be one row),
            or None for the whole catalogue.
        excluded: `[rows, n / 8]` bits, set where an item is no negative for that row.
        log_rates: `[catalogue]` log of how much likelier than uniform each item is drawn, or None.
    """

    items: Any = None
    excluded: Any = None
    log_rates: Any = None


@struct.dataclass(kw_only=True)
class EdgePairs:
    """Pairs of observed edges, for self-supervised terms.

    Attributes:
        items: `[pairs, 2]` each edge's item.
        valid: `[pairs]` false for padding.
        users, rows: `[pairs, 2]` each edge's user, or else a row of the batch that belongs to that user.
        periods: `[pairs]` the period that both edges are in.
    """

    items: Any
    valid: Any
    users: Any = None
    rows: Any = None
    periods: Any = None


@struct.dataclass(kw_only=True)
class Batch:
    """Examples, one a row, each with one positive.

    Attributes:
        targets: `[rows]` the positive items.
        owners: `[rows]` the user or session that each example comes from.
        valid: `[rows]` false for padding.
        buckets: `(rows, length)` for each run of rows whose histories fit in their last `length` columns.
        block: each run of this many rows has the period of its first.
    """

    queries: Queries
    targets: Any
    owners: Any
    valid: Any
    negatives: Negatives = Negatives()
    edge_pairs: EdgePairs | None = None
    buckets: tuple[tuple[int, int], ...] = struct.field(pytree_node=False, default=())
    block: int = struct.field(pytree_node=False, default=1)

    def query_buckets(self) -> list[Queries]:
        """The queries in groups, each cut to its own history length."""
        stops = np.cumsum([rows for rows, _ in self.buckets])
        return [
            self.queries.rows(slice(stop - rows, stop), length)
            for stop, (rows, length) in zip(stops, self.buckets, strict=True)
        ] or [self.queries]


def placeholder_batch() -> Batch:
    """One made-up example with every field filled, so that `init` can walk the training path."""
    one, pair = np.zeros(1, np.int32), np.zeros((1, 2), np.int32)
    return Batch(
        queries=Queries(users=one, history=one[None], period=one, history_periods=one[None]),
        targets=one,
        owners=one,
        valid=np.ones(1, bool),
        negatives=Negatives(items=one[None]),
        edge_pairs=EdgePairs(users=pair, rows=pair, items=pair, periods=one, valid=np.ones(1, bool)),
    )
