"""The gate's first question: is this the same kind of log as the last model's?"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from hgrec_jax.data.copies import are_copies
from hgrec_jax.data.ids import NONE, find_ids, find_in_either_spelling
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.strays import are_stray
from hgrec_jax.data.timestamps import DAY
from hgrec_jax.ranking.known_events import KnownEvents

_LEAST_SIZE = 0.8  # of the largest of the last several logs
# In the time that both logs cover, as shares of the last model's events. A few may always come or go, and
# more do where a filter goes by counts.
_MOST_LOST, _MOST_LOST_TO_FILTERS, _MOST_EVENTS, _FEW_EVENTS = 0.03, 0.1, 1.3, 5
_MOST_MOVED = 0.5  # to another time, as a table of each pair's latest event moves some
_FEW_LATE = 0.003  # of the events, whose times may be wrong without being stray
# What was at least this common does not fall to such a share of itself by chance.
_COMMON, _COLLAPSE = 20, 0.25
_MOST_COPIES = 1.7  # times the usual number of rows for an event


class Sizes(NamedTuple):
    """The `events` in the logs of the last several models, and the `dislikes` in the last."""

    events: list[int]
    dislikes: int = 0


def differences(log: Interactions, last: KnownEvents, sizes: Sizes) -> Iterator[str]:
    """What is wrong with `log`, the likeliest cause first, in words that quote none of its cells."""
    old = last.as_log()
    yield from _lost_columns(log, last)
    yield from _other_ids(log, old)
    if log.times is not None and old.times is not None:
        yield from _other_times(log.times, old.times)
    if len(log) < _LEAST_SIZE * max(sizes.events):
        yield f"the log has shrunk to {len(log):,} events, from the {max(sizes.events):,} of a recent model's"
    yield from _other_events(log, old)
    expected = sizes.dislikes * len(log) / sizes.events[-1]
    if expected >= _COMMON and (dislikes := count_dislikes(log)) < _COLLAPSE * expected:
        yield (
            f"the log has {dislikes:,} dislikes, and the last model's had {sizes.dislikes:,}, "
            "so a column of ratings, types or quantities may be blank"
        )
    new = is_new(log, last)
    # Without times, a repeat or a new item shows only in the size.
    if not new.any() and (log.times is not None or len(log) <= sizes.events[-1]):
        yield "the log has no event that is newer than the last model's, so its export may have stalled"
    if log.times is not None and old.times is not None:
        yield from _other_new_events(log.take(new), old)


def count_dislikes(log: Interactions) -> int:
    return 0 if log.disliked is None else len(log.disliked)


def is_new(log: Interactions, last: KnownEvents) -> np.ndarray:
    """A flag for each event that came after the last model's or, without times, is a pair that it lacks."""
    old = last.as_log()
    # A model holds no event of an item that it does not know.
    is_unheld = find_ids(old.item_ids, log.item_ids)[log.items] != NONE
    if log.times is None or old.times is None or last.end is None:
        return is_unheld & ~np.isin(_pairs_among(old, log), old.pair_numbers())
    is_late = log.times >= _end_of(old.times)
    is_unheld[is_late] &= ~_is_among(log.take(is_late), old.take(old.times >= _end_of(old.times)))
    return is_late & (is_unheld | (log.times > last.end))


def _end_of(times: np.ndarray) -> int:
    """The time by which all but a few events had come, so that no wrong date can lock later logs out."""
    ordinary = np.sort(times[~are_stray(times)])
    return int(ordinary[-min(len(ordinary), max(_FEW_EVENTS, round(_FEW_LATE * len(ordinary))))])


def _other_times(times: np.ndarray, old: np.ndarray) -> Iterator[str]:
    end = _end_of(old)
    span = end - old[~are_stray(old)].min()
    if times.max() < end:
        days = (end - times.max()) / DAY
        yield f"the log ends {days:,.1f} days before the last model's did, so it may be cut off or old"
    if times.min() > end + max(span, DAY):
        yield f"the log starts {(times.min() - end) / DAY:,.1f} days after the last model's ended"
    if np.ptp(times) < _COLLAPSE * span:
        yield f"the log covers {np.ptp(times) / DAY:,.1f} days, and the last model's {span / DAY:,.1f}"


def _other_new_events(new: Interactions, old: Interactions) -> Iterator[str]:
    """An export that grows by a day each night can go wrong in that day alone."""
    assert new.times is not None and old.times is not None
    end = _end_of(old.times)
    length = min(new.times.max() - end, (end - old.times.min()) // 2)
    is_recent = old.times >= end - length
    kinds = {"item": (new.item_ids, new.items, old.item_ids, old.items)}
    if not new.anonymous:
        kinds["user"] = new.user_ids, new.users, old.user_ids, old.users
    for kind, (ids, numbers, old_ids, old_numbers) in kinds.items():
        is_known = find_ids(old_ids, ids)[numbers] != NONE
        was_known = np.isin(old_numbers[is_recent], old_numbers[~is_recent])
        # Many newcomers lower the share, and a quiet day the count. A fault lowers both.
        usual = min(was_known.mean() * len(new), was_known.sum())
        if usual >= _COMMON and is_known.sum() < _COLLAPSE * usual:
            yield (
                f"{is_known.mean():.0%} of the new events have a known {kind}, where {was_known.mean():.0%} "
                "is usual, so their ids may be spelled anew or swapped"
            )
    copies, usual_share = are_copies(new, new.kinds), are_copies(old).mean()
    if copies.sum() >= _COMMON and 1 - copies.mean() < (1 - usual_share) / _MOST_COPIES:
        yield f"{copies.mean():.0%} of the new events are copies, so rows may be doubled"


def _lost_columns(log: Interactions, last: KnownEvents) -> Iterator[str]:
    lost = (last.read_as or {}).get("columns", {}).keys() - log.read_as.get("columns", {}).keys() - {"clock"}
    if last.end is not None and log.times is None:
        lost.add("time")
    if log.anonymous and len(last.model_user_ids):
        lost.add("user")
    if lost:
        yield f"the log has no {' and no '.join(sorted(lost))} column, and the last model's had"


def _other_ids(log: Interactions, old: Interactions) -> Iterator[str]:
    kinds = {"item": (log.item_ids, old.item_ids)}
    if not log.anonymous:
        kinds["user"] = log.user_ids, old.user_ids
    for kind, (ids, known) in kinds.items():
        same = (find_ids(known, ids) != NONE).sum()
        if (find_in_either_spelling(known, ids) != NONE).sum() > 2 * same:
            yield f"the log's {kind} ids are not spelled as the last model's, by a .0 at their end"
    if not log.anonymous:
        as_they_are = np.isin(_pairs_among(old, log), old.pair_numbers()).sum()
        users = find_ids(old.user_ids, log.item_ids)[log.items]
        items = find_ids(old.item_ids, log.user_ids)[log.users]
        if_swapped = np.isin(_pair_numbers(old, users, items), old.pair_numbers()).sum()
        if if_swapped > 2 * as_they_are + _FEW_EVENTS:
            yield "the log's user and item columns are swapped"
    for kind, (ids, known) in kinds.items():
        if (find_ids(known, ids) == NONE).all():
            yield f"the log shares no {kind} id with the last model's"


def _other_events(log: Interactions, old: Interactions) -> Iterator[str]:
    if log.times is not None and old.times is not None:
        start, end = max(log.times.min(), old.times.min()), _end_of(old.times)
        is_shared, was_shared = ((times >= start) & (times < end) for times in (log.times, old.times))
        count = (is_shared & (find_ids(old.item_ids, log.item_ids)[log.items] != NONE)).sum()
        old, where = old.take(was_shared), "in the time that both cover, "
    else:  # new events cannot be told from old ones, but new pairs can
        count, where = np.isin(_pairs_among(old, log), old.pair_numbers()).sum(), ""

    if lost := _lost_share(old, log):
        causes = "its ids may be permuted, or rows lost"
        yield f"{where}the log lacks {lost:.0%} of the last model's events, so {causes}"
    if len(old) and count > _MOST_EVENTS * len(old) + _FEW_EVENTS:
        yield f"{where}the log has {count / len(old):.1f} times as many events, so rows may be doubled"


def _lost_share(old: Interactions, log: Interactions) -> float:
    """Of the `old` events, or 0 if that is within bounds. A purchase that was returned since is not lost."""
    filters = log.read_as.get("preparation", {})
    by_counts = any(filters.get(f"{bound}_events") for bound in ("min_user", "min_item", "max_user"))
    checks = []
    if not log.anonymous or old.times is None:
        has_its_pair = np.isin(old.pair_numbers(), _pairs_among(old, log))
        checks.append((has_its_pair, _MOST_LOST_TO_FILTERS if by_counts else _MOST_LOST))
    if old.times is not None:
        # Where users take most of a small catalogue, only the times show that ids are permuted.
        checks.append((_is_among(old, log), _MOST_LOST_TO_FILTERS if log.anonymous else _MOST_MOVED))
    is_disliked = _is_disliked(old, log)
    for is_kept, most in checks:
        if (lost := (~is_kept & ~is_disliked).sum()) > max(_FEW_EVENTS, most * len(old)):
            return lost / len(old)
    return 0


def _is_among(events: Interactions, others: Interactions) -> np.ndarray:
    """A flag for each event that `others` have too. Sessions may be numbered anew, and so do not count."""

    def keys(log: Interactions) -> pd.MultiIndex:
        columns = [log.times, find_ids(others.item_ids, log.item_ids)[log.items]]
        if not events.anonymous and not others.anonymous:
            columns.append(find_ids(others.user_ids, log.user_ids)[log.users])
        return pd.MultiIndex.from_arrays(columns)

    return keys(events).isin(keys(others))


def _is_disliked(old: Interactions, log: Interactions) -> np.ndarray:
    return np.isin(old.pair_numbers(), [] if log.disliked is None else _pairs_among(old, log.disliked))


def _pairs_among(old: Interactions, log: Interactions) -> np.ndarray:
    """Each event of `log` as a pair number of `old`, or NONE."""
    users = find_ids(old.user_ids, log.user_ids)[log.users]
    return _pair_numbers(old, users, find_ids(old.item_ids, log.item_ids)[log.items])


def _pair_numbers(old: Interactions, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    return np.where((users != NONE) & (items != NONE), users.astype(np.int64) * old.n_items + items, NONE)
