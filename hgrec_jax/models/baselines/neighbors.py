"""What item-kNN and Transitions share: each item of a history votes for a few neighbours."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from hgrec_jax.batching.queries import Queries
from hgrec_jax.data.histories import Histories
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.item_sets import spans
from hgrec_jax.data.sort_keys import falling_in_rows
from hgrec_jax.errors import check_index_range
from hgrec_jax.fields import Decay, Size
from hgrec_jax.layers.arrays import lookup, scores_of_items
from hgrec_jax.models.contract import Graphs, recent_items, votes
from hgrec_jax.models.on_host import HostModel, by_rows, host_votes

_SMALLEST = np.finfo(np.float32).tiny
_ENTRIES_AT_ONCE = 2**21


class Similarities(NamedTuple):
    """A function for some rows of `s`, whose stored entries are above 0, and a bound on their sizes."""

    rows_of: Callable[[slice], scipy.sparse.csr_array]
    most_entries: np.ndarray


class NeighborModel(HostModel):
    """`score(j) = Σ weight · decay^age · s(i, j)` over the history's items `i`, the latest of age 0.

    `graphs` has the rows of `s` end to end: item `i` has the "neighbors" and "similarities" from
    `starts[i]` to `starts[i + 1]`. Queries use `history`.
    """

    neighbors: Size = 200
    decay: Decay = 0.8

    no_evidence: ClassVar = 0.0

    def similarities(self, train: Interactions) -> Similarities:
        raise NotImplementedError

    def graphs(self, train: Interactions) -> Graphs:
        """The rows are made a few at a time, on two cores, and only the largest entries of each are kept."""
        rows_of, most_entries = self.similarities(train)

        def nearest(items: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            rows = rows_of(slice(items[0], items[-1] + 1))
            kept = _largest(rows, self.neighbors)
            return np.minimum(np.diff(rows.indptr), self.neighbors), rows.indices[kept], rows.data[kept]

        cuts = np.flatnonzero(np.diff(np.cumsum(most_entries) // _ENTRIES_AT_ONCE)) + 1
        counts, neighbors, similarities = np.zeros(1, int), np.zeros(0, np.int32), np.zeros(0, np.float32)
        with ThreadPoolExecutor(2) as pool:
            for parts in pool.map(nearest, np.split(np.arange(train.n_items), cuts)):
                for whole, part in zip((counts, neighbors, similarities), parts, strict=True):
                    whole.resize(len(whole) + len(part), refcheck=False)  # in place, so never held twice
                    whole[len(whole) - len(part) :] = part
        check_index_range(len(neighbors), "neighbours", "lower model.neighbors")
        return {"starts": counts.cumsum(dtype=np.int32), "neighbors": neighbors, "similarities": similarities}

    def score(self, encoded: Graphs, queries: Queries, items: jax.Array | None = None) -> jax.Array:
        history, n_items = recent_items(self, queries), len(encoded["starts"]) - 1
        scores = jnp.zeros((len(history), n_items))
        if len(encoded["neighbors"]):
            firsts, stops = (lookup(ends, history)[..., None] for ends in _ends(encoded))
            entries = firsts + jnp.arange(min(self.neighbors, n_items))
            entries = jnp.where(entries < stops, entries, -1)
            added = lookup(encoded["similarities"], entries) * votes(queries, history, self.decay)[..., None]
            rows = jnp.arange(len(history))[:, None, None]
            scores = scores.at[rows, lookup(encoded["neighbors"], entries)].add(added)
        return scores_of_items(scores, items)

    @nn.nowrap
    def host_graphs(self, graphs: Graphs) -> Graphs:
        n_items = len(graphs["starts"]) - 1
        parts = graphs["similarities"], graphs["neighbors"], graphs["starts"]
        matrix = scipy.sparse.csr_array(parts, (n_items, n_items))
        matrix.check_format()  # a product does not check its indices
        return {"s": matrix, "common": np.zeros(n_items, np.float32)}

    @nn.nowrap
    def host_scores(self, graphs: Graphs, histories: Histories) -> scipy.sparse.csr_array:
        shape = len(histories), len(graphs["common"])
        scores = by_rows(*host_votes(histories, self.history_length(), self.decay), shape) @ graphs["s"]
        scores.data[scores.data < _SMALLEST] = 0  # as in JAX
        return scores


def _ends(graphs: Graphs) -> tuple[jax.Array, jax.Array]:
    return graphs["starts"][:-1], graphs["starts"][1:]


def _largest(matrix: scipy.sparse.csr_array, count: int) -> np.ndarray:
    """Flags for each row's `count` largest entries. Of equal ones, those that are stored first."""
    lengths = np.diff(matrix.indptr)
    if lengths.max() <= count:
        return np.ones(matrix.nnz, bool)
    rows = np.repeat(np.arange(len(lengths)), lengths)
    keys = falling_in_rows(rows, matrix.data)
    ordered = np.sort(keys)
    stops = matrix.indptr[:-1] + np.minimum(lengths, count)
    bars = ordered[stops - 1]
    bar_of_entry = np.repeat(bars, lengths)
    kept, equal = keys < bar_of_entry, np.flatnonzero(keys == bar_of_entry)
    room = (stops - np.searchsorted(ordered, bars)) * (lengths > 0)
    firsts = np.searchsorted(equal, matrix.indptr[:-1])
    kept[equal[spans(firsts, firsts + room)[1]]] = True
    return kept
