"""Scorers: each gives a score for every item to a block of queries."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hgrec_jax.batching.queries import Queries, padded
from hgrec_jax.data.histories import Histories
from hgrec_jax.data.ids import NONE
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.devices import Devices
from hgrec_jax.models.contract import CACHE, Graphs, Model

logger = logging.getLogger("hgrec_jax")

# Blocks of scores this small are reused by the allocator; larger ones are paged in afresh each time.
_SCORES_AT_ONCE = 2**21
_ATTENTION_AT_ONCE = 2**17


@dataclass(frozen=True, kw_only=True, eq=False)
class Scorer:
    """Queries that a scorer knows nothing about are scored by `popularity`, each item's number of events."""

    popularity: np.ndarray
    history_length: int = 1
    devices: Devices = Devices()

    @property
    def n_items(self) -> int:
        return len(self.popularity)

    def scores(self, histories: Histories, length: int) -> jax.Array:
        """`[queries, items]`, from the last `length` events of each history."""
        raise NotImplementedError

    def blocks(self, histories: Histories) -> Iterator[tuple[np.ndarray, int]]:
        """Rows with histories of like length, in few shapes, since each shape is compiled."""
        longest = self.history_length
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


@dataclass(frozen=True, kw_only=True, eq=False)
class ItemCosine(Scorer):
    """The cosine of each item's vector with that of a query's last item. `vectors` have length 1."""

    vectors: jax.Array

    def scores(self, histories: Histories, length: int) -> jax.Array:
        return _cosines(self.vectors, self.popularity, padded(histories, 1).history)


@jax.jit
@jax.default_matmul_precision("float32")
def _cosines(vectors: jax.Array, popularity: jax.Array, items: jax.Array) -> jax.Array:
    return jnp.where(items == NONE, popularity, vectors[items[:, 0]] @ vectors.T)


@dataclass(frozen=True, kw_only=True, eq=False)
class ModelScorer(Scorer):
    """A model with all that it needs to answer queries.

    On a mesh, `params` and `graphs` stay on the host, and `spread_graphs` has each device's rows.
    """

    model: Model
    params: Any
    graphs: Graphs
    period_starts: np.ndarray | None
    spread_graphs: Graphs | None = None

    @classmethod
    def untrained(cls, model: Model, train: Interactions, devices: Devices | None = None) -> "ModelScorer":
        with (devices := devices or Devices()).on_host():
            graphs = model.graphs(train)
        return cls(
            model=model,
            params={},
            graphs=graphs,
            period_starts=model.period_starts(train),
            popularity=train.item_counts().astype(np.float32),
            history_length=_history_length(model, train),
        ).on(devices)

    def on(self, devices: Devices) -> "ModelScorer":
        if devices.mesh is None:
            params, graphs = jax.device_put((self.params, self.graphs))
            return replace(self, params=params, graphs=graphs, devices=devices, spread_graphs=None)
        return replace(self, devices=devices, spread_graphs=devices.spread_graphs(self.graphs))

    @property
    def device_graphs(self) -> Graphs:
        return self.graphs if self.spread_graphs is None else self.spread_graphs

    @cached_property
    def _device_params(self) -> Any:
        return self.devices.copy_to_all(self.params)

    @cached_property
    def encoded(self) -> Any:
        return self.apply("encode", self.device_graphs)

    @cached_property
    def item_vectors(self) -> jax.Array | None:
        """Worked out once for all blocks of queries. None for a model that has no vectors."""
        return self.apply("item_vectors", self.encoded)

    def scores(self, histories: Histories, length: int) -> jax.Array:
        known = self._device_params, self.encoded, self.item_vectors, self.popularity
        queries = padded(histories, length, self.period_starts)
        return _score(self.model, self.devices, *known, queries, histories.cold)

    def query_vectors(self, histories: Histories) -> np.ndarray:
        rows, vectors = [], []
        for block, length in self.blocks(histories):
            rows.append(block)
            queries = padded(histories.take(block), length, self.period_starts)
            vectors.append(np.asarray(self.apply("query_vectors", self.encoded, queries)))
        return np.concatenate(vectors)[np.unique(np.concatenate(rows), return_index=True)[1]]

    def apply(self, method: str, *arguments: Any) -> Any:
        return _apply(self.model, self.devices, method, self._device_params, *arguments)


@dataclass(frozen=True, kw_only=True, eq=False)
class PopularFiller(Scorer):
    """The items for which `model` has no evidence, by their popularity."""

    model: ModelScorer

    @classmethod
    def of(cls, model: ModelScorer) -> "PopularFiller":
        return cls(model=model, **{field.name: getattr(model, field.name) for field in fields(Scorer)})

    def scores(self, histories: Histories, length: int) -> jax.Array:
        no_evidence = self.model.scores(histories, length) == self.model.model.no_evidence
        return jnp.where(no_evidence, self.popularity, -jnp.inf)


def _history_length(model: Model, train: Interactions) -> int:
    """What the model declares, or else what it asks of its sampler."""
    length = model.history_length() or getattr(model.examples(train), "history", None)
    if length is None:
        name = type(model).__name__
        logger.warning(
            "%s does not define history_length(), so it is given only each query's latest event", name
        )
    return length or 1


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
    variables = {**params, CACHE: {"item_vectors": (encoded, item_vectors)}}
    scores: Any = model.apply(variables, encoded, devices.by_rows(queries), method="score")
    return devices.by_rows(jnp.where(cold[:, None], popularity, scores))
