"""What item-kNN and Transitions share: each item of a history votes for a few neighbours."""

from collections.abc import Iterable
from typing import ClassVar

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


class NeighborModel(HostModel):
    """`score(j) = Σ weight · decay^age · s(i, j)` over the history's items `i`, the latest of age 0.

    `graphs` has the rows of `s` end to end: item `i` has the "neighbors" and "similarities" from
    `starts[i]` to `starts[i + 1]`. Queries use `history`.
    """

    neighbors: Size = 200
    decay: Decay = 0.8

    no_evidence: ClassVar = 0.0

    def similarities(self, train: Interactions) -> Iterable[scipy.sparse.csr_array]:
        """The rows of `s`, in order and some at a time. It is above 0 where it is stored."""
        raise NotImplementedError

    def graphs(self, train: Interactions) -> Graphs:
        counts, neighbors, similarities = [np.zeros(1, int)], [], []
        for block in self.similarities(train):
            kept = _largest(block, self.neighbors)
            counts.append(np.minimum(np.diff(block.indptr), self.neighbors))
            neighbors.append(block.indices[kept].astype(np.int32))
            similarities.append(block.data[kept].astype(np.float32))
        starts = np.cumsum(np.concatenate(counts))
        check_index_range(starts[-1], "neighbours", "lower model.neighbors")
        return {
            "starts": starts.astype(np.int32),
            "neighbors": _joined(neighbors),
            "similarities": _joined(similarities),
        }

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
        return {
            "s": scipy.sparse.csr_array(parts, (n_items, n_items)),
            "common": np.zeros(n_items, np.float32),
        }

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
    long = np.flatnonzero(lengths > count)
    rows, entries = spans(matrix.indptr[long], matrix.indptr[long + 1])
    keys = falling_in_rows(rows, matrix.data[entries])
    ordered = np.sort(keys)
    lasts = np.cumsum(lengths[long]) - lengths[long] + count - 1
    bars = ordered[lasts]
    is_kept = keys < bars[rows]
    equal = np.flatnonzero(keys == bars[rows])
    room = lasts + 1 - np.searchsorted(ordered, bars)
    firsts = np.searchsorted(rows[equal], np.arange(len(long)))
    is_kept[equal[spans(firsts, firsts + room)[1]]] = True
    kept = np.ones(matrix.nnz, bool)
    kept[entries] = is_kept
    return kept


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    """It empties the list as it goes, so that no more than one part is held twice."""
    whole = np.empty(sum(map(len, parts)), parts[0].dtype)
    stop = len(whole)
    while parts:
        part = parts.pop()
        whole[stop - len(part) : stop] = part
        stop -= len(part)
    return whole
