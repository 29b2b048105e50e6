"""`data.pkl`, in which HGCL's authors publish a split. Users and items are numbered from 0. It holds:

the training matrix, users x items
[user, item] rows, 100 for each test user: the test item, then 99 sampled negatives
the trust matrix, users x users
the category matrix: items x categories, or one column of category numbers
each category's items, which are not used
"""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from hgrec_jax.data.interactions import Interactions, from_columns
from hgrec_jax.datasets.formats.files import find_file, pairs_as_text
from hgrec_jax.datasets.formats.trust import read_trust
from hgrec_jax.errors import HgrecError
from hgrec_jax.reading.pickles import load_pickle
from hgrec_jax.reading.relations import attach
from hgrec_jax.splits.methods import TEST, TRAIN, VALIDATION, Split
from hgrec_jax.splits.random_draws import spare_items

logger = logging.getLogger("hgrec_jax")

RULE = "HGCL's own test items; validation is one random training item of each user, seed 0"


def read_hgcl_or_ratings(source: Path) -> Interactions | Split:
    """The authors' split if it is there. Otherwise the ratings that they made it from, as a log."""
    if source.suffix == ".pkl" or (source / "data.pkl").is_file():
        return read_hgcl(source)
    log = read_trust(source)
    logger.warning("%s has no data.pkl, so this is the whole log and not HGCL's own split", source)
    return log


def read_hgcl(source: Path) -> Split:
    path = find_file(source, "data.pkl")
    contents = load_pickle(path)
    try:
        train, candidates, trust, categories, _ = contents
        return _build_split(train, candidates, trust, categories)
    except HgrecError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise HgrecError(f"{path} is not in the format of HGCL's data.pkl: {error}") from error


def _build_split(train: Any, candidates: Any, trust: Any, categories: Any) -> Split:
    n_users, n_items = train.shape
    if trust.shape != (n_users, n_users) or categories.shape[0] != n_items:
        raise ValueError(f"trust is {trust.shape} and categories {categories.shape}, beside {train.shape}")
    rows = np.array(candidates, np.int32).reshape(len(candidates) // 100, 100, 2)
    tested, answers = rows[:, 0].T
    if (rows[..., 0] != tested[:, None]).any() or len(np.unique(tested)) < len(tested):
        raise ValueError("each test user must have 100 rows, one after another")
    if ((rows < 0) | (rows >= train.shape)).any():
        raise ValueError(f"a test row lies outside the training matrix of shape {train.shape}")
    users, items = train.nonzero()
    log, order = from_columns(np.append(users, tested), np.append(items, answers))
    test = order >= len(users)
    validation = spare_items(log, ~test, np.random.default_rng(0))

    user_numbers, item_numbers = np.full(n_users, -1, np.int32), np.full(n_items, -1, np.int32)
    user_numbers[log.user_ids.astype(np.int64)] = np.arange(log.n_users)
    item_numbers[log.item_ids.astype(np.int64)] = np.arange(log.n_items)
    negatives = np.full((log.n_users, 99), -1, np.int32)
    negatives[user_numbers[tested]] = item_numbers[rows[:, 1:, 1]]

    if categories.shape[1] == 1:
        members = np.arange(n_items), categories.toarray()[:, 0].astype(np.int64)
    else:
        members = categories.nonzero()
    return Split(
        log=attach(log, {"friends": pairs_as_text(*trust.nonzero()), "categories": pairs_as_text(*members)}),
        parts=np.select([test, validation], [TEST, VALIDATION], TRAIN).astype(np.int8),
        rule=RULE,
        test_negatives=negatives,
        protocol={"eval_negatives": 99},
    )
