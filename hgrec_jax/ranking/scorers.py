"""Scorers: each gives a score for every item to a block of queries."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from hgrec_jax.batching.queries import Queries, padded
from hgrec_jax.compiling import jit, jit_for_few_runs
from hgrec_jax.data.histories import Histories
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.devices import Devices, is_accelerator
from hgrec_jax.errors import HgrecError
from hgrec_jax.graphs.product import scratch_rows
from hgrec_jax.graphs.trends import trending
from hgrec_jax.models.baselines.popularity import Popularity
from hgrec_jax.models.contract import CACHE, Graphs, Model, Variables
from hgrec_jax.models.on_host import HostModel
from hgrec_jax.models.transforms.priors import PRIOR, with_prior
from hgrec_jax.ranking.block_scores import BlockScores, CommonScores, DenseScores, SparseScores
from hgrec_jax.ranking.blocks import Block, compiled_blocks, host_blocks
from hgrec_jax.ranking.device_scores import DeviceScores

logger = logging.getLogger("hgrec_jax")

# One item's score costs about this many times as much among a query's own candidates as among all items.
_CANDIDATE_COST = 32


@dataclass(frozen=True, kw_only=True, eq=False)
class Scorer:
    """`popularity` has each item's recent weight, for the queries that a scorer knows nothing about."""

    popularity: np.ndarray
    history_length: int = 1
    devices: Devices = Devices()

    @property
    def n_items(self) -> int:
        return len(self.popularity)

    @property
    def no_evidence(self) -> float | None:
        """The score of an item that it knows no link to, if it has one."""
        return None

    @property
    def compiled_length(self) -> int | None:
        """The longest history that it gives a compiled program, or None if it scores on the host."""
        return self.history_length

    @property
    def is_sparse(self) -> bool:
        """Whether a block takes no room for each item."""
        return False

    @property
    def scratch(self) -> int:
        """The numbers that one query takes on the device while it is scored, beside its scores."""
        return 0

    @cached_property
    def popular(self) -> "PopularItems":
        return PopularItems(popularity=self.popularity)

    def scores(self, histories: Histories, length: int) -> BlockScores:
        """For one of `blocks`."""
        raise NotImplementedError

    def candidate_scores(self, histories: Histories, length: int, candidates: np.ndarray) -> np.ndarray:
        """The same for each query's own `candidates`, `[queries, n]`."""
        return self.scores(histories, length).at(np.arange(len(candidates))[:, None], candidates.clip(0))

    def for_lists(self, exclude_seen: bool) -> "Scorer":
        """The scorer to use for lists that leave out the items of a history, or that keep them."""
        return self

    def blocks(self, histories: Histories, n_scores: int | None = None) -> list[Block]:
        """`n_scores` is the room that one query's scores take. The default is one for each item."""
        if (length := self.compiled_length) is None:
            return host_blocks(histories, self.history_length, 1 if self.is_sparse else self.n_items)
        return list(compiled_blocks(histories, length, n_scores or self.n_items, self.scratch, self.devices))

    def room_for(self, n_candidates: int) -> int:
        """The `n_scores` of `candidate_scores`."""
        return self.n_items

    def _dense(self, scores: jax.Array) -> BlockScores:
        """From a program that ends in `_laid_out`."""
        if is_accelerator():
            return DeviceScores(scores, self.devices)
        return DenseScores(np.ascontiguousarray(self.devices.to_host(scores)))


def _laid_out(scores: jax.Array, for_accelerator: bool) -> jax.Array:
    return (scores if for_accelerator else scores.T).astype(jnp.float32)


@dataclass(frozen=True, kw_only=True, eq=False)
class PopularItems(Scorer):
    """The same scores for every query."""

    @property
    def compiled_length(self) -> None:
        return None

    @property
    def is_sparse(self) -> bool:
        return True

    @cached_property
    def common(self) -> CommonScores:
        return CommonScores(np.asarray(self.popularity, np.float32))

    def scores(self, histories: Histories, length: int) -> BlockScores:
        return SparseScores.of(scipy.sparse.csr_array((len(histories), self.n_items)), self.common)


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
            popularity=trending(train),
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

    def with_wider_models(self, models: list["ModelScorer"], numbers: np.ndarray) -> "ModelScorer":
        """With the same models in a larger catalogue, where its own items have these `numbers`."""
        return models[0]

    @cached_property
    def popular(self) -> PopularItems:
        """Popularity itself gives everyone the same list."""
        own = self.graphs["counts"] if type(self.model) is Popularity else self.popularity
        return PopularItems(popularity=np.asarray(own))

    @property
    def no_evidence(self) -> float | None:
        return self.model.no_evidence

    @cached_property
    def _on_host(self) -> HostModel | None:
        """The model, if it scores on the host."""
        model = self.model
        if not isinstance(model, HostModel) or not model.can_score_on_host() or PRIOR in self.graphs:
            return None
        return model if model.is_sparse or not is_accelerator() else None

    @property
    def compiled_length(self) -> int | None:
        return self.history_length if self._on_host is None else None

    @property
    def is_sparse(self) -> bool:
        return self._on_host is not None and self._on_host.is_sparse

    def on(self, devices: Devices) -> "ModelScorer":
        if self._on_host is not None:
            return replace(self, devices=devices)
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
    def _encoded_and_vectors(self) -> tuple[Any, jax.Array | None]:
        """Worked out once for all blocks of queries."""
        return _encode(self.model, self.devices, self._device_params, self.device_graphs)

    @property
    def encoded(self) -> Any:
        return self._encoded_and_vectors[0]

    @property
    def item_vectors(self) -> jax.Array | None:
        """None for a model that has no vectors."""
        return self._encoded_and_vectors[1] if self._on_host is None else None

    @property
    def scratch(self) -> int:
        """A model that keeps a sparse matrix for scoring passes each query through it, as one column."""
        return scratch_rows(self.encoded)

    @cached_property
    def host_graphs(self) -> Graphs:
        """For a model that scores on the host."""
        return cast(HostModel, self.model).host_graphs(self.graphs)

    @cached_property
    def _common(self) -> CommonScores:
        return CommonScores(self.host_graphs["common"])

    def scores(self, histories: Histories, length: int) -> BlockScores:
        if self._on_host is None:
            return self._dense(self._scores(histories, length, None))
        scores = self._on_host.host_scores(self.host_graphs, histories)
        if isinstance(scores, np.ndarray):
            return DenseScores(np.ascontiguousarray(scores.T, np.float32))
        return SparseScores.of(scores, self._common)

    def candidate_scores(self, histories: Histories, length: int, candidates: np.ndarray) -> np.ndarray:
        if self.room_for(candidates.shape[1]) == self.n_items:
            return super().candidate_scores(histories, length, candidates)
        return np.asarray(self.devices.to_host(self._scores(histories, length, candidates)))

    def room_for(self, n_candidates: int) -> int:
        """A model with no vectors scores all items anyway."""
        has_vectors = self.item_vectors is not None
        return min(self.n_items, _CANDIDATE_COST * n_candidates) if has_vectors else self.n_items

    def _scores(self, histories: Histories, length: int, items: np.ndarray | None) -> jax.Array:
        known = self._device_params, self.encoded, self.item_vectors, self.graphs.get(PRIOR)
        queries = padded(histories, length, self.period_starts, self.model.reads_ages)
        return _score(self.model, self.devices, is_accelerator(), *known, queries, items)

    def query_vectors(self, histories: Histories) -> np.ndarray:
        rows, vectors = [], []
        for block, length in self.blocks(histories):
            rows.append(block)
            queries = padded(histories.take(block), length, self.period_starts)
            vectors.append(np.asarray(self.apply("query_vectors", self.encoded, queries)))
        return np.concatenate(vectors)[np.unique(np.concatenate(rows), return_index=True)[1]]

    def apply(self, method: str, *arguments: Any) -> Any:
        return _apply(self.model, self.devices, method, self._device_params, *arguments)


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


@partial(jit_for_few_runs, n_static=2)
@jax.default_matmul_precision("float32")
def _encode(model: Model, devices: Devices, params: Any, graphs: Graphs) -> Any:
    encoded = model.apply(params, graphs, method="encode")
    return devices.whole((encoded, model.apply(params, encoded, method="item_vectors")))


@partial(jit, n_static=3)
@jax.default_matmul_precision("float32")
def _score(
    model: Model,
    devices: Devices,
    for_accelerator: bool,
    params: Any,
    encoded: Any,
    item_vectors: Any,
    prior: Any,
    queries: Queries,
    items: Any,
) -> jax.Array:
    variables = {**params, CACHE: {"item_vectors": (encoded, item_vectors)}}
    scores: Any = model.apply(variables, encoded, *devices.by_rows((queries, items)), method="score")
    if items is not None and scores.shape != items.shape:
        raise HgrecError(f"{type(model).__name__}.score ignores its items; return the scores of those alone")
    scores = devices.by_rows(with_prior(scores, prior, items))
    return _laid_out(scores, for_accelerator) if items is None else scores
