"""The filters that papers apply to a log."""

import numpy as np

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.errors import HgrecError


def first_visits(log: Interactions) -> Interactions:
    """Keep only the first event of each user with each item."""
    _, first = np.unique(log.pair_numbers(), return_index=True)
    keep = np.zeros(len(log), bool)
    keep[first] = True
    return log.select(keep)


def k_core(log: Interactions, k: int, *, items: int | None = None, one_pass: bool = False) -> Interactions:
    """Drop users with under `k` events and items with under `items` (default `k`), until none is left.

    Args:
        one_pass: drop users, then items, then users again, and stop there, as session papers do.
    """
    least_per_item = k if items is None else items
    while True:
        keep = np.bincount(log.users)[log.users] >= k
        keep &= np.bincount(log.items, keep)[log.items] >= least_per_item
        keep &= np.bincount(log.users, keep)[log.users] >= k
        if keep.all():
            return log
        if not keep.any():
            raise HgrecError(
                f"the k-core filter ({k} events a user, {least_per_item} an item) leaves no events; "
                "lower k or use a larger log"
            )
        log = log.select(keep)
        if one_pass:
            return log
