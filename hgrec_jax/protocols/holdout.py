"""The queries and answers of a split's validation or test part."""

from dataclasses import dataclass

import numpy as np

from hgrec_jax.data.histories import Histories
from hgrec_jax.data.ids import NONE, find_ids
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.item_sets import ItemSets, binary_matrix, spans
from hgrec_jax.data.timestamps import DAY
from hgrec_jax.errors import HgrecError
from hgrec_jax.protocols.splits import PART_NAMES, TEST, TRAIN, Split


@dataclass(frozen=True, kw_only=True, eq=False)
class Holdout:
    """Queries in the numbering of the log that a model was trained on.

    Attributes:
        answers: each query's targets that the model knows.
        n_targets: each query's distinct targets, known or not. An unknown one is a miss.
        seen_targets: how many of all the known targets are also in their query's history.
        users_without_history: users left out because nothing precedes their held-out events.
        negatives: the data set's own sampled negatives, if it has any.
        facts: for each query, its user's raw id, the events before it, and the days since their first.
    """

    histories: Histories
    answers: ItemSets
    n_targets: np.ndarray
    seen_targets: int
    users_without_history: int
    negatives: np.ndarray | None
    facts: dict[str, np.ndarray]


def holdout(split: Split, part: int, known: Interactions) -> Holdout:
    """The queries of `part`. Their histories hold the earlier parts, and nothing of a later one."""
    log = split.log
    shown = split.parts <= part if split.validation_in_history else np.isin(split.parts, (TRAIN, part))
    events = np.flatnonzero(shown)
    events = events[np.lexsort((split.parts[events] == part, log.users[events]))]
    owners, held_out = log.users[events], split.parts[events] == part
    offsets = np.searchsorted(owners, np.arange(log.n_users + 1))

    cuts = np.flatnonzero(held_out)
    if not split.each_event:
        cuts = cuts[np.unique(owners[cuts], return_index=True)[1]]
    n_users = len(np.unique(owners[cuts]))
    cuts = cuts[cuts > offsets[owners[cuts]]]
    if len(cuts) == 0:
        raise HgrecError(f"no user in the {PART_NAMES[part]} part has an earlier event; use another split")
    users = owners[cuts]
    rows, targets = spans(cuts, cuts + 1 if split.each_event else offsets[users + 1])
    answers = binary_matrix(rows, log.items[events[targets]], (len(cuts), log.n_items))

    item_numbers = np.append(find_ids(known.item_ids, log.item_ids), np.int32(NONE))
    # Counted without each history's set of items, which for a long session's prefixes would be quadratic.
    _, first, pair = np.unique(log.pair_numbers()[events], return_index=True, return_inverse=True)
    seen = (first[pair[targets]] < cuts[rows]) & (item_numbers[log.items[events[targets]]] != NONE)
    user_numbers = find_ids(known.user_ids, log.user_ids[users])
    histories = Histories(
        users=np.full(len(users), NONE) if log.anonymous else user_numbers,
        starts=offsets[users],
        stops=cuts,
        items=item_numbers[log.items[events]],
        times=None if log.times is None else log.times[events],
        at=None if log.times is None else log.times[events[cuts]],
    )
    own_negatives = split.test_negatives if part == TEST else None
    facts = {"user": log.user_ids[users], "history": cuts - offsets[users]}
    if log.times is not None:
        facts["lifespan"] = (log.times[events[cuts]] - log.times[events[offsets[users]]]) / DAY
    return Holdout(
        facts=facts,
        histories=histories.without_unknown_items(),
        answers=answers[:, find_ids(log.item_ids, known.item_ids)].sorted_indices(),
        n_targets=np.diff(answers.indptr),
        seen_targets=binary_matrix(rows[seen], log.items[events[targets[seen]]], answers.shape).nnz,
        users_without_history=n_users - len(np.unique(users)),
        negatives=None if own_negatives is None else item_numbers[own_negatives[users]],
    )
