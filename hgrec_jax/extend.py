"""The parts for a model of your own. docs/own-model.md shows them in use."""

from hgrec_jax.batching.samplers import Pairs, Prefixes, Streams, WithExtras
from hgrec_jax.graphs.build import user_item_graph
from hgrec_jax.graphs.features import item_features
from hgrec_jax.graphs.weights import hide_edges
from hgrec_jax.layers.arrays import dot_scores, lookup
from hgrec_jax.layers.modules import dropout
from hgrec_jax.models.contract import Model, by_bucket, recent_items, user_or_history
from hgrec_jax.models.terms import Term, ranking_term
from hgrec_jax.models.transforms.item_features import with_features, without_new_items
from hgrec_jax.models.transforms.priors import WithPriors
from hgrec_jax.models.transforms.repeats import WithRepeats
from hgrec_jax.training.objective import Objective

__all__ = [
    "Model",
    "Objective",
    "Pairs",
    "Prefixes",
    "Streams",
    "Term",
    "WithExtras",
    "WithPriors",
    "WithRepeats",
    "by_bucket",
    "dot_scores",
    "dropout",
    "hide_edges",
    "item_features",
    "lookup",
    "ranking_term",
    "recent_items",
    "user_item_graph",
    "user_or_history",
    "with_features",
    "without_new_items",
]
