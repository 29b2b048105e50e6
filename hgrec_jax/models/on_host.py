"""Models that count. SciPy visits only the items that a query reaches, where `score` visits them all."""

from functools import cache
from typing import ClassVar

import flax.linen as nn
import numpy as np
import scipy.sparse

from hgrec_jax.data.histories import Histories
from hgrec_jax.models.contract import Graphs
from hgrec_jax.models.stock import StockModel


class HostModel(StockModel):
    """Its lists come from `host_scores`, which is `score` in NumPy and SciPy.

    Attributes:
        is_sparse: whether all but a few of a query's scores are the "common" ones of `host_graphs`.
            Otherwise an accelerator is faster, and is used if there is one.
    """

    is_sparse: ClassVar[bool] = True

    @nn.nowrap
    def host_graphs(self, graphs: Graphs) -> Graphs:
        """What `host_scores` reads, made once."""
        raise NotImplementedError

    @nn.nowrap
    def host_scores(self, graphs: Graphs, histories: Histories) -> scipy.sparse.csr_array | np.ndarray:
        """`[queries, items]`. A sparse one has an entry wherever a score is not the common one."""
        raise NotImplementedError

    @classmethod
    @cache
    def can_score_on_host(cls) -> bool:
        """A subclass that scores or encodes in its own way is never bypassed."""
        names = {"host_scores", "score", "encode"}
        return "host_scores" in next(vars(kind) for kind in cls.__mro__ if names & vars(kind).keys())


def host_votes(histories: Histories, length: int, decay: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, the item and the `votes` of each of the last `length` events of each history."""
    rows, events, ages = histories.latest(length)
    votes = np.float32(decay) ** ages.astype(np.float32)
    if histories.weights is not None:
        votes *= histories.weights[events]
    return rows, histories.items[events], votes


def by_rows(
    rows: np.ndarray, columns: np.ndarray, values: np.ndarray, shape: tuple[int, int]
) -> scipy.sparse.csr_array:
    """From entries whose `rows` rise. Its indices are narrow, or a product would widen the other side's."""
    starts = np.searchsorted(rows, np.arange(shape[0] + 1)).astype(np.int32)
    return scipy.sparse.csr_array((values, columns.astype(np.int32, copy=False), starts), shape)
