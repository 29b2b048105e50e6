"""From a trained model to top-k lists, in bounded memory. The evaluator and the recommender both use it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.item_sets import ItemSets, to_bits
from hgrec_jax.data.queries import NONE, Histories, Queries
from hgrec_jax.evaluation.top_k import masked_top_k
from hgrec_jax.models.contract import Graphs, Model

# Blocks of scores this small are reused by the allocator; larger ones are paged in afresh each time.
_SCORES_AT_ONCE = 2**21
_ATTENTION_AT_ONCE = 2**17


@dataclass(frozen=True, kw_only=True, eq=False)
class Ranker:
    """A model with all that it needs to answer queries. Those it knows nothing about get popular items."""

    model: Model
    params: Any
    graphs: Graphs
    period_starts: np.ndarray | None
    popularity: np.ndarray

    @classmethod
    def untrained(cls, model: Model, train: Interactions) -> "Ranker":
        return cls(
            model=model,
            params={},
            graphs=jax.device_put(model.graphs(train)),
            period_starts=model.period_starts(train),
            popularity=np.bincount(train.items).astype(np.float32),
        )

    @property
    def n_items(self) -> int:
        return len(self.popularity)

    @cached_property
    def encoded(self) -> Any:
        return _encode(self.model, self.params, self.graphs)

    @cached_property
    def item_vectors(self) -> jax.Array | None:
        """Worked out once for all blocks of queries, where the score is the plain dot product."""
        plain = type(self.model).score is Model.score
        return _item_vectors(self.model, self.params, self.encoded) if plain else None

    def top_k(
        self, histories: Histories, k: int, *, exclude_seen: bool, candidates: ItemSets | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Items and scores `[queries, k]`, best first. A list that runs out of items ends in NONE."""
        k = min(k, self.n_items)
        items, scores = np.empty((len(histories), k), np.int32), np.empty((len(histories), k), np.float32)
        tie_starts = _tie_starts(histories, self.n_items)
        for rows, length in self._blocks(histories):
            block = histories.take(rows)
            excluded = np.zeros((len(rows), -(-self.n_items // 8)), np.uint8)
            if exclude_seen:
                excluded |= to_bits(block.seen(self.n_items))
            if candidates is not None:
                excluded |= ~to_bits(candidates[rows])
            queries = block.padded(length, self.period_starts)
            all_scores = _score(
                self.model, self.params, self.encoded, self.item_vectors, queries, block.cold, self.popularity
            )
            items[rows], scores[rows] = masked_top_k(all_scores, excluded, tie_starts[rows], k)
        return items, scores

    def _blocks(self, histories: Histories) -> Iterator[tuple[np.ndarray, int]]:
        """Rows with histories of like length, in few shapes, since each shape is compiled."""
        longest = self.model.history_length()
        widths = [*(width for width in (8, 32, 64, 128) if 1.5 * width <= longest), longest]
        group = np.searchsorted(widths, np.minimum(histories.lengths, longest))
        # Queries of one period share work in a model that has periods.
        order = np.arange(len(histories)) if histories.at is None else np.argsort(histories.at)
        for number, width in enumerate(widths):
            members = order[group[order] == number]
            room = min(_SCORES_AT_ONCE / self.n_items, _ATTENTION_AT_ONCE / width**2)
            size = 1 if len(histories) == 1 else int(np.clip(2 ** int(np.log2(room)), 32, 512))
            for start in range(0, len(members), size):
                yield np.resize(members[start : start + size], size), width


@partial(jax.jit, static_argnums=0)
def _encode(model: Model, params: Any, graphs: Graphs) -> Any:
    return model.apply(params, graphs, method="encode")


@partial(jax.jit, static_argnums=0)
def _item_vectors(model: Model, params: Any, encoded: Any) -> Any:
    return model.apply(params, encoded, method="item_vectors")


@partial(jax.jit, static_argnums=0)
def _score(
    model: Model, params: Any, encoded: Any, item_vectors: Any, queries: Queries, cold: Any, popularity: Any
) -> jax.Array:
    answer: Any = model.apply(
        params, encoded, queries, method="score" if item_vectors is None else "query_vectors"
    )
    return jnp.where(cold[:, None], popularity, answer if item_vectors is None else answer @ item_vectors.T)


def _tie_starts(histories: Histories, n_items: int) -> np.ndarray:
    """A random-looking item for each query that depends on that query alone."""
    last = np.full(len(histories), NONE)
    last[histories.lengths > 0] = histories.items[histories.stops[histories.lengths > 0] - 1]
    mixed = np.zeros(len(histories), np.uint64)
    for part in (histories.users, histories.lengths, last):
        mixed = (mixed + part.astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(32)
    return (mixed % np.uint64(n_items)).astype(np.int32)
