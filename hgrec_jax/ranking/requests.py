"""From the ids and lists that a caller gives to queries."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from hgrec_jax.data.histories import Histories
from hgrec_jax.data.ids import NONE, find_in_either_spelling, id_text
from hgrec_jax.data.timestamps import microseconds
from hgrec_jax.errors import HgrecError
from hgrec_jax.ranking.live_events import LiveEvents

_BETWEEN_IDS = re.compile(r"""\s*[,;|\[\]"\n]+\s*""")


def visitor_queries(events: LiveEvents, histories: Any, times: Any = None) -> Histories:
    lists = [as_ids(history, "each history") for history in as_list(histories, "histories")]
    lengths = np.array([len(history) for history in lists], np.int64)
    items = events.item_numbers(np.concatenate([np.empty(0, object), *lists]), "history items")
    moments = None if events.end is None else np.full(len(items), events.end)
    if times is not None:
        times = [as_list(row, "each list of times") for row in as_list(times, "times")]
        if [len(row) for row in times] != lengths.tolist():
            raise HgrecError("times= needs one time for each item of histories=")
        moments = microseconds([time for row in times for time in row])
    return Histories(
        users=np.full(len(lists), NONE),
        starts=np.cumsum(lengths) - lengths,
        stops=np.cumsum(lengths),
        items=items,
        times=moments,
        weights=None if events.known.weights is None else np.ones(len(items), np.float32),
    ).without_unknown_items()


def refuse_joined_ids(ids: np.ndarray, sorted_ids: Callable[[], np.ndarray], what: str) -> None:
    """As one unknown id, "a,b" would deny nothing."""
    for text in filter(_BETWEEN_IDS.search, ids):
        known = sorted_ids()
        is_known = find_in_either_spelling(known, np.array([text, *_BETWEEN_IDS.split(text)], object)) != NONE
        if not is_known[0] and is_known.any() and not any(map(_BETWEEN_IDS.search, known)):
            raise HgrecError(f"{what}: {text[:60]!r} is no id, and seems to hold several; give each apart")


def is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def as_list(values: Any, name: str) -> list[Any]:
    if not is_list(values):
        raise HgrecError(f"{name} must be a list, such as [{values!r}]")
    return values.to_pylist() if hasattr(values, "to_pylist") else list(values)


def as_carts(items: Any) -> list[np.ndarray]:
    """From one id, the ids of one cart, or a list of carts."""
    given = as_list(items, "items") if is_list(items) else [items]
    if given and all(map(is_list, given)):
        return [as_ids(cart, "each cart") for cart in given]
    if any(map(is_list, given)):
        raise HgrecError("items mixes ids and lists; give the ids of one cart, or a list for each cart")
    return [as_ids(given, "items")]


def as_ids(values: Any, name: str) -> np.ndarray:
    values = as_list(values, name)
    return np.array(values if set(map(type, values)) == {str} else list(map(id_text, values)), object)
