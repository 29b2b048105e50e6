"""How `hgrec train` holds events out: by default the latest ones, so that the test predicts the future."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from hgrec_jax.data.baskets import basket_starts
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.timestamps import iso
from hgrec_jax.errors import HgrecError
from hgrec_jax.protocols.holdout import holdout
from hgrec_jax.protocols.splits import TEST, VALIDATION, Split, split, with_whole_baskets

SPLITS = ("time", "last_basket", "leave_last_out", "random", "sessions")
# Enough to choose an epoch and to compare models. More would only slow each validation.
_HELD_OUT_USERS, _HELD_OUT_EVENTS = 10_000, 30_000
# With fewer, a score says little. Queries of one user are much alike, so they must come from several.
_LEAST_QUERIES, _LEAST_USERS, _LEAST_NEW_USERS = 300, 20, 100


def default_split(
    log: Interactions, method: str | None = None, *, after: int | None = None, **options: Any
) -> Split:
    """No event is dropped, and no query sees its own basket.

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
        method = "last_basket" if has_order and len(_last_but_one(log, basket_starts(log))) else "random"
    if method in ("last_basket", "leave_last_out"):
        for name in options:
            raise HgrecError(
                f"--{name.replace('_', '-')} does not apply to the {method} split; leave one out"
            )
        starts = basket_starts(log)
        one_by_one = starts.all() and (log.has_order or log.baskets is None)
        return _last_of_users(log, "leave_last_out" if one_by_one else "last_basket", starts, after)
    if method != "time" and options.pop("each_event", False) and not log.anonymous:
        raise HgrecError(f"--each-event does not apply to the {method} split; leave one out")
    return _by_shares(log, method, _share(log), **options)


def is_by_time(data: Split) -> bool:
    return data.rule.startswith("by time")


def split_of_format_1(log: Interactions, method: str | None, after: int | None) -> Split:
    """What `hgrec train` chose when it ignored baskets. An unfinished run from then goes on with it."""
    starts = np.ones(len(log), bool)
    if method is None and log.times is not None:
        method = (
            "sessions" if log.anonymous else "leave_last_out" if len(_last_but_one(log, starts)) else None
        )
    if method == "leave_last_out":
        return _last_of_users(log, method, starts, after)
    return split(log, method or "random", validation=_share(log), test=_share(log))


def _share(log: Interactions) -> float:
    return float(f"{min(0.1, _HELD_OUT_EVENTS / len(log)):.2g}")


def _by_shares(log: Interactions, method: str, share: float, **options: Any) -> Split:
    data = split(log, method, **{"validation": share, "test": share} | options)
    return data if method == "random" and not log.anonymous else with_whole_baskets(data)


def _time_splits(log: Interactions, after: int | None) -> Iterator[Split]:
    """From the best to the least good: a list for each user is what a nightly job makes."""
    share = _share(log)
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


def _last_but_one(log: Interactions, starts: np.ndarray) -> np.ndarray:
    """For each user with three or more of the groups that `starts` flags, where the last but one starts."""
    counts = np.bincount(log.users, starts).astype(int)
    return np.flatnonzero(starts)[np.cumsum(counts)[counts >= 3] - 2]


def _last_of_users(log: Interactions, method: str, starts: np.ndarray, after: int | None) -> Split:
    if after is not None and log.times is not None:
        new_users = (log.times[_last_but_one(log, starts)] > after).sum()
        if new_users >= _LEAST_NEW_USERS:
            return split(log, method, max_users=_HELD_OUT_USERS, after=iso(after))
    return split(log, method, max_users=_HELD_OUT_USERS)
