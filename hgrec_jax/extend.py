"""The parts for a model of your own. docs/own-model.md shows them in use."""

from hgrec_jax.data.samplers import Pairs, Prefixes
from hgrec_jax.graphs.build import user_item_graph
from hgrec_jax.layers import dot_scores, lookup
from hgrec_jax.models.contract import Model, Term, ranking_term, recent_items, user_or_history

__all__ = [
    "Model",
    "Pairs",
    "Prefixes",
    "Term",
    "dot_scores",
    "lookup",
    "ranking_term",
    "recent_items",
    "user_item_graph",
    "user_or_history",
]
