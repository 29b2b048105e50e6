"""Raw ids, which are text, and the numbers that stand for them."""

import re
from typing import Any

import numpy as np
import pandas as pd

NONE = -1  # the number of an id that is unknown, and of padding
GUEST = "(guest) "  # before a session's or a basket's id, it stands for a visitor whom the log does not name
_FEW_IDS = 1000
_WHOLE_NUMBER = re.compile(r"(-?(?:0|[1-9]\d*))(\.0+)?")


def id_text(value: Any) -> str:
    """One missing value turns a column of whole numbers into floats, so 7.0 is the id "7"."""
    if not isinstance(value, float | np.floating) or not value.is_integer():
        return str(value)
    # Where a float cannot hold every whole number, its digits must not pass for an exact id.
    return str(int(value)) if np.spacing(np.abs(value)) <= 1 else f"{value:.17e}"


def are_guests(user_ids: np.ndarray) -> np.ndarray:
    return (user_ids >= GUEST) & (user_ids < f"{GUEST}\U0010ffff")


def number_ids(column: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each row's number, and the distinct ids as text. Sorted, so that row order cannot change a number."""
    rows, distinct = pd.factorize(pd.Series(column), use_na_sentinel=False)
    texts = np.array([str(value) for value in distinct.tolist()], object)
    ids = np.array(sorted(set(texts)), object)
    return _positions(ids, texts)[rows], ids


def find_ids(ids: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The position of each wanted raw id among the sorted `ids`, or NONE."""
    if len(wanted) > max(_FEW_IDS, len(ids) // 20):
        return _positions(ids, wanted)
    positions = np.searchsorted(ids, wanted).clip(max=len(ids) - 1)
    return np.where(ids[positions] == wanted, positions, NONE).astype(np.int32)


def _positions(ids: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """By hashing, which for many ids is ten times as fast as a search."""
    if ids is wanted:
        return np.arange(len(ids), dtype=np.int32)
    found = pd.Index(ids, dtype=object).get_indexer(pd.Index(wanted.ravel(), dtype=object))
    return found.astype(np.int32).reshape(wanted.shape)


def respelled(wanted: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """`wanted`, with "7.0" as "7" and "7" as "7.0" wherever the sorted `ids` have only the other."""
    positions = find_in_either_spelling(ids, wanted)
    return np.where(positions == NONE, wanted, ids[positions])


def find_in_either_spelling(ids: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """`find_ids`, where "7" and "7.0" find each other."""
    positions = find_ids(ids, wanted)
    if (absent := positions == NONE).any():
        positions[absent] = find_ids(ids, np.array([*map(other_spelling, wanted[absent])], object))
    return positions


def in_one_spelling(ids: np.ndarray) -> np.ndarray:
    """Where they have both "7" and "7.0", all become "7"."""
    distinct = set(ids.tolist())
    doubles = {
        id_: other_spelling(id_) for id_ in distinct if id_.endswith(".0") and other_spelling(id_) in distinct
    }
    return np.array([doubles.get(id_, id_) for id_ in ids], object) if doubles else ids


def other_spelling(text: str) -> str:
    number = _WHOLE_NUMBER.fullmatch(text)
    return text if number is None else number[1] + ("" if number[2] else ".0")


def renumbered(numbers: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same `numbers` among only those `ids` that they name, and those ids."""
    occurs = np.zeros(len(ids), bool)
    occurs[numbers] = True
    if occurs.all():
        return numbers.astype(np.int32, copy=False), ids
    return (np.cumsum(occurs, dtype=np.int32) - 1)[numbers], ids[occurs]
