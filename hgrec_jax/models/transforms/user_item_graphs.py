"""The graphs that hold a model's training events, which the transforms know by their names."""

from collections.abc import Callable

import jax

from hgrec_jax.graphs.product import Matrix
from hgrec_jax.models.contract import Graphs

USERS_BY_ITEMS = ("interactions", "intervals")  # one matrix, or a list of them
ITEMS_BY_SESSIONS = "sessions"


def user_item_graphs(graphs: Graphs) -> list[Matrix]:
    parts = jax.tree.leaves([graphs.get(name) for name in USERS_BY_ITEMS], is_leaf=_is_matrix)
    return list(filter(_is_matrix, parts))


def with_changed_edges(graphs: Graphs, change: Callable[[Matrix], Matrix]) -> Graphs:
    """`graphs`, with `change` applied to each of its users × items matrices."""
    named = {name: graphs[name] for name in USERS_BY_ITEMS if name in graphs}
    changed = jax.tree.map(lambda part: change(part) if _is_matrix(part) else part, named, is_leaf=_is_matrix)
    return graphs | changed


def _is_matrix(part: object) -> bool:
    return isinstance(part, Matrix)
