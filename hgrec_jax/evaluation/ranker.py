"""From a trained model to top-k lists, in bounded memory. The evaluator and the recommender both use it."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.item_sets import set_bits, spans
from hgrec_jax.data.queries import NONE, Histories, Queries
from hgrec_jax.devices import Devices
from hgrec_jax.evaluation.top_k import masked_top_k
from hgrec_jax.models.contract import Graphs, Model

# From queries' positions to the bits of items that they may not get.
Mask = Callable[[np.ndarray], np.ndarray]

# Blocks of scores this small are reused by the allocator; larger ones are paged in afresh each time.
_SCORES_AT_ONCE = 2**21
_ATTENTION_AT_ONCE = 2**17


@dataclass(frozen=True, kw_only=True, eq=False)
class Ranker:
    """A model with all that it needs to answer queries. Those it knows nothing about get popular items.

    On a mesh, `params` and `graphs` stay on the host, and `blocks` has the devices' rows of the graphs.
    """

    model: Model
    params: Any
    graphs: Graphs
    period_starts: np.ndarray | None
    popularity: np.ndarray
    devices: Devices = Devices()
    blocks: Graphs | None = None

    @classmethod
    def untrained(cls, model: Model, train: Interactions, devices: Devices | None = None) -> "Ranker":
        with (devices := devices or Devices()).on_host():
            graphs = model.graphs(train)
        popularity, starts = np.bincount(train.items).astype(np.float32), model.period_starts(train)
        return cls(model=model, params={}, graphs=graphs, period_starts=starts, popularity=popularity).on(
            devices
        )

    def on(self, devices: Devices) -> "Ranker":
        if devices.mesh is None:
            params, graphs = jax.device_put((self.params, self.graphs))
            return replace(self, params=params, graphs=graphs, devices=devices, blocks=None)
        return replace(self, devices=devices, blocks=devices.spread_graphs(self.graphs))

    @property
    def device_graphs(self) -> Graphs:
        return self.graphs if self.blocks is None else self.blocks

    @cached_property
    def _device_params(self) -> Any:
        return self.devices.copy_to_all(self.params)

    @property
    def n_items(self) -> int:
        return len(self.popularity)

    @cached_property
    def encoded(self) -> Any:
        return self._apply("encode", self.device_graphs)

    @cached_property
    def item_vectors(self) -> jax.Array | None:
        """Worked out once for all blocks of queries. None for a model that has no vectors."""
        has_vectors = type(self.model).item_vectors is not Model.item_vectors
        return self._apply("item_vectors", self.encoded) if has_vectors else None

    def query_vectors(self, histories: Histories) -> np.ndarray:
        rows, vectors = [], []
        for block, length in self._blocks(histories):
            rows.append(block)
            queries = histories.take(block).padded(length, self.period_starts)
            vectors.append(np.asarray(self._apply("query_vectors", self.encoded, queries)))
        return np.concatenate(vectors)[np.unique(np.concatenate(rows), return_index=True)[1]]

    def top_k(
        self,
        histories: Histories,
        k: int,
        *,
        exclude_seen: bool,
        masks: Sequence[Mask] = (),
        rows: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Items and scores `[queries, k]`, best first. A list that runs out of items ends in NONE.

        Args:
            rows: the positions of the queries to answer. The default is all.
        """
        rows = np.arange(len(histories)) if rows is None else rows
        histories, k = histories.take(rows), min(k, self.n_items)
        items, scores = np.empty((len(rows), k), np.int32), np.empty((len(rows), k), np.float32)
        tie_starts = _tie_starts(histories, self.n_items)

        def answer(members: np.ndarray, length: int) -> None:
            block = histories.take(members)
            excluded = np.zeros((len(block), -(-self.n_items // 8)), np.uint8)
            if exclude_seen:
                owners, events = spans(block.starts, block.stops)
                set_bits(excluded, owners, block.items[events])
            for mask in masks:
                excluded |= mask(rows[members])
            queries = block.padded(length, self.period_starts)
            vectors = self.item_vectors if self._is_dot_product(queries) else None
            known = self._device_params, self.encoded, vectors, self.popularity
            all_scores = _score(self.model, self.devices, *known, queries, block.cold)
            best = masked_top_k(all_scores, excluded, tie_starts[members], k)
            items[members], scores[members] = self.devices.to_host(best)

        # Two blocks at a time, since parts of each use one core. The first goes alone and encodes the graphs
        # for all. The devices of a mesh must all take the blocks in one order.
        blocks = self._blocks(histories)
        for block in itertools.islice(blocks, 1 if self.devices.mesh is None else None):
            answer(*block)
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda block: answer(*block), blocks))
        return items, scores

    def _apply(self, method: str, *arguments: Any) -> Any:
        return _apply(self.model, self.devices, method, self._device_params, *arguments)

    def _is_dot_product(self, queries: Queries) -> bool:
        """Where items differ by period, `item_vectors` are those of queries after the last one."""
        if self.period_starts is not None and queries.period is not None:
            return bool((queries.period == len(self.period_starts)).all())
        return type(self.model).score is Model.score

    def _blocks(self, histories: Histories) -> Iterator[tuple[np.ndarray, int]]:
        """Rows with histories of like length, in few shapes, since each shape is compiled."""
        longest = self.model.history_length()
        if len(histories) == 1:  # one shape, so that no later query waits for the compiler
            yield np.zeros(1, int), longest
            return
        widths = [*(width for width in (8, 32, 64, 128) if 1.5 * width <= longest), longest]
        group = np.searchsorted(widths, np.minimum(histories.lengths, longest))
        # Queries of one period share work in a model that has periods.
        order = np.arange(len(histories)) if histories.at is None else np.argsort(histories.at)
        for number, width in enumerate(widths):
            members = order[group[order] == number]
            room = min(_SCORES_AT_ONCE / self.n_items, _ATTENTION_AT_ONCE / width**2)
            size = int(np.clip(2 ** int(np.log2(room)), 16, 512)) * self.devices.count
            for start in range(0, len(members), size):
                yield np.resize(members[start : start + size], size), width


@partial(jax.jit, static_argnums=(0, 1, 2))
@jax.default_matmul_precision("float32")
def _apply(model: Model, devices: Devices, method: str, params: Any, *arguments: Any) -> Any:
    return devices.whole(model.apply(params, *arguments, method=method))


@partial(jax.jit, static_argnums=(0, 1))
@jax.default_matmul_precision("float32")
def _score(
    model: Model,
    devices: Devices,
    params: Any,
    encoded: Any,
    item_vectors: Any,
    popularity: Any,
    queries: Queries,
    cold: Any,
) -> jax.Array:
    method = "score" if item_vectors is None else "query_vectors"
    answer: Any = model.apply(params, encoded, devices.by_rows(queries), method=method)
    scores = answer if item_vectors is None else answer @ item_vectors.T
    return devices.by_rows(jnp.where(cold[:, None], popularity, scores))


def _tie_starts(histories: Histories, n_items: int) -> np.ndarray:
    """A random-looking item for each query that depends on that query alone."""
    last = np.full(len(histories), NONE)
    last[histories.lengths > 0] = histories.items[histories.stops[histories.lengths > 0] - 1]
    mixed = np.zeros(len(histories), np.uint64)
    for part in (histories.users, histories.lengths, last):
        mixed = (mixed + part.astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(32)
    return (mixed % np.uint64(n_items)).astype(np.int32)
