"""How `hgrec train` holds events out: by default the latest ones, so that the test predicts the future."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from hgrec_jax.data.baskets import basket_starts
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.timestamps import iso
from hgrec_jax.errors import HgrecError
from hgrec_jax.splits.holdout import holdout
from hgrec_jax.splits.methods import TEST, VALIDATION, Split, split, with_whole_baskets

SPLITS = ("time", "last_basket", "leave_last_out", "random", "sessions")
# Enough to choose an epoch and to compare models. More would only slow each validation.
_HELD_OUT_USERS, _HELD_OUT_EVENTS = 10_000, 30_000
# With fewer, a score says little. Queries of one user are much alike, so they must come from several.
_LEAST_QUERIES, _LEAST_USERS, _LEAST_NEW_USERS = 300, 20, 100


def default_split(
    log: Interactions, method: str | None = None, *, after: int | None = None, **options: Any
) -> Split:
    """It only chooses a method of `split` and its sizes. Unless a method is named, no query sees its basket.

    Args:
        after: hold out only later events where there are enough, as a warm start has seen the rest.
        options: `test`, `validation` and `each_event`, as the user gave them.
    """
    if method is None and log.anonymous:
        method = "random" if log.times is None else "sessions"
    if method is None and options:
        method = "time"
    if method is None and log.times is not None:
        for data in _time_splits(log, after):
            if _has_enough_queries(data):
                return data
    if method is None:
        has_order = log.has_order or log.baskets is not None
        if has_order and len(last_but_one(log, basket_starts(log))):
            return last_of_users(log, after)
        method = "random"
    if method in ("last_basket", "leave_last_out"):
        if options:
            flag = next(iter(options)).replace("_", "-")
            raise HgrecError(f"--{flag} does not apply to the {method} split; leave one out")
        starts = basket_starts(log) if method == "last_basket" else np.ones(len(log), bool)
        return split(log, method, after=_if_enough_are_new(log, starts, after))
    if method != "time" and options.pop("each_event", False) and not log.anonymous:
        raise HgrecError(f"--each-event does not apply to the {method} split; leave one out")
    return _by_shares(log, method, held_out_share(log), **options)


def is_by_time(data: Split) -> bool:
    return data.rule.startswith("by time")


def held_out_share(log: Interactions) -> float:
    return float(f"{min(0.1, _HELD_OUT_EVENTS / len(log)):.2g}")


def _by_shares(log: Interactions, method: str, share: float, **options: Any) -> Split:
    data = split(log, method, **{"validation": share, "test": share} | options)
    return data if method == "random" and not log.anonymous else with_whole_baskets(data)


def _time_splits(log: Interactions, after: int | None) -> Iterator[Split]:
    """From the best to the least good: a list for each user is what a nightly job makes."""
    share = held_out_share(log)
    if after is not None:
        share = min(share, int((log.require_times("a warm start") > after).sum()) // 2 / len(log))
    for each_event in (False, True):
        with suppress(HgrecError):  # too few distinct times for three parts
            yield _by_shares(log, "time", share, each_event=each_event)


def _has_enough_queries(data: Split) -> bool:
    try:
        users = [holdout(data, part, data.train).facts["user"] for part in (VALIDATION, TEST)]
    except HgrecError:
        return False
    return all(len(asked) >= _LEAST_QUERIES and len(set(asked)) >= _LEAST_USERS for asked in users)


def last_but_one(log: Interactions, starts: np.ndarray) -> np.ndarray:
    """For each user with three or more of the groups that `starts` flags, where the last but one starts."""
    counts = np.bincount(log.users, starts).astype(int)
    return np.flatnonzero(starts)[np.cumsum(counts)[counts >= 3] - 2]


def last_of_users(log: Interactions, after: int | None) -> Split:
    """The last basket of some users, which is their last event where no two share a basket."""
    starts = basket_starts(log)
    one_by_one = starts.all() and (log.has_order or log.baskets is None)
    return some_users(log, "leave_last_out" if one_by_one else "last_basket", starts, after)


def some_users(log: Interactions, method: str, starts: np.ndarray, after: int | None) -> Split:
    return split(log, method, max_users=_HELD_OUT_USERS, after=_if_enough_are_new(log, starts, after))


def _if_enough_are_new(log: Interactions, starts: np.ndarray, after: int | None) -> str | None:
    """`after` as a date, if enough users have their last two groups of events after it."""
    if after is None or log.times is None:
        return None
    new_users = (log.times[last_but_one(log, starts)] > after).sum()
    return iso(after) if new_users >= _LEAST_NEW_USERS else None
