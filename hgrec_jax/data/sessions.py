"""Anonymous sessions: a log whose "users" are sessions."""

from dataclasses import replace
from datetime import timedelta

import numpy as np

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.timestamps import duration
from hgrec_jax.errors import HgrecError


def sessions(log: Interactions, gap: str | timedelta | None = None) -> Interactions:
    """The log as anonymous sessions, numbered by their first event's time.

    Args:
        gap: a user's session ends when they are idle for longer than this, such as "30min". Without it
            the log's session column decides, and a log that is already anonymous passes through.
    """
    if not isinstance(log, Interactions):
        raise HgrecError(
            f"sessions takes a log, not a {type(log).__name__}; "
            "read one with read_interactions, or take a split's .log"
        )
    if gap is not None:
        idle = np.diff(log.require_times("cutting sessions by a gap")) > duration(gap)
        keys = np.cumsum(np.concatenate([[False], idle | (np.diff(log.users) != 0)]))
    elif log.anonymous:
        return log
    elif log.sessions is not None:
        # Some logs count each user's sessions from 1, so a session id alone is not enough.
        keys = log.users.astype(np.int64) * (int(log.sessions.max()) + 1) + log.sessions
    else:
        raise HgrecError(
            "the log has no session column; name it (session= or --session), "
            'or cut sessions by idle time with hg.sessions(log, gap="30min")'
        )
    _, firsts, key_numbers = np.unique(keys, return_index=True, return_inverse=True)
    oldest_first = np.argsort(firsts if log.times is None else log.times[firsts], kind="stable")
    owners = np.argsort(oldest_first).astype(np.int32)[key_numbers]
    relations = {name: pairs for name, pairs in log.relations.items() if name != "friends"}
    log = replace(log, users=owners, user_ids=session_ids(len(firsts)), sessions=None, relations=relations)
    return replace(log.take(np.argsort(owners, kind="stable")), anonymous=True, disliked=None)


def session_ids(count: int) -> np.ndarray:
    """Ids from 0, zero-padded so that their order as text is their order as numbers."""
    return np.char.zfill(np.arange(count).astype(str), len(str(count - 1))).astype(object)
