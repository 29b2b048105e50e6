"""The queries and answers of a split's validation or test part."""

from dataclasses import dataclass, replace

import numpy as np

from hgrec_jax.data.baskets import basket_starts
from hgrec_jax.data.copies import are_copies
from hgrec_jax.data.histories import Histories
from hgrec_jax.data.ids import NONE, find_ids
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.item_sets import ItemSets, binary_matrix, spans
from hgrec_jax.data.raw_events import are_first
from hgrec_jax.data.timestamps import DAY
from hgrec_jax.errors import HgrecError
from hgrec_jax.splits.methods import PART_NAMES, TEST, TRAIN, Split


@dataclass(frozen=True, kw_only=True, eq=False)
class Holdout:
    """Queries in the numbering of the log that a model was trained on.

    Attributes:
        answers: each query's targets that the model knows.
        targets: each query's targets, known or not, as positions in `target_ids`.
        n_targets: each query's distinct targets, known or not. An unknown one is a miss.
        repeats, n_repeats: the same two for the targets that are also in their query's history.
        disliked: the items that each query's user had turned down before it, if the log has dislikes.
        users_without_history: users left out because nothing precedes their held-out events.
        negatives: the data set's own sampled negatives, if it has any.
        facts: for each query, its label, its user's raw id, the events before it, the days since their
            first, and the mean number of known events of its targets.
    """

    histories: Histories
    answers: ItemSets
    targets: ItemSets
    target_ids: np.ndarray
    n_targets: np.ndarray
    repeats: ItemSets
    n_repeats: np.ndarray
    disliked: ItemSets | None
    users_without_history: int
    negatives: np.ndarray | None
    facts: dict[str, np.ndarray]

    def sample(self, most: int) -> "Holdout":
        """At most this many of the queries, always the same ones."""
        rows = np.sort(np.random.default_rng(0).permutation(len(self.histories))[:most])
        by_query = {
            name: getattr(self, name)
            for name in ("answers", "targets", "n_targets", "repeats", "n_repeats", "disliked", "negatives")
        }
        return replace(
            self,
            histories=self.histories.take(rows),
            facts={name: values[rows] for name, values in self.facts.items()},
            **{name: values[rows] for name, values in by_query.items() if values is not None},
        )


def holdout(split: Split, part: int, known: Interactions) -> Holdout:
    """The queries of `part`. Their histories hold the earlier parts, and nothing of a later one."""
    log = split.log
    shown = split.parts <= part if split.validation_in_history else np.isin(split.parts, (TRAIN, part))
    is_held_out, is_asked = split.parts == part, np.zeros(log.n_users, bool)
    is_asked[log.users[is_held_out]] = True
    events = np.flatnonzero(shown & is_asked[log.users])  # in a large log, those of few of its users
    events = events[np.lexsort((split.parts[events] == part, log.users[events]))]
    owners, held_out = log.users[events], split.parts[events] == part
    offsets = np.searchsorted(owners, np.arange(log.n_users + 1))

    asked = np.flatnonzero(held_out)
    if split.each_event:
        in_order = np.flatnonzero(is_asked[log.users])
        copies = in_order[are_copies(log.take(in_order))]
        asked = asked[~np.isin(events[asked], copies)]  # or the original would give its copy away
    else:
        keys = [owners[asked]] if split.periods is None else [owners[asked], split.periods[events[asked]]]
        asked = asked[are_first(*keys)]
    ends = asked + 1
    if not split.each_event:
        ends = np.minimum(np.append(asked[1:], len(events)), offsets[owners[asked] + 1])
    cuts = _basket_firsts(log.take(events))[asked] if split.whole_baskets else asked
    n_users, has_history = len(np.unique(owners[asked])), cuts > offsets[owners[asked]]
    asked, cuts, ends = asked[has_history], cuts[has_history], ends[has_history]
    if len(cuts) == 0:
        raise HgrecError(f"no user in the {PART_NAMES[part]} part has an earlier event; use another split")
    users = owners[cuts]
    rows, targets = spans(asked, ends)
    # Found without each history's set of items, which for a long session's prefixes would be quadratic.
    _, first, pair = np.unique(log.take(events).pair_numbers(), return_index=True, return_inverse=True)
    seen, items = first[pair[targets]] < cuts[rows], log.items[events[targets]]
    answers = binary_matrix(rows, items, (len(cuts), log.n_items))
    repeats = binary_matrix(rows[seen], items[seen], answers.shape)

    item_numbers = np.append(find_ids(known.item_ids, log.item_ids), np.int32(NONE))
    user_numbers = find_ids(known.user_ids, log.user_ids[users])
    facts = {"user": log.user_ids[users], "history": cuts - offsets[users]}
    times = at = None
    if log.times is not None:
        times = log.times[events]
        at = times[asked]
        facts["lifespan"] = (at - times[offsets[users]]) / DAY
        # A list for a whole later period is made at its start, when nobody knows when the user will come.
        end = log.times.max(where=shown & ~is_held_out, initial=times.min())
        if not split.each_event and end < times[held_out].min():
            at = np.full(len(users), end + 1)
    histories = Histories(
        users=np.full(len(users), NONE) if log.anonymous else user_numbers,
        starts=offsets[users],
        stops=cuts,
        items=item_numbers[log.items[events]],
        times=times,
        weights=None if log.weights is None else log.weights[events],
        at=at,
    )
    own_negatives = split.test_negatives if part == TEST else None
    known_columns = find_ids(log.item_ids, known.item_ids)
    assert (known_columns != NONE).all(), "the log must hold the model's whole catalogue"
    facts["popularity"] = answers[:, known_columns] @ known.item_counts() / np.diff(answers.indptr)
    is_one_a_user = not split.each_event and split.periods is None
    facts["query"] = facts["user"] if is_one_a_user else np.arange(len(users))
    if split.periods is not None:
        facts["period"] = split.periods[events[asked]]
    return Holdout(
        targets=answers,
        target_ids=log.item_ids,
        facts=facts,
        histories=histories.without_unknown_items(),
        answers=answers[:, known_columns].sorted_indices(),
        n_targets=np.diff(answers.indptr),
        repeats=repeats[:, known_columns].sorted_indices(),
        n_repeats=np.diff(repeats.indptr),
        disliked=_disliked_before(log, facts["user"], at, known),
        users_without_history=n_users - len(np.unique(users)),
        negatives=None if own_negatives is None else item_numbers[own_negatives[users]],
    )


def _disliked_before(
    log: Interactions, user_ids: np.ndarray, at: np.ndarray | None, known: Interactions
) -> ItemSets | None:
    """A dislike with no time is known from the start, unless only an order column says when it came."""
    disliked = log.disliked
    if disliked is None or log.anonymous or (log.times is None and log.order is not None):
        return None
    owners = find_ids(disliked.user_ids, user_ids)
    starts = np.where(owners == NONE, 0, disliked.offsets[owners])
    rows, events = spans(starts, disliked.offsets[owners + 1])
    items = find_ids(known.item_ids, disliked.item_ids)[disliked.items[events]]
    counts = items != NONE
    if disliked.times is not None and at is not None:
        counts &= disliked.times[events] < at[rows]
    return binary_matrix(rows[counts], items[counts], (len(user_ids), known.n_items))


def _basket_firsts(log: Interactions) -> np.ndarray:
    """For each event, the position of its basket's first. In a cart, it is the event's own."""
    starts = basket_starts(log)
    if log.anonymous:
        starts |= np.bincount(log.users, starts)[log.users] == 1
    return np.flatnonzero(starts)[np.cumsum(starts) - 1]
