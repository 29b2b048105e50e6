"""What one training step receives."""

from typing import Any

import numpy as np
from flax import struct

from hgrec_jax.batching.queries import Queries


@struct.dataclass(kw_only=True)
class Negatives:
    """The items that a batch's targets are ranked against.

    Attributes:
        items: `[n]` shared by the batch, `[groups, n]` for equal runs of rows (a run may be one row),
            or None for the whole catalogue.
        excluded: `[rows, n / 8]` bits, set where an item is no negative for that row.
        log_rates: `[catalogue]` what to take off each item's score, or None. It is the log of how much
            likelier than uniform the item is drawn.
    """

    items: Any = None
    excluded: Any = None
    log_rates: Any = None


@struct.dataclass(kw_only=True)
class Batch:
    """Examples, one a row, each with one positive.

    Attributes:
        targets: `[rows]` the positive items.
        owners: `[rows]` the user or session that each example comes from.
        valid: `[rows]` false for padding.
        weights: `[rows]` each target's weight, where the log has weights.
        extras: whatever else a model's sampler adds, by name.
        buckets: `(rows, length)` for each run of rows whose histories fit in their last `length` columns.
        block: each run of this many rows has the period of its first.
    """

    queries: Queries
    targets: Any
    owners: Any
    valid: Any
    weights: Any = None
    negatives: Negatives = Negatives()
    extras: dict[str, Any] = struct.field(default_factory=dict)
    buckets: tuple[tuple[int, int], ...] = struct.field(pytree_node=False, default=())
    block: int = struct.field(pytree_node=False, default=1)

    def query_buckets(self) -> list[Queries]:
        """The queries in groups, each cut to its own history length."""
        stops = np.cumsum([rows for rows, _ in self.buckets])
        return [
            self.queries.rows(slice(stop - rows, stop), length)
            for stop, (rows, length) in zip(stops, self.buckets, strict=True)
        ] or [self.queries]


def placeholder_batch(**extras: Any) -> Batch:
    """One made-up example with every field filled, so that `init` can walk the training path."""
    one = np.zeros(1, np.int32)
    queries = Queries(users=one, history=one[None], period=one, history_periods=one[None])
    negatives = Negatives(items=one[None])
    return Batch(queries=queries, targets=one, owners=one, valid=one == 0, negatives=negatives, extras=extras)
