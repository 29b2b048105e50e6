"""The two pickles in which SR-GNN and its successors publish a session split.

all_train_seq.txt  the training sessions, oldest first, each a list of item numbers
test.txt           (prefixes, targets): every prefix of every test session, and the item that follows it
"""

from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from hgrec_jax.data.interactions import Interactions, from_columns
from hgrec_jax.data.item_sets import spans
from hgrec_jax.data.sessions import session_ids
from hgrec_jax.data.timestamps import SECOND
from hgrec_jax.errors import HgrecError
from hgrec_jax.reading.pickles import load_pickle
from hgrec_jax.splits.methods import TEST, TRAIN, VALIDATION, Split

FILES = ("all_train_seq.txt", "test.txt")
RULE = (
    "the published test sessions; validation is the latest 10% of the training sessions; "
    "every event after a session's first is a query; order is the authors'"
)


def read_srgnn(source: Path, read_raw: Callable[[Path], Interactions]) -> Interactions | Split:
    """The published split from its folder. Any other source goes to `read_raw`, and is not split."""
    folder = source.parent if source.name in FILES and source.is_file() else source
    missing = [name for name in FILES if not (folder / name).is_file()]
    if len(missing) == len(FILES):
        return read_raw(source)
    if missing:
        raise HgrecError(
            f"{folder} is not a folder in SR-GNN's format: it lacks {', '.join(missing)}; "
            "for another kind of log, name its columns with --session, --item and --time"
        )
    training, test = (load_pickle(folder / name) for name in FILES)
    try:
        return _build_split(training, test)
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        raise HgrecError(f"{folder} is not in SR-GNN's format: {error}") from error


def _build_split(training: Any, test: Any) -> Split:
    training_items, training_lengths = _flatten(training, FILES[0])
    test_items, test_lengths = _test_sessions(test)
    n_validation = max(1, round(0.1 * len(training)))
    sizes = [len(training) - n_validation, n_validation, len(test_lengths)]
    parts = np.repeat(np.array([TRAIN, VALIDATION, TEST], np.int8), sizes)
    owners = np.repeat(np.arange(len(parts)), np.concatenate([training_lengths, test_lengths]))
    # The files keep only the order, so event n happens at second n.
    log, rows = from_columns(
        session_ids(len(parts))[owners],
        np.concatenate([training_items, test_items]),
        np.arange(len(owners)) * SECOND,
        anonymous=True,
    )
    return Split(log=log, parts=parts[owners[rows]], rule=RULE, each_event=True)


def _flatten(sequences: Any, file: str) -> tuple[np.ndarray, np.ndarray]:
    """The items of all sequences end to end, and each sequence's length."""
    if not isinstance(sequences, list) or set(map(type, sequences)) != {list} or not all(sequences):
        raise ValueError(f"{file} must list sequences of one or more item numbers")
    return np.fromiter(chain.from_iterable(sequences), np.int64), np.fromiter(map(len, sequences), np.int64)


def _test_sessions(test: Any) -> tuple[np.ndarray, np.ndarray]:
    """The items and lengths of the sessions whose prefixes are exactly the file's pairs."""
    if not isinstance(test, tuple | list) or len(test) != 2 or len(test[0]) != len(test[1]):
        raise ValueError(f"{FILES[1]} must hold two lists of one length, prefixes and targets")
    prefix_items, lengths = _flatten(test[0], FILES[1])
    targets = np.fromiter(test[1], np.int64)
    # A session has exactly one prefix of one item: its last pair, or in some files its first.
    shortest = lengths == 1
    for sessions in (np.cumsum(shortest) - shortest, np.cumsum(shortest) - 1):
        order = np.lexsort((lengths, sessions))
        starts = np.flatnonzero(np.diff(sessions, prepend=sessions[0] - 1))
        n_pairs = np.diff(starts, append=len(order))
        if not np.array_equal(lengths[order], spans(np.ones_like(n_pairs), n_pairs + 1)[1]):
            continue
        first_items = prefix_items[(np.cumsum(lengths) - lengths)[order[starts]]]
        items = np.insert(targets[order], starts, first_items)
        session_starts = (starts + np.arange(len(starts)))[sessions]
        if np.array_equal(items[spans(session_starts, session_starts + lengths)[1]], prefix_items):
            return items, n_pairs + 1
    raise ValueError(
        f"the pairs of {FILES[1]} are not whole sessions; "
        "it must list all prefixes of each session together, longest first or shortest first"
    )
