"""From a table of items to the numbers that a model reads.

All that is counted or scaled comes from the items with events, so a new item changes no other's features.
A saved model's weights go by these rules when it takes new items: a change needs a new format version.
"""

import re
import unicodedata
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.graphs.product import prepare

FEATURES = "item_features"
# Under Adam this sets how fast features learn. Faster, they fit the known items at the cost of their ids.
_SCALE = 0.4
# A rarer token would only be a second id, and what it learns would not carry over to a new item.
_LEAST_ITEMS, _HALF_WEIGHT_ITEMS = 3, 20
# Chinese and Japanese put no spaces between words, and go by character. The scripts of South and Southeast
# Asia write vowels as marks, which are not letters to a regular expression.
_BY_CHARACTER = r"\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_BY_CHARACTER}]|(?:[^\W_{_BY_CHARACTER}]|[\u0900-\u0eff])+")


class Features(NamedTuple):
    """`names` is for the columns of `tokens` and then of `numbers`. Both have a row for each item."""

    names: list[str]
    tokens: scipy.sparse.csr_array
    numbers: np.ndarray


def item_features(train: Interactions) -> dict[str, Any]:
    """What a model adds to its graphs for `with_features`. It is empty where the log has no item table."""
    if train.catalogue.table is None:
        return {}
    (_, tokens, numbers), new = features_of(train), train.item_counts() == 0
    # What all items share would swell in a graph's sums over neighbours, so the mean is taken off.
    mean = np.concatenate([~new @ tokens, ~new @ numbers]) / np.float32((~new).sum())
    return {FEATURES: {"tokens": prepare(tokens), "numbers": numbers, "mean": mean, "new": new}}


def features_of(train: Interactions) -> Features:
    assert train.catalogue.table is not None
    columns, has_events = train.catalogue.table.rows_of(train.item_ids).columns, train.item_counts() > 0
    token_names: list[str] = []
    tokens = [scipy.sparse.csr_array((train.n_items, 0))]
    scalars: dict[str, np.ndarray] = {}
    numbers: dict[str, np.ndarray] = {}
    for name, column in columns.items():
        if column.kind == "vectors":
            numbers |= {f"{name}[{n}]": x for n, x in enumerate(_standardized(column.cells, has_events).T)}
            continue
        cells, is_number = column.plain, column.kind == "numbers"
        if is_number:
            scalars[name] = _ranks(column.numbers, has_events)
            # A number can be a code, such as a brand's, so it is a token too.
            cells = np.where(np.isfinite(column.numbers), np.char.mod("%.15g", column.numbers), cells)
        words, matrix = _tokens(cells, has_events, with_words=not is_number)
        token_names += [f"{name}={word}" for word in words]
        tokens.append(matrix)
    # Many columns of numbers are one vector, and count as one column.
    numbers |= {name: ranks / len(scalars) ** 0.5 for name, ranks in scalars.items()}
    scale = np.float32(_SCALE * (1 + len(tokens)) ** -0.5)
    return Features(
        [*token_names, *numbers],
        scipy.sparse.hstack(tokens, format="csr", dtype=np.float32) * scale,
        np.array(list(numbers.values()), np.float32).reshape(-1, train.n_items).T * scale,
    )


def _tokens(cells: np.ndarray, has_events: np.ndarray, with_words: bool) -> tuple[Any, Any]:
    """The whole cells and the words that enough items have, and `[items, tokens]` with rows of length 1."""
    rows, distinct = pd.factorize(cells)
    texts = [unicodedata.normalize("NFKC", text).casefold() for text in distinct]
    found = pd.Series([[*{text, *_WORD.findall(text * with_words)} - {""}] for text in texts], dtype=object)
    found = found.explode().dropna()
    columns, words = pd.factorize(found.to_numpy(), sort=True)
    shape = len(distinct), len(words)
    matrix = scipy.sparse.csr_array((np.ones(len(found)), (found.index, columns)), shape)[rows]
    counts = has_events @ matrix
    kept = np.flatnonzero(counts >= _LEAST_ITEMS)
    matrix = matrix[:, kept].sorted_indices()
    matrix.data = (counts / (counts + _HALF_WEIGHT_ITEMS))[kept][matrix.indices]
    matrix.data /= np.repeat(np.sqrt(matrix.power(2).sum(axis=1)), np.diff(matrix.indptr))
    return words[kept], matrix


def _ranks(values: np.ndarray, has_events: np.ndarray) -> np.ndarray:
    """From -1 to 1, so that neither the unit nor an outlier matters. A blank is 0."""
    known = np.sort(values[has_events & np.isfinite(values)])
    if len(known) == 0:
        return np.zeros(len(values))
    ranks = (np.searchsorted(known, values) + np.searchsorted(known, values, "right")) / len(known) - 1
    return np.where(np.isfinite(values), ranks, 0)


def _standardized(vectors: np.ndarray, has_events: np.ndarray) -> np.ndarray:
    """Centred, with a mean squared length of 1. A blank is 0."""
    known = vectors[has_events & np.isfinite(vectors[:, 0])]
    if len(known) == 0:
        return np.zeros_like(vectors)
    return np.nan_to_num(vectors - known.mean(axis=0)) / (np.sqrt(known.var(axis=0).sum()) or 1)
