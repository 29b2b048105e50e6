"""A few customers' recent items beside their lists, by product name."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hgrec_jax.data.ids import NONE, find_in_either_spelling
from hgrec_jax.data.item_table import ItemTable
from hgrec_jax.evaluation.overview import LENGTH
from hgrec_jax.ranking.item_tables import check_columns
from hgrec_jax.serving.recommender import Recommender

_ACTIVITY = (0.25, 0.6, 0.9)  # the share of users who have fewer events than each sample
_LONGEST_NAME = 100
_USUAL_NAMES = re.compile(r"name|title|description", re.IGNORECASE)


class Sample(NamedTuple):
    events: int
    recent: list[str]
    listed: list[str]


def samples_of(recommender: Recommender, name_column: str | None) -> list[Sample]:
    """They are chosen by their activity alone, and never by how well their lists did."""
    users = np.array(recommender.users, object)
    lengths = recommender._live.of_users(users).lengths
    active = np.flatnonzero(lengths)[np.argsort(lengths[lengths > 0], kind="stable")]
    users = (
        users[active[np.unique((len(active) * np.array(_ACTIVITY)).astype(int))]]
        if len(active)
        else users[:0]
    )
    histories, lists = recommender._live.of_users(users), recommender.recommend(users, k=LENGTH)
    named = _namer(recommender._events.table, name_column)
    found = []
    for user, start, stop in zip(users, histories.starts, histories.stops, strict=True):
        recent = list(dict.fromkeys(histories.items[start:stop][::-1]))[:LENGTH]
        listed = lists["item"][lists["query"] == user].to_numpy(object)
        found.append(Sample(int(stop - start), named(recommender._live.item_ids[recent]), named(listed)))
    return found


def _namer(table: ItemTable | None, column: str | None) -> Callable[[np.ndarray], list[str]]:
    """An item with no name goes by its id."""
    if column is not None:
        table = check_columns(table, [column])
    elif table is not None:
        texts = [name for name, own in table.columns.items() if own.kind in ("text", "several")]
        texts = list(filter(_USUAL_NAMES.search, texts)) or texts
        column = max(texts, key=lambda name: len(set(table.columns[name].cells)), default=None)

    def named(ids: np.ndarray) -> list[str]:
        if table is None or column is None:
            return ids.tolist()
        rows = find_in_either_spelling(table.ids, ids)
        names = np.where(rows == NONE, "", table.columns[column].cells[rows])
        return [(name.strip() or id_)[:_LONGEST_NAME] for name, id_ in zip(names, ids, strict=True)]

    return named
