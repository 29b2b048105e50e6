"""The four pickles in which SelfGNN's authors publish a split. Users and items are numbered from 0.

sequence      each user's items in time order, revisits included, with or without the test item
tst_int       each user's test item, or None
test_dict     user + 1 -> sampled negatives, each + 1
trn_mat_time  [all training pairs, [a users x items matrix for each interval], each pair's last interval]
"""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hgrec_jax.data.interactions import Interactions, from_columns
from hgrec_jax.data.timestamps import DAY
from hgrec_jax.errors import HgrecError
from hgrec_jax.reading.pickles import load_pickle
from hgrec_jax.splits.methods import TEST, TRAIN, VALIDATION, Split

logger = logging.getLogger("hgrec_jax")

FILES = ("sequence", "test_dict", "trn_mat_time", "tst_int")
RULE = "SelfGNN's own split: its test item tests and the item before validates; order is the authors'"


def read_selfgnn(
    source: Path, read_raw: Callable[[Path], Interactions] | None = None
) -> Interactions | Split:
    """The authors' split from their folder. Any other source goes to `read_raw`, and is not split."""
    folder = source.parent if source.name in FILES and source.is_file() else source
    missing = [name for name in FILES if not (folder / name).is_file()]
    if len(missing) == len(FILES) and read_raw is not None:
        return read_raw(source)
    if missing:
        raise HgrecError(
            f"{folder} is not a folder in SelfGNN's format: it lacks {', '.join(missing)}; "
            "for another kind of log, name its columns with --user, --item and --time"
        )
    contents = {name: load_pickle(folder / name) for name in FILES}
    try:
        return _build_split(**contents)
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise HgrecError(f"{folder} is not in SelfGNN's format: {error}") from error


def _build_split(sequence: Any, test_dict: Any, trn_mat_time: Any, tst_int: Any) -> Split:
    graphs = trn_mat_time[1]
    n_users, n_items = graphs[0].shape
    if not len(sequence) == len(tst_int) == n_users:
        raise ValueError(
            f"sequence has {len(sequence)} users, tst_int {len(tst_int)} and trn_mat_time {n_users}"
        )
    sequence = _without_test_items(sequence, tst_int, graphs)
    lengths = np.array([len(items) for items in sequence])
    users = np.repeat(np.arange(n_users), lengths)
    items = np.concatenate([np.asarray(items, np.int64) for items in sequence])
    tested = np.flatnonzero([item is not None for item in tst_int])
    if lacking := [user for user in tested if user + 1 not in test_dict]:
        raise ValueError(f"test_dict has no negatives for user {lacking[0]}")
    answers = np.array([tst_int[user] for user in tested], np.int64)
    negatives = np.array([test_dict[user + 1] for user in tested], np.int64) - 1
    for name, numbers in (("sequence", items), ("tst_int", answers), ("test_dict", negatives)):
        if ((numbers < 0) | (numbers >= n_items)).any():
            raise ValueError(f"{name} names an item outside the {n_items} of trn_mat_time")

    parts = np.full(len(items), TRAIN, np.int8)
    parts[np.cumsum(lengths)[tested[lengths[tested] > 0]] - 1] = VALIDATION
    # An interval is one instant, a day after the last. So T equal cuts of the span hold one each,
    # and inside one the order is that of the rows.
    days = np.concatenate([_intervals(users, items, graphs), np.full(len(tested), len(graphs) - 1)])
    log, rows = from_columns(np.concatenate([users, tested]), np.concatenate([items, answers]), days * DAY)

    item_numbers = np.full(n_items, -1, np.int32)
    item_numbers[log.item_ids.astype(np.int64)] = np.arange(log.n_items)
    test_negatives = np.full((log.n_users, negatives.shape[1]), -1, np.int32)
    test_negatives[pd.Index(log.user_ids.astype(np.int64)).get_indexer(tested)] = item_numbers[negatives]
    parts = np.concatenate([parts, np.full(len(tested), TEST, np.int8)])
    # Their test masks nothing, so a revisit can be a hit. Their training negatives do avoid seen items.
    protocol = {"eval_negatives": negatives.shape[1], "exclude_seen": False, "negatives_avoid_seen": True}
    return Split(log=log, parts=parts[rows], rule=RULE, test_negatives=test_negatives, protocol=protocol)


def _without_test_items(sequence: Any, tst_int: Any, graphs: Any) -> list[list[int]]:
    """The authors' model reads `sequence` as training events, but their notebooks leave the test item in it.

    Where it is left in, every test user holds it: last, or near the end if times tie. Revisits alone could
    also make them all hold it, but then it is seldom last, and always an edge of the training graphs.
    """
    sequence = [list(items) for items in sequence]
    tests = {user: item for user, item in enumerate(tst_int) if item is not None}
    if not tests or not all(item in sequence[user] for user, item in tests.items()):
        return sequence
    is_last = [sequence[user][-1] == item for user, item in tests.items()]
    is_edge = np.any([graph.tocsr()[list(tests), list(tests.values())] for graph in graphs], axis=0)
    if np.mean(is_last) <= 0.5 and is_edge.all():
        return sequence
    logger.warning("sequence holds each user's test item, which is taken out of the training events")
    for user, item in tests.items():
        del sequence[user][-1 - sequence[user][::-1].index(item)]
    return sequence


def _intervals(users: np.ndarray, items: np.ndarray, graphs: Any) -> np.ndarray:
    """Each event's interval: the earliest that agrees with the matrices and with the user's order."""
    n_items, n_intervals = graphs[0].shape[1], len(graphs)
    entries = [graph.tocoo() for graph in graphs]
    edges = [(at.row.astype(np.int64) * n_items + at.col) * n_intervals + t for t, at in enumerate(entries)]
    edge_pairs, edge_intervals = np.divmod(np.unique(np.concatenate(edges)), n_intervals)

    pairs = users * n_items + items
    first, end = np.searchsorted(edge_pairs, pairs), np.searchsorted(edge_pairs, pairs, side="right")
    # A pair may be in several intervals. Its visits fill them in turn, and spare visits go to the first.
    visits = pd.Series(pairs).groupby(pairs)
    spare = np.maximum(visits.transform("size").to_numpy() - (end - first), 0)
    turn = np.maximum(visits.cumcount().to_numpy() - spare, 0)
    earliest = np.zeros(len(pairs), np.int64)
    earliest[end > first] = edge_intervals[(first + turn)[end > first]]
    return pd.Series(earliest).groupby(users).cummax().to_numpy()
