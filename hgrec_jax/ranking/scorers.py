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
from hgrec_jax.compiling import jit, jit_for_few_runs
from hgrec_jax.data.histories import Histories
from hgrec_jax.data.ids import NONE
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.devices import Devices, sizes
from hgrec_jax.errors import HgrecError
from hgrec_jax.graphs.product import scratch_rows
from hgrec_jax.layers.arrays import lookup, scores_of_items, unit_length
from hgrec_jax.models.contract import CACHE, Graphs, Model, Variables
from hgrec_jax.models.transforms.priors import PRIOR, with_prior

logger = logging.getLogger("hgrec_jax")

# A history length that saves fewer positions of padding than this is not worth a program of its own.
_LEAST_SAVED_POSITIONS = 50_000
# One item's score costs about this many times as much among a query's own candidates as among all items.
_CANDIDATE_COST = 32
_FEW_QUERIES = 512
SMALL_REQUEST, SMALL_BLOCKS = 64, (1, 4, 16)  # in queries

# The positions of some queries, and the history length that they are padded to.
Block = tuple[np.ndarray, int]


@dataclass(frozen=True, kw_only=True, eq=False)
class Scorer:
    """Queries that a scorer knows nothing about are scored by `popularity`: each item's total weight."""

    popularity: np.ndarray
    history_length: int = 1
    devices: Devices = Devices()

    @property
    def n_items(self) -> int:
        return len(self.popularity)

    @property
    def scratch(self) -> int:
        """The numbers that one query takes while it is scored, beside its scores."""
        return 0

    def scores(self, histories: Histories, length: int) -> jax.Array:
        """`[queries, items]`, from the last `length` events of each history."""
        raise NotImplementedError

    def candidate_scores(self, histories: Histories, length: int, candidates: np.ndarray) -> jax.Array:
        """The same for each query's own `candidates`, `[queries, n]`."""
        return _columns(self.scores(histories, length), candidates)

    def for_lists(self, exclude_seen: bool) -> "Scorer":
        """The scorer to use for lists that leave out the items of a history, or that keep them."""
        return self

    def blocks(self, histories: Histories, n_scores: int | None = None) -> Iterator[Block]:
        """Queries with histories of like length, in few shapes, since each shape is compiled.

        Args:
            n_scores: the room that one query's scores take. The default is one for each item.
        """
        longest, most = self.history_length, sizes()
        n_scores = n_scores or self.n_items
        if len(histories) <= SMALL_REQUEST:  # few shapes, so that a warm-up can compile them all
            for start in range(0, len(histories), SMALL_BLOCKS[-1]):
                rows = np.arange(start, min(start + SMALL_BLOCKS[-1], len(histories)))
                yield np.resize(rows, min(size for size in SMALL_BLOCKS if size >= len(rows))), longest
            return
        # Queries of one period share work in a model that has periods.
        left = np.arange(len(histories)) if histories.at is None else np.argsort(histories.at)
        most_queries = most.queries if len(histories) > _FEW_QUERIES else _FEW_QUERIES
        for width in [*(width for width in (8, 32, 64, 128) if 1.5 * width <= longest), longest]:
            fits = np.minimum(histories.lengths[left], longest) <= width
            if width < longest and fits.sum() * (longest - width) < _LEAST_SAVED_POSITIONS:
                continue
            members, left = left[fits], left[~fits]
            room = min(
                most.scores / n_scores,
                most.scratch / (n_scores + self.scratch),
                most.attention / width**2,
            )
            size = int(np.clip(2 ** int(np.log2(room)), 16, most_queries)) * self.devices.count
            for start in range(0, len(members), size):
                yield np.resize(members[start : start + size], size), width

    def room_for(self, n_candidates: int) -> int:
        """The `n_scores` of `candidate_scores`."""
        return self.n_items


_columns = jit(scores_of_items)


@dataclass(frozen=True, kw_only=True, eq=False)
class ItemCosine(Scorer):
    """The cosine of each item's vector with that of a query's last item. `vectors` have length 1."""

    vectors: jax.Array

    @classmethod
    def of(cls, scorer: "ModelScorer") -> "ItemCosine":
        return cls(
            vectors=_unit_length(scorer.item_vectors), popularity=scorer.popularity, devices=scorer.devices
        )

    def scores(self, histories: Histories, length: int) -> jax.Array:
        return _cosines(self.vectors, self.popularity, padded(histories, 1).history)


_unit_length = jit(jax.default_matmul_precision("float32")(unit_length))


@jit
@jax.default_matmul_precision("float32")
def _cosines(vectors: jax.Array, popularity: jax.Array, items: jax.Array) -> jax.Array:
    return jnp.where(items == NONE, popularity, vectors[items[:, 0]] @ vectors.T)


@dataclass(frozen=True, kw_only=True, eq=False)
class ModelScorer(Scorer):
    """A model with all that it needs to answer queries.

    On a mesh, `params` and `graphs` stay on the host, and `spread_graphs` has each device's rows.
    """

    model: Model
    params: Variables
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
            popularity=train.popularity(),
            history_length=_history_length(model, train),
        ).on(devices)

    @property
    def name(self) -> str:
        return type(self.model).__name__

    @property
    def models(self) -> list["ModelScorer"]:
        """Itself, where a blend has its members."""
        return [self]

    def with_models(self, models: list["ModelScorer"], train: Interactions) -> "ModelScorer":
        """With others, trained on `train`, in the place of `models`."""
        return models[0]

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

    @property
    def scratch(self) -> int:
        """A model that keeps a sparse matrix for scoring passes each query through it, as one column."""
        return scratch_rows(self.encoded)

    def scores(self, histories: Histories, length: int) -> jax.Array:
        return self._scores(histories, length, None)

    def candidate_scores(self, histories: Histories, length: int, candidates: np.ndarray) -> jax.Array:
        if self.room_for(candidates.shape[1]) == self.n_items:
            return super().candidate_scores(histories, length, candidates)
        return self._scores(histories, length, candidates)

    def room_for(self, n_candidates: int) -> int:
        """A model with no vectors scores all items anyway."""
        has_vectors = self.item_vectors is not None
        return min(self.n_items, _CANDIDATE_COST * n_candidates) if has_vectors else self.n_items

    def _scores(self, histories: Histories, length: int, items: np.ndarray | None) -> jax.Array:
        known = self._device_params, self.encoded, self.item_vectors, self.graphs.get(PRIOR), self.popularity
        queries = padded(histories, length, self.period_starts, self.model.reads_ages)
        return _score(self.model, self.devices, *known, queries, histories.cold, items)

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
    no_evidence: float

    @classmethod
    def of(cls, scorer: Scorer) -> "PopularFiller | None":
        """None for a scorer that has a score for every item."""
        if not isinstance(scorer, ModelScorer) or scorer.model.no_evidence is None:
            return None
        shared = {field.name: getattr(scorer, field.name) for field in fields(Scorer)}
        return cls(model=scorer, no_evidence=scorer.model.no_evidence, **shared)

    @property
    def scratch(self) -> int:
        return self.n_items + self.model.scratch

    def scores(self, histories: Histories, length: int) -> jax.Array:
        return _where_equal(self.model.scores(histories, length), self.no_evidence, self.popularity)


@jit
def _where_equal(scores: jax.Array, value: float, popularity: jax.Array) -> jax.Array:
    return jnp.where(scores == value, popularity, -jnp.inf)


def _history_length(model: Model, train: Interactions) -> int:
    """What the model declares, or else what it asks of its sampler."""
    length = model.history_length() or getattr(model.examples(train), "history", None)
    name = type(model).__name__
    if length is None and hasattr(model, "history"):
        raise HgrecError(f"{name} has a field history and no history_length(); define that to return it")
    if length is None:
        logger.warning(
            "%s does not define history_length(), so it is given only each query's latest event", name
        )
    return length or 1


@partial(jit_for_few_runs, n_static=3)
@jax.default_matmul_precision("float32")
def _apply(model: Model, devices: Devices, method: str, params: Any, *arguments: Any) -> Any:
    return devices.whole(model.apply(params, *arguments, method=method))


@partial(jit, n_static=2)
@jax.default_matmul_precision("float32")
def _score(
    model: Model,
    devices: Devices,
    params: Any,
    encoded: Any,
    item_vectors: Any,
    prior: Any,
    popularity: Any,
    queries: Queries,
    cold: Any,
    items: Any,
) -> jax.Array:
    variables = {**params, CACHE: {"item_vectors": (encoded, item_vectors)}}
    scores: Any = model.apply(variables, encoded, *devices.by_rows((queries, items)), method="score")
    if items is not None and scores.shape != items.shape:
        raise HgrecError(f"{type(model).__name__}.score ignores its items; return the scores of those alone")
    scores = with_prior(scores, prior, items)
    return devices.by_rows(jnp.where(cold[:, None], lookup(popularity, items), scores))
