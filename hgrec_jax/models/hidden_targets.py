"""Training on a user-item graph that lacks each step's targets, as it will lack the test's."""

from collections.abc import Sequence

import numpy as np

from hgrec_jax.batching.batches import Batch
from hgrec_jax.data.interactions import Interactions
from hgrec_jax.graphs.product import Matrix, edges
from hgrec_jax.graphs.weights import hide_edges
from hgrec_jax.models.contract import Graphs


def without_targets(matrices: Sequence[Matrix], batch: Batch) -> list[Matrix]:
    """A batch that is most of a small log hides only its first rows, or no graph would be left."""
    most = sum(edges(matrix)[0].size for matrix in matrices) // 4
    return [hide_edges(matrix, batch.owners[:most], batch.targets[:most]) for matrix in matrices]


def graphs_without_targets(graphs: Graphs, batch: Batch) -> Graphs:
    return graphs | {"interactions": without_targets([graphs["interactions"]], batch)[0]}


def can_be_hidden(train: Interactions) -> np.ndarray | None:
    """The events that may be targets. Without its only edge, an item looks like none that is ranked."""
    shared = train.matrix().sum(axis=0)[train.items] > 1
    return shared if shared.any() else None
