"""A product page's two questions: what could be taken instead, and what is taken with it.

Both are answered from the events and the item table that any saved model holds.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
import scipy.sparse

from hgrec_jax.data.baskets import visit_numbers
from hgrec_jax.data.histories import Histories
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.item_sets import binary_matrix, spans
from hgrec_jax.data.item_table import ItemTable
from hgrec_jax.graphs.features import features_of
from hgrec_jax.ranking.block_scores import BlockScores, CommonScores, DenseScores, SparseScores
from hgrec_jax.ranking.known_events import KnownEvents
from hgrec_jax.ranking.scorers import Scorer

_MOST_EVENTS = 10_000_000  # the latest
_MOST_PAIRS = 500_000  # that are counted for one item
_MOST_OF_A_CART = 20
_LIFT_POWER, _PRIOR_PAIRS = 0.5, 2
_PRIOR_USERS = 5
_NEIGHBOURS = 5
_TABLE_WEIGHT = 0.7
_PRIOR_RARITY = 9.0  # so that items are not called alike for sharing one common value

Matrix: TypeAlias = scipy.sparse.csr_array


class Groups:
    """Users or baskets, as sets of items. A popular item is judged by a sample of its groups."""

    def __init__(self, groups: np.ndarray, items: np.ndarray, n_items: int) -> None:
        self._items = binary_matrix(groups, items, (groups.max() + 1, n_items)).astype(np.float32)
        self._groups = self._items.T.tocsr()
        sizes = np.diff(self._items.indptr).astype(float)
        self.count = int((sizes > 0).sum())
        self.counts = np.diff(self._groups.indptr).astype(np.float32)
        self.pairs = self._groups @ (sizes - 1)
        self._strides = np.ceil(self.pairs / _MOST_PAIRS).astype(int).clip(1)
        # Large groups hold everything, so what their size explains is taken out of a correlation.
        self._by_size = (self._groups @ (sizes / np.linalg.norm(sizes))).astype(np.float32)
        self._deviations = np.sqrt((self.counts - self._by_size**2).clip(1e-3))

    def together(self, items: np.ndarray) -> Matrix:
        """`[items, all items]`: the groups that hold both."""
        sizes = self.counts[items].astype(int)
        sampled = -(-sizes // self._strides[items])
        rows, steps = spans(np.zeros_like(sampled), sampled)
        groups = self._groups.indices[self._groups.indptr[items][rows] + steps * self._strides[items][rows]]
        weights = (sizes / sampled.clip(1)).astype(np.float32)[rows]
        starts = np.append(0, np.cumsum(sampled)).astype(groups.dtype)
        return Matrix((weights, groups, starts), shape=(len(items), self._items.shape[0])) @ self._items

    def correlations(self, items: np.ndarray) -> np.ndarray:
        """The same shape, dense and from 0 to 1. An item has none with itself."""
        found = self.together(items).toarray()
        found -= self._by_size[items, None] * self._by_size
        found /= self._deviations[items, None] * self._deviations
        found[np.arange(len(items)), items] = 0
        return found.clip(0, 1, out=found)


class ItemPages:
    """Each part is built when it is first needed."""

    def __init__(self, events: KnownEvents, popularity: np.ndarray) -> None:
        self._events = events
        self.alternatives = Alternatives(pages=self, popularity=popularity)
        self.complements = Complements(pages=self, popularity=popularity, history_length=_MOST_OF_A_CART)

    @cached_property
    def groups(self) -> tuple[Groups, Groups]:
        """The users and the baskets, which are the same where a user has only one."""
        log = replace(self._events.as_log(), baskets=self._events.baskets)
        if len(log) > _MOST_EVENTS:
            order = np.arange(len(log)) if log.times is None else log.times
            log = log.take(order >= np.partition(order, -_MOST_EVENTS)[-_MOST_EVENTS])
        users = Groups(log.users, log.items, log.n_items)
        visits = visit_numbers(log)
        return users, users if visits.max() + 1 == users.count else Groups(visits, log.items, log.n_items)

    @cached_property
    def descriptions(self) -> list[Matrix | np.ndarray]:
        """From the item table, matrices whose rows' products say how alike two items are."""
        events = self._events
        found = [] if events.table is None else [_rare_tokens(events.as_log(), events.table)]
        if events.trained_on is not None and (table := events.trained_on.catalogue.table) is not None:
            columns = table.rows_of(events.item_ids).columns.values()
            found += [_directions(column.cells) for column in columns if column.kind == "vectors"]
        return found


def _rare_tokens(log: Interactions, table: ItemTable) -> Matrix:
    tokens = features_of(replace(log, catalogue=replace(log.catalogue, table=table))).tokens
    counts = np.bincount(tokens.indices, minlength=tokens.shape[1])
    tokens.data = np.log(log.n_items / counts[tokens.indices]).astype(np.float32)
    lengths = np.sqrt(tokens.power(2).sum(axis=1) + _PRIOR_RARITY)
    tokens.data /= np.repeat(lengths, np.diff(tokens.indptr))
    return tokens


def _directions(vectors: np.ndarray) -> np.ndarray:
    is_given = np.isfinite(vectors[:, 0])
    centred = np.nan_to_num(vectors - vectors[is_given].sum(axis=0) / max(1, is_given.sum()))
    return (centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-9)).astype(np.float32)


@dataclass(frozen=True, kw_only=True, eq=False)
class _OfAPage(Scorer):
    pages: ItemPages

    @property
    def no_evidence(self) -> float:
        return 0.0

    @property
    def compiled_length(self) -> None:
        return None


@dataclass(frozen=True, kw_only=True, eq=False)
class Alternatives(_OfAPage):
    """To a query's last item: taken by the same people or beside the same items, and seldom with it."""

    def scores(self, histories: Histories, length: int) -> BlockScores:
        items = histories.items[histories.stops - 1]
        users, baskets = self.pages.groups
        scores = users.correlations(items)
        if baskets is not users:
            together = baskets.correlations(items)
            scores += np.array([_beside_the_same(baskets, row) for row in together])
            scores *= (1 - together) ** 2
        scores *= users.counts / (users.counts + _PRIOR_USERS)
        for matrix in self.pages.descriptions:
            own = matrix[items] if isinstance(matrix, np.ndarray) else matrix[items].toarray()
            scores += _TABLE_WEIGHT / len(self.pages.descriptions) * (matrix @ own.T).T.clip(0)
        return DenseScores(np.ascontiguousarray(scores.T))


def _beside_the_same(baskets: Groups, together: np.ndarray) -> np.ndarray:
    """How much each item goes with the few that go most with this one."""
    linked = np.flatnonzero(together)
    nearest = linked[np.argsort(-together[linked], kind="stable")[:_NEIGHBOURS]]
    return together[nearest] @ baskets.correlations(nearest) / np.float32(max(1, len(nearest)))


@dataclass(frozen=True, kw_only=True, eq=False)
class Complements(_OfAPage):
    """For each item of a cart, the share of its baskets that hold another, times a power of their lift."""

    lift_power: float = _LIFT_POWER

    @property
    def is_sparse(self) -> bool:
        return True

    @cached_property
    def _nothing(self) -> CommonScores:
        return CommonScores(np.zeros(self.n_items, np.float32))

    def scores(self, histories: Histories, length: int) -> BlockScores:
        rows, events, _ = histories.latest(length)
        items, columns = np.unique(histories.items[events], return_inverse=True)
        baskets = self.pages.groups[1]
        together = baskets.together(items)
        own = np.repeat(items, np.diff(together.indptr))
        by_chance = baskets.pairs[own] * baskets.counts[together.indices] / baskets.counts.sum()
        lifts = (together.data + _PRIOR_PAIRS) / (by_chance + _PRIOR_PAIRS)
        together.data *= lifts**self.lift_power / baskets.counts[own]
        carts = binary_matrix(rows, columns, (len(histories), len(items)))
        return SparseScores.of(carts @ together, self._nothing)
