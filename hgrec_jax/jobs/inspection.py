"""What `hgrec inspect` says of a log."""

import logging
from typing import Any

import numpy as np

from hgrec_jax.data.copies import are_copies
from hgrec_jax.data.dislikes import KEEP_FLAG
from hgrec_jax.data.filters import first_visits, k_core
from hgrec_jax.data.ids import are_guests
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.sessions import sessions
from hgrec_jax.data.timestamps import DAY, iso
from hgrec_jax.errors import HgrecError
from hgrec_jax.jobs.defaults import MODELS
from hgrec_jax.jobs.preparation import Preparation
from hgrec_jax.reading.options import Remembered
from hgrec_jax.reading.rows import Reading
from hgrec_jax.splits.default import default_split
from hgrec_jax.splits.methods import Split
from hgrec_jax.training.config import resolve

logger = logging.getLogger("hgrec_jax")

_LARGE_SHARE = 0.2  # of all events


def check_for_lists(log: Interactions) -> None:
    """Stop where the lists may come out wrong, and say how copies and ties are taken."""
    if doubts := _doubts(log):
        raise HgrecError(doubts[0])
    _ties(log)


def _doubts(log: Interactions) -> list[str]:
    return [doubt for doubt in (_unread_ratings(log), _large_user(log)) if doubt is not None]


def _unread_ratings(log: Interactions) -> str | None:
    if (column := Remembered.of(log.read_as).like_ratings) is None:
        return None
    return (
        f"column {column!r} looks like ratings, of which the low ones would be dislikes; "
        f"name it with --rating (rating=), or count all rows with {KEEP_FLAG}"
    )


def _large_user(log: Interactions) -> str | None:
    counts = np.diff(log.offsets)
    if Preparation.of(log.read_as).max_user_events is not None:
        return None
    if counts.max() <= max(_LARGE_SHARE * len(log), 10 * np.median(counts), 50):
        return None
    return (
        f"{'session' if log.anonymous else 'user'} {log.user_ids[counts.argmax()]!r} has "
        f"{counts.max() / len(log):.0%} of all events, as a crawler or an id for all guests would; "
        f"--max-user-events {counts.max() - 1} leaves it out, and {counts.max()} or more keeps it"
    )


def _ties(log: Interactions) -> dict[str, Any]:
    if log.times is None or log.order is not None:  # an order tells events at one time apart
        return {"exact_copies": None, "tied_share": None}
    owner = "session" if log.anonymous else "user"
    follows = (np.diff(log.users) == 0) & (np.diff(log.times) == 0)
    tied = np.append(follows, False) | np.append(False, follows)
    copies = int(are_copies(log, log.kinds).sum())
    if copies > 0.001 * len(log):
        logger.warning(
            "%s of %s events are exact copies of another (same %s, item and time); each counts, "
            "and is held out with its original",
            *(f"{copies:,}", f"{len(log):,}", owner),
        )
    if tied.mean() > 0.2 and log.baskets is None:
        logger.warning(
            "%.0f%% of the events tie in time with another of their %s, so they count as baskets, "
            "with no order; if they have one, give it with --order",
            *(100 * tied.mean(), owner),
        )
    return {"exact_copies": copies, "tied_share": float(tied.mean())}


def inspect(reading: Reading) -> dict[str, Any]:
    """Plain data. A count that does not apply is None, and so is the entry of a model that can be trained."""
    log, times = reading.log, reading.log.times
    pairs, guests = len(first_visits(log)), int(are_guests(log.user_ids).sum())
    for doubt in _doubts(log):
        logger.warning("%s", doubt)
    facts = {
        "columns": reading.columns,
        "events": len(log),
        "users": None if log.anonymous else log.n_users - guests,
        "guests": guests or None,
        "items": log.n_items,
        "sessions": sessions(log).n_users if log.anonymous or log.sessions is not None else None,
        "first_time": None if times is None else iso(times.min()),
        "last_time": None if times is None else iso(times.max()),
        "days": None if times is None else float(np.ptp(times) / DAY),
        "density": pairs / (log.n_users * log.n_items),
        "repeat_share": 1 - pairs / len(log),
        **_ties(log),
        "largest_user_share": np.diff(log.offsets).max() / len(log),
        "median_history": float(np.median(np.diff(log.offsets))),
        "event_types": reading.event_types,
        "dropped": reading.dropped,
        "would_drop": {
            "--first-visits": len(log) - pairs,
            "--min-user-events 5": _dropped_by_core(log, 5, 1),
            "--min-item-events 5": _dropped_by_core(log, 1, 5),
            "both, repeated until they hold": _dropped_by_core(log, 5, 5),
        },
    }
    try:
        data = default_split(log)
    except HgrecError as error:
        return facts | {"split": None, "models": dict.fromkeys(MODELS, str(error))}
    return facts | {"split": data.rule, "models": {name: _obstacle(name, data) for name in MODELS}}


def _dropped_by_core(log: Interactions, users: int, items: int) -> int:
    try:
        return len(log) - len(k_core(log, users, items=items))
    except HgrecError:
        return len(log)


def _obstacle(name: str, data: Split) -> str | None:
    """The error that training would start with."""
    model = MODELS[name].tuned()
    try:
        resolve({"data": data, "model": model})
        model.examples(data.train)
    except HgrecError as error:
        return str(error)
    return None


def as_text(facts: dict[str, Any]) -> str:
    owner = "a session" if facts["users"] is None else "a user"
    sizes = [
        f"{facts[name]:,} {name}"
        for name in ("events", "users", "guests", "sessions", "items")
        if facts[name] is not None
    ]
    span = (
        "none" if facts["days"] is None else "{first_time} to {last_time} ({days:,.1f} days)".format(**facts)
    )
    rows = {
        "Columns": [", ".join(f"{role}: {column!r}" for role, column in facts["columns"].items())],
        "Size": [", ".join(sizes)],
        "Times": [span],
        "Density": [
            f"{100 * facts['density']:.3g}% of all pairs; median {facts['median_history']:g} events {owner}"
        ],
        "Repeats": [f"{facts['repeat_share']:.1%} of the events"],
        "Ties": []
        if facts["tied_share"] is None
        else [
            "{tied_share:.1%} of the events tie in time; {exact_copies:,} are exact copies".format(**facts)
        ],
        "Most active": [f"{facts['largest_user_share']:.1%} of the events belong to one {owner[2:]}"],
        "Event types": [f"{kind!r}: {count:,}" for kind, count in facts["event_types"].items()],
        "Rows dropped": [f"{reason}: {count:,}" for reason, count in facts["dropped"].items()] or ["none"],
        "Would drop": [f"{flag}: {count:,} events" for flag, count in facts["would_drop"].items()],
        "Split": [facts["split"] or ""],
        "Can train": [
            ", ".join(name for name, obstacle in facts["models"].items() if obstacle is None) or "none"
        ],
        "Cannot": list(dict.fromkeys(filter(None, facts["models"].values()))),
    }
    return "\n".join(
        f"{'' if number else label:<14}{line}"
        for label, lines in rows.items()
        for number, line in enumerate(lines)
        if line
    )
