"""Splits: every event of a log is marked as training, validation or test."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from hgrec_jax.data.baskets import basket_starts, history_rule, shuffled_in_baskets
from hgrec_jax.data.copies import copies_together
from hgrec_jax.data.interactions import Interactions, concatenate
from hgrec_jax.data.timestamps import duration, is_duration, iso, microseconds
from hgrec_jax.errors import HgrecError, check_names, unknown_name
from hgrec_jax.fields import check_value
from hgrec_jax.splits.random_draws import pruned_around_test, random_pairs, spare_items

TRAIN, VALIDATION, TEST = 0, 1, 2
PART_NAMES = ("training", "validation", "test")
_SHUFFLED = "row order within a basket is not used"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Split:
    """A log whose events are each in one part.

    Attributes:
        parts: `[events]` TRAIN, VALIDATION or TEST.
        rule: how the parts were made and how ties in time fall. Every result carries it.
        each_event: every held-out event is a query of its own, with the events before it as history.
            Otherwise a user is one query, and all of their events in a part are its answer.
        test_negatives: `[log.n_users, n]` item numbers in `log`, where a data set ships its own
            sampled negatives. -1 stands for an item that is not in the log.
        protocol: the config values that a published split comes with. They hold unless a config sets others.
        validation_in_history: whether a test query's history holds its user's validation events.
        whole_baskets: with `each_event`, a history stops before its event's basket. A session that is all
            one basket is a cart to complete, and keeps its earlier events.
        periods: `[events]` numbers that rise with time. A user is then one query in each period.
    """

    log: Interactions
    parts: np.ndarray
    rule: str
    each_event: bool = False
    test_negatives: np.ndarray | None = None
    protocol: Mapping[str, Any] = field(default_factory=dict)
    validation_in_history: bool = True
    whole_baskets: bool = False
    periods: np.ndarray | None = None

    def __post_init__(self) -> None:
        for name, size in zip(PART_NAMES, np.bincount(self.parts, minlength=3), strict=True):
            if size == 0:
                raise HgrecError(
                    f"the split leaves no {name} events ({self.rule}); use more data or another split"
                )

    def __repr__(self) -> str:
        sizes = (f"{size:,} {name}" for name, size in zip(PART_NAMES, np.bincount(self.parts), strict=True))
        return f"Split({', '.join(sizes)} events; {self.rule})"

    @cached_property
    def train(self) -> Interactions:
        """The training events. Their users and items are the ones that a model knows."""
        return self.log.select(self.parts == TRAIN)

    @property
    def validation(self) -> Interactions:
        """The validation events. As with the other two parts, `to_frame()` shows them in raw ids."""
        return self.log.select(self.parts == VALIDATION)

    @property
    def test(self) -> Interactions:
        return self.log.select(self.parts == TEST)


class PartialSplit(Split):
    def __post_init__(self) -> None:
        """Only one of its parts is scored, so the others may be empty."""


def split(log: Interactions, method: str = "leave_last_out", **options: Any) -> Split:
    """Mark each event of a log as training, validation or test. A split with an empty part is an error.

    - "leave_last_out" `(max_users=None, after=None, seed=0)`: a user's last event tests, and the one before
      validates. Ties in time keep the file's order. Users with under three events only train. `max_users`
      draws that many users, and `after` takes those whose last two events follow that date.
    - "last_basket": the same, with whole baskets.
    - "time" `(validation=0.1, test=0.1, each_event=False)`: each part is a share of the latest events, or its
      first date. Events at a cut go to the later part. Each user is asked once, at the cut. With
      `each_event`, every later event is a query.
    - "random" `(validation=0.1, test=0.2, seed=0)`: shares of the user-item pairs, or of anonymous sessions.
      Every user keeps a pair for training.
    - "one_per_user" `(prune=False, seed=0)`: one random item of each user tests, and another validates.
      Training still knows every user and held-out item. `prune` is HGCL's protocol: it draws from all of a
      user's items, and then drops users with no training item or who name no remaining friend, and items with
      no training user. A user who loses their test item gets one more draw.
    - "given" `(test, validation=0.1, seed=0)`: `log` trains, and `test` is a second log. `validation` is a
      third log, or a share of the training pairs.
    - "sessions" `(test=0.1, validation=0.1, train_share=1)`: whole sessions, by their last event. Each part
      is a share, a length of time or its first date. `train_share` keeps the latest sessions that hold that
      share of the examples. The papers use `test="7 days"` on Diginetica, and `test="1 day"` with
      `train_share=1 / 64` on Yoochoose.
    - "cutting_time" `(cut=0.2, min_item_events=50, min_before=5, min_after=2)`: HyperRec's protocol. Of a
      user's events from the cut on, the first validates, the second tests, and the rest are dropped. `cut` is
      a date or a share. Rare items are dropped first, and then users with too few events on a side.
    """
    if not isinstance(log, Interactions):
        raise HgrecError(
            f"split takes a log, not a {type(log).__name__}; read it with read_interactions first"
        )
    if method not in METHODS:
        raise unknown_name("split", method, METHODS)
    known = list(inspect.signature(METHODS[method]).parameters)[1:]
    check_names(f"option of the {method} split:", options, known)
    return METHODS[method](log, **options)


def leave_last_out(
    log: Interactions, *, max_users: int | None = None, after: Any = None, seed: int = 0
) -> Split:
    """A user's last event tests and the one before validates. Users with under three events only train.

    Args:
        after: so do users whose last two events are not both later than this date.
    """
    if not log.has_order:
        log.require_times("the leave_last_out split, unless order= or --order gives their order,")
    rule = "leave-last-out for users with 3 or more events; ties in time keep file order"
    log, is_original = copies_together(log)
    return _last_groups(log, is_original, rule, max_users, after, seed)


def last_basket(
    log: Interactions, *, max_users: int | None = None, after: Any = None, seed: int = 0
) -> Split:
    """`leave_last_out` with whole baskets in place of events."""
    if log.baskets is None and log.order is None:
        log.require_times("the last_basket split, unless basket= or --basket names the baskets,")
    rule = f"the last basket of users with 3 or more baskets; {_SHUFFLED}"
    return _last_groups(shuffled_in_baskets(log), basket_starts(log), rule, max_users, after, seed)


def _last_groups(
    log: Interactions, starts: np.ndarray, rule: str, max_users: int | None, after: Any, seed: int
) -> Split:
    """Of the groups of events that `starts` flags, a user's last tests and the one before validates."""
    groups = np.cumsum(starts)
    later_groups = groups[log.offsets[log.users + 1] - 1] - groups
    users = log.users[starts & (later_groups == 2)]
    if after is not None:
        start = int(microseconds([after])[0])
        is_new = log.require_times("after=") > start
        users = np.intersect1d(users, log.users[is_new & (later_groups == 1)])
        rule += f"; only events after {iso(start)} are held out"
    if max_users is not None and max_users < len(users):
        if not isinstance(max_users, Integral) or max_users < 1:
            raise HgrecError(f"max_users must be a whole number from 1, or None for all, not {max_users!r}")
        users = np.random.default_rng(seed).choice(users, max_users, replace=False)
        rule += f"; {max_users:,} users drawn with seed {seed}"
    chosen = np.isin(log.users, users)
    return Split(
        log=log, parts=parts_of(chosen & (later_groups == 0), chosen & (later_groups == 1)), rule=rule
    )


def by_time(log: Interactions, *, validation: Any = 0.1, test: Any = 0.1, each_event: bool = False) -> Split:
    """The latest events test and the ones before validate. Each is a share, or the part's first date.

    Args:
        each_event: every later event is a query. Otherwise each user is asked once, at the cut.
    """
    times = log.require_times("the time split")
    check_value("each_event", each_event, bool)
    test_start = start_of_latest(times, test, len(times))
    validation_start = start_of_latest(times[times < test_start], validation, len(times))
    rule = (
        f"by time: validation from {iso(validation_start)}, test from {iso(test_start)}; "
        "events at a cut go to the later part"
    )
    rule += "; every later event is a query" if each_event else ""
    parts = parts_of(times >= test_start, times >= validation_start)
    data = Split(log=log, parts=parts, rule=rule, each_event=each_event)
    return with_whole_baskets(data) if each_event or log.baskets is not None else data


def with_whole_baskets(data: Split) -> Split:
    """The same split, where the order within a basket tells nothing. It must not part any basket."""
    if _SHUFFLED in data.rule or basket_starts(data.log).all():
        return data
    rule = f"{data.rule.removesuffix('; ties in time keep file order')}; {_SHUFFLED}"
    rule += f"; {history_rule(data.log)}" if data.each_event else ""
    return replace(data, log=shuffled_in_baskets(data.log), rule=rule, whole_baskets=data.each_event)


def at_random(log: Interactions, *, validation: float = 0.1, test: float = 0.2, seed: int = 0) -> Split:
    """Hold out random shares of the user-item pairs. Every user keeps one pair for training.

    Anonymous sessions are held out whole, since no query comes back under a session's id.
    """
    if log.anonymous:
        places = np.random.default_rng(seed).permutation(log.n_users)[log.users] / log.n_users
        rule = f"random whole sessions: {validation:g} validation, {test:g} test, seed {seed}"
        parts = parts_of(places < _share(test), places < test + _share(validation))
        rule += "; every event after a session's first is a query"
        data = Split(log=log, parts=parts, rule=rule, each_event=True)
        return data if log.baskets is None else with_whole_baskets(data)
    parts = parts_of(*random_pairs(log, seed, _share(test), _share(validation)))
    rule = f"random pairs: {validation:g} validation, {test:g} test, seed {seed}; time is ignored"
    return Split(log=log, parts=parts, rule=rule)


def one_per_user(log: Interactions, *, prune: bool = False, seed: int = 0) -> Split:
    """One random item of each user tests and another validates. With `prune` it is HGCL's protocol."""
    rng, everything = np.random.default_rng(seed), np.ones(len(log), bool)
    log, test = pruned_around_test(log, rng) if prune else (log, spare_items(log, everything, rng))
    rule = f"one random item of each user tests and one validates, both known to training, seed {seed}"
    rule += "; users and items are pruned as in HGCL" if prune else ""
    return Split(log=log, parts=parts_of(test, spare_items(log, ~test, rng)), rule=rule)


def given(
    log: Interactions,
    *,
    test: Interactions | None = None,
    validation: Interactions | float = 0.1,
    seed: int = 0,
) -> Split:
    """`log` trains and `test` tests. `validation` is a third log, or a share of `log` drawn at random."""
    if not isinstance(test, Interactions):
        raise HgrecError("the given split needs test=, a log from read_interactions")
    if isinstance(validation, Interactions):
        logs, parts = [log, validation], [np.full(len(log), TRAIN), np.full(len(validation), VALIDATION)]
        rule = "given by the user"
    else:
        logs, parts = [log], [parts_of(*random_pairs(log, seed, 0.0, _share(validation)))]
        rule = f"given test part; validation is a random {validation:g} of the training pairs, seed {seed}"
    logs, parts = [*logs, test], [*parts, np.full(len(test), TEST)]
    whole, source_rows = concatenate(logs)
    return Split(
        log=whole,
        parts=np.concatenate(parts).astype(np.int8)[source_rows],
        rule=f"{rule}; ties in time keep file order",
    )


def by_sessions(
    log: Interactions, *, validation: Any = 0.1, test: Any = 0.1, train_share: float = 1.0
) -> Split:
    """Whole sessions go to a part by the time of their last event: the latest test.

    Args:
        test: a share of the sessions, a length of time such as "7 days", or the part's first date.
        validation: the same, taken from the end of the sessions that are kept and do not test.
        train_share: before the test part, keep only the latest sessions, with this share of the examples.
    """
    if not log.anonymous:
        raise HgrecError(
            "the sessions split needs anonymous sessions and this log has users; "
            'make them with hg.sessions(log), or hg.sessions(log, gap="30min") if it has no session column'
        )
    ends = log.require_times("the sessions split")[log.offsets[1:] - 1]
    test_start = _start_of_latest_sessions(ends, test, "test")
    earlier = np.flatnonzero(ends < test_start)
    if (np.diff(log.offsets)[earlier] == 1).all():
        raise HgrecError(
            "every session before the test part has one event, so there is no next item to learn; "
            "check the session column, or cut sessions with a longer gap"
        )
    kept = ends >= test_start
    share_rule = ""
    if train_share != 1:
        latest_first = earlier[np.argsort(ends[earlier], kind="stable")[::-1]]
        examples = np.diff(log.offsets)[latest_first] - 1
        earlier = latest_first[np.cumsum(examples) - examples < _share(train_share) * examples.sum()]
        share_rule = f"only the latest {train_share:g} of the examples before the test part are kept; "
    kept[earlier] = True
    validation_start = _start_of_latest_sessions(ends[earlier], validation, "validation")
    parts = parts_of(ends >= test_start, ends >= validation_start)
    rule = (
        f"whole sessions by their last event: validation from {iso(validation_start)}, "
        f"test from {iso(test_start)}; {share_rule}every event after a session's first is a query; "
        "ties in time keep file order"
    )
    keep = kept[log.users]
    data = Split(log=log.select(keep), parts=parts[log.users[keep]], rule=rule, each_event=True)
    return data if log.baskets is None else with_whole_baskets(data)


def at_cutting_time(
    log: Interactions, *, cut: Any = 0.2, min_item_events: int = 50, min_before: int = 5, min_after: int = 2
) -> Split:
    """HyperRec's protocol: of a user's events from the cut on, the first validates and the second tests.

    Args:
        cut: a date, or the share of the log's events that come from the cut on. Earlier events train.
        min_item_events: items with fewer events in the whole log are dropped first.
        min_before, min_after: then users with fewer events on that side of the cut are dropped.
    """
    times = log.require_times("the cutting_time split")
    counts = {"min_item_events": min_item_events, "min_before": min_before, "min_after": min_after}
    for name, least in counts.items():
        if not isinstance(least, Integral) or least < 0:
            raise HgrecError(f"{name} counts events, so it must be a whole number from 0, not {least!r}")
    start = start_of_latest(times, cut, len(times))
    log, is_original = copies_together(log)
    keep = log.item_counts()[log.items] >= min_item_events
    early, late = (keep & is_original & side for side in (times < start, times >= start))
    n_before, n_after = (np.bincount(log.users[side], minlength=log.n_users) for side in (early, late))
    active = (n_before >= min_before) & (n_after >= min_after)
    if not (active & (n_after >= 2)).any():
        raise HgrecError(
            f"no user has {min_before} events before {iso(start)} and {max(min_after, 2)} from then on, "
            f"among items with {min_item_events} events; the log runs from {iso(times.min())} to "
            f"{iso(times.max())}: move cut, or lower min_item_events, min_before or min_after"
        )
    # A user's count of late events so far is the part: 0 trains, 1 validates and 2 tests.
    parts = np.cumsum(late) - (np.cumsum(n_after) - n_after)[log.users]
    keep &= active[log.users] & (parts <= TEST)
    rule = (
        f"cutting time {iso(start)}: a user's first event from then on validates, the second tests, and "
        f"later ones are dropped; items need {min_item_events} events, and users {min_before} before the cut "
        f"and {min_after} after; ties in time keep file order"
    )
    return Split(log=log.select(keep), parts=parts[keep].astype(np.int8), rule=rule)


METHODS: dict[str, Callable[..., Split]] = {
    "leave_last_out": leave_last_out,
    "last_basket": last_basket,
    "time": by_time,
    "random": at_random,
    "one_per_user": one_per_user,
    "given": given,
    "sessions": by_sessions,
    "cutting_time": at_cutting_time,
}


def start_of_latest(times: np.ndarray, share_or_date: Any, total: int) -> int:
    """The time at which a share of `total` latest events starts, or the date itself."""
    if not isinstance(share_or_date, int | float):
        return int(microseconds([share_or_date])[0])
    place = max(0, len(times) - max(1, round(_share(share_or_date) * total)))
    return int(np.partition(times, place)[place]) if len(times) else 0


def _start_of_latest_sessions(ends: np.ndarray, extent: Any, part: str) -> int:
    if isinstance(extent, int) and extent >= 1:
        raise HgrecError(f'{part}={extent} is not a share between 0 and 1; for days, write "{extent} days"')
    if is_duration(extent):
        # Where times are whole days, "7 days" must not reach an eighth.
        start = int(ends.max()) - duration(extent) + 1
    else:
        start = start_of_latest(ends, extent, len(ends))
    if start <= ends.min():
        raise HgrecError(
            f"{part}={extent!r} leaves nothing to train on, as it takes all {len(ends):,} sessions, which "
            f"end from {iso(ends.min())} to {iso(ends.max())}; hold out less or use more data"
        )
    return start


def _share(value: Any) -> float:
    if not isinstance(value, int | float) or not 0 < value < 1:
        raise HgrecError(f"a part's share must lie between 0 and 1, not {value!r}")
    return value


def parts_of(test: np.ndarray, validation: np.ndarray) -> np.ndarray:
    return np.select([test, validation], np.array([TEST, VALIDATION], np.int8), np.int8(TRAIN))
