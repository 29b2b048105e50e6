"""One hypergraph a period, kept to the nodes that are active in it, and the vectors that they yield."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.data.periods import period_of
from hgrec_jax.graphs.product import Matrix, prepare
from hgrec_jax.graphs.weights import degree_power


class ActivePart(NamedTuple):
    """`matrix` holds these `rows` and `columns` of a matrix of `shape`. -1 marks one with no entries."""

    matrix: Matrix
    rows: jax.Array
    columns: jax.Array
    shape: tuple[int, ...]


def period_hypergraphs(log: Interactions, starts: np.ndarray) -> list[dict[str, Any]]:
    """The items × users matrix of each period before the last start, without its empty rows and columns."""
    period = period_of(log.require_times("periods"), starts)
    # It holds nothing, but its shape is known when a program is compiled.
    whole = np.zeros((log.n_items, log.n_users, 0), np.float32)
    graphs = []
    for t in range(len(starts)):
        events = log.take(period == t)
        items, users = np.unique(events.items), np.unique(events.users)
        matrix = prepare(events.weighted_matrix()[users][:, items].T.tocsr())
        graphs.append({"matrix": matrix, "rows": items, "columns": users, "whole": whole})
    return graphs


def active_part(graph: Matrix | dict[str, Any]) -> ActivePart:
    """One view of a caller's whole matrix and of what `period_hypergraphs` gives."""
    if isinstance(graph, dict):
        return ActivePart(graph["matrix"], graph["rows"], graph["columns"], graph["whole"].shape[:2])
    rows, columns = (
        jnp.where(degree_power(side, 1) > 0, jnp.arange(side.shape[0]), -1) for side in (graph, graph.T)
    )
    return ActivePart(graph, rows, columns, graph.shape)


class Timeline(NamedTuple):
    """Each node's vector in each period that it is active in.

    Attributes:
        vectors: tables which, laid end to end, have a row for each node and period.
        latest: `[periods + 1, nodes]` the row of a node's latest period before each one, or -1.
    """

    vectors: list[jax.Array]
    latest: jax.Array

    @classmethod
    def empty(cls, nodes: int, dim: int) -> Self:
        return cls([jnp.zeros((1, dim))], jnp.full((1, nodes), -1))

    @property
    def periods(self) -> int:
        return len(self.latest) - 1

    def extended(self, nodes: jax.Array, vectors: jax.Array) -> "Timeline":
        """With one more period, in which `nodes` have `vectors`."""
        rows = sum(map(len, self.vectors)) + jnp.arange(len(nodes))
        now = self.latest[-1].at[nodes].set(rows, mode="drop", wrap_negative_indices=False)
        return Timeline([*self.vectors, vectors], jnp.vstack([self.latest, now]))

    def joined(self) -> "Timeline":
        return Timeline([jnp.concatenate(self.vectors)], self.latest)

    def before(self, period: Any, nodes: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The nodes' latest vectors from before `period`, zeros if none, and whether there is one."""
        known = (nodes >= 0) & (nodes < self.latest.shape[1])
        rows = jnp.where(known, self.latest[jnp.minimum(period, self.periods), nodes], -1)
        return jnp.concatenate(self.vectors)[jnp.maximum(rows, 0)], rows >= 0

    def during(self, nodes: jax.Array) -> tuple[jax.Array, jax.Array]:
        """`[periods, nodes, d]`, and whether each node is active in each period."""
        vectors, _ = self.before(jnp.arange(1, self.periods + 1)[:, None], nodes)
        return vectors, self.latest[1:, nodes] != self.latest[:-1, nodes]
