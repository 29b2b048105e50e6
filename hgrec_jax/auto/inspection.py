"""What `hgrec inspect` says of a log."""

import logging
from typing import Any

import numpy as np
import pandas as pd

from hgrec_jax.auto.default_split import default_split
from hgrec_jax.auto.defaults import MODELS
from hgrec_jax.data.filters import first_visits, k_core
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.sessions import sessions
from hgrec_jax.data.timestamps import DAY, iso
from hgrec_jax.errors import HgrecError
from hgrec_jax.protocols.splits import Split
from hgrec_jax.reading.logs import Reading
from hgrec_jax.training.config import resolve

logger = logging.getLogger("hgrec_jax")


def risks(reading: Reading) -> dict[str, Any]:
    """Counts of what makes a score mislead, with a warning for each that is large enough to matter."""
    log = reading.log
    counts, owner = np.diff(log.offsets), "session" if log.anonymous else "user"
    found: dict[str, Any] = {
        "exact_copies": None,
        "tied_share": None,
        "largest_user_share": counts.max() / len(log),
    }
    if counts.max() > max(0.05 * len(log), 10 * np.median(counts), 50):
        message = "%s %r has %.0f%% of all events; if that is a crawler or a shared id, remove its rows"
        logger.warning(message, owner, log.user_ids[counts.argmax()], 100 * found["largest_user_share"])
    if log.weights is not None and log.weights.max() > 100 * (usual := np.median(log.weights)):
        message = "weights reach %g where the median is %g, so a few events outweigh the rest; cap them"
        logger.warning(message, log.weights.max(), usual)
    if log.times is None or "order" in reading.columns:  # an order tells events at one time apart
        return found
    follows = (np.diff(log.users) == 0) & (np.diff(log.times) == 0)
    tied = np.append(follows, False) | np.append(False, follows)
    moments = np.cumsum(np.append(True, ~follows))[tied]
    copies = int(tied.sum()) - len(pd.unique(moments * log.n_items + log.items[tied]))
    if copies > 0.001 * len(log):
        logger.warning(
            "%s of %s events are exact copies of another (same %s, item and time), which can put a "
            "test event in its own history; remove duplicate rows, or use --first-visits",
            *(f"{copies:,}", f"{len(log):,}", owner),
        )
    if tied.mean() > 0.2 and log.baskets is None:
        logger.warning(
            "%.0f%% of the events tie in time with another of their %s, so they count as baskets, "
            "with no order; if they have one, give it with --order",
            *(100 * tied.mean(), owner),
        )
    return found | {"exact_copies": copies, "tied_share": float(tied.mean())}


def inspect(reading: Reading) -> dict[str, Any]:
    """Plain data. A count that does not apply is None, and so is the entry of a model that can be trained."""
    log, times = reading.log, reading.log.times
    pairs = len(first_visits(log))
    facts = {
        "columns": reading.columns,
        "events": len(log),
        "users": None if log.anonymous else log.n_users,
        "items": log.n_items,
        "sessions": sessions(log).n_users if log.anonymous or log.sessions is not None else None,
        "first_time": None if times is None else iso(times.min()),
        "last_time": None if times is None else iso(times.max()),
        "days": None if times is None else float(np.ptp(times) / DAY),
        "density": pairs / (log.n_users * log.n_items),
        "repeat_share": 1 - pairs / len(log),
        **risks(reading),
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
        for name in ("events", "users", "sessions", "items")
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
