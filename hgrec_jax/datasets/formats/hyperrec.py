"""The files that HyperRec's authors publish, with tabs between their columns.

NAME_all.txt       no header: user, item, epoch seconds, an unused column
NAME_test_neg.txt  a header, then user and item: 100 sampled negatives for each user
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from hgrec_jax.data.ids import NONE, find_ids
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.datasets.formats.files import first_match, holds_ratings, layout_of, read_published
from hgrec_jax.errors import HgrecError
from hgrec_jax.reading.side_tables import read_pairs
from hgrec_jax.splits.methods import TEST, Split, leave_last_out

RULE = (
    "HyperRec's own split: a user's last event tests and the one before validates; "
    "the test's history leaves out that validation event"
)


def read_hyperrec(source: Path, read_raw: Callable[[Path], Interactions]) -> Interactions:
    """A log in the authors' format. Any other source goes to `read_raw`."""
    path = first_match(source, "*_all.txt") if source.is_dir() else source
    if path is not None:
        layout = layout_of(path, "a HyperRec log (user, item, epoch seconds, an unused column)")
        if (layout.header, layout.separator, layout.width) == (None, "\t", 4) and not holds_ratings(layout):
            return read_published(path, user=0, item=1, time=2, time_format="%s")
    return read_raw(source)


def read_hyperrec_split(source: Path, read_raw: Callable[[Path], Interactions]) -> Interactions | Split:
    """The split of the authors' code, where their negatives lie beside the log. Otherwise the log."""
    log = read_hyperrec(source, read_raw)
    beside = source.with_name(source.name.removesuffix("_all.txt") + "_test_neg.txt")
    path = first_match(source, "*_test_neg.txt") if source.is_dir() else beside
    if path is None or not path.is_file():
        return log
    data = leave_last_out(log)
    pairs = read_pairs(path, ("user", "item"), log.user_ids)
    users, items = find_ids(log.user_ids, pairs[:, 0]), find_ids(log.item_ids, pairs[:, 1])
    tested = log.users[data.parts == TEST]
    rows = np.flatnonzero(np.isin(users, tested))
    counts = np.bincount(users[rows], minlength=log.n_users)[tested]
    if (users == NONE).any() or counts.min() == 0 or counts.min() < counts.max():
        raise HgrecError(
            f"{path} does not fit the log beside it, whose users must each have as many negatives; "
            "one of the two files may be cut off"
        )
    negatives = np.full((log.n_users, counts[0]), NONE, np.int32)
    negatives[tested] = items[rows[np.argsort(users[rows], kind="stable")]].reshape(len(tested), -1)
    protocol = {"eval_negatives": int(counts[0]), "exclude_seen": False, "negatives_avoid_seen": True}
    return replace(data, rule=RULE, test_negatives=negatives, protocol=protocol, validation_in_history=False)
