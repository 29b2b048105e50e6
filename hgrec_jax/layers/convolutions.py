"""Passing vectors along the edges between users and items."""

import jax

from hgrec_jax.graphs.product import Matrix, propagate


def graph_convolution(graph: Matrix, users: jax.Array, items: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`(A E_items, Aᵀ E_users)`, with no weights to learn. Give it `A` as `hg.graphs.normalize` returns it.

    >>> graph = hg.graphs.incidence([0, 0, 1], [0, 1, 1], shape=(2, 2))
    >>> users, items = hg.layers.graph_convolution(graph, jnp.array([1.0, 2.0]), jnp.array([10.0, 20.0]))
    >>> print(users, "and", items)
    [30. 20.] and [1. 3.]
    """
    return propagate(graph, items), propagate(graph.T, users)
