"""Item features for any model: an id's vector plus its features' vectors.

Each training step hides some items' ids and edges. Those items then look as a new one will.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from hgrec_jax.batching.batches import Batch
from hgrec_jax.graphs.features import FEATURES
from hgrec_jax.graphs.product import Matrix, propagate, reweight
from hgrec_jax.models.contract import Graphs
from hgrec_jax.models.transforms.user_item_graphs import with_changed_edges

# Training adds this to a hidden item's score, so a new item scores that much lower than its features promise.
# They fit the known items better than they predict new ones, which would crowd out surer items.
_HEAD_START = 2.0


def with_features(model: nn.Module, graphs: Graphs, ids: jax.Array, name: str = "features") -> jax.Array:
    """`ids + (F - mean) W` for the table `ids` of `[items, d]`. New items share one id vector."""
    return known_and_shown(model, graphs, ids, name)[1]


def known_and_shown(
    model: nn.Module, graphs: Graphs, ids: jax.Array, name: str = "features"
) -> tuple[jax.Array, jax.Array]:
    """The table with no id hidden, for parts that a hidden one would mislead, and that of `with_features`."""
    if FEATURES not in graphs:
        return ids, ids
    tokens, numbers, mean = (graphs[FEATURES][part] for part in ("tokens", "numbers", "mean"))
    start = nn.initializers.normal(0.01)
    weights = model.param(name, start, (len(mean), ids.shape[1]))
    new_id = model.param(f"{name}_new", start, ids.shape[1:])
    features = propagate(tokens, weights[: tokens.shape[1]]) + numbers @ weights[tokens.shape[1] :]
    features -= mean @ weights
    return ids + features, jnp.where(new_items(graphs)[:, None], new_id, ids) + features


def new_items(graphs: Graphs) -> Any:
    """Flags for the items that have no events or that this step hides. None where there are no features."""
    return graphs[FEATURES]["new"] if FEATURES in graphs else None


def of_new_items(graphs: Graphs, items: jax.Array) -> jax.Array:
    """Those rows of `items`, and zeros for the rest. A new item has no neighbours to take a vector from."""
    new = new_items(graphs)
    return jnp.zeros(()) if new is None else items * new[:, None]


def if_not_new(graphs: Graphs, items: jax.Array) -> jax.Array:
    """The item numbers, with -1 for each that is new."""
    new = new_items(graphs)
    return items if new is None else jnp.where(new[items], -1, items)


def with_average_neighbors(
    graphs: Graphs, means: jax.Array, known: jax.Array, shown: jax.Array, layers: int
) -> jax.Array:
    """`means` of `known` and the `layers` over it, in which a new item gets what the others do on average."""
    new = new_items(graphs)
    if new is None:
        return means
    from_neighbors = jnp.mean(means - known / (layers + 1), axis=0, where=~new[:, None])
    return jnp.where(new[:, None], shown / (layers + 1) + from_neighbors, means)


def without_new_items(graphs: Graphs, user_item: Matrix) -> Matrix:
    """A users × items matrix without the edges of the items that this step hides."""
    new = new_items(graphs)
    if new is None or user_item.shape[1] != len(new):
        return user_item
    return reweight(user_item, lambda values, _, items: jnp.where(jnp.asarray(new)[items], 0, values))


def hide_items(key: jax.Array, graphs: Graphs, batch: Batch, rate: float) -> tuple[Graphs, Batch]:
    """The graphs and the batch of a step that hides a random share `rate` of the items."""
    new = new_items(graphs) | jax.random.bernoulli(key, rate, new_items(graphs).shape)
    graphs = graphs | {FEATURES: graphs[FEATURES] | {"new": new}}
    log_rates = 0 if batch.negatives.log_rates is None else batch.negatives.log_rates
    negatives = replace(batch.negatives, log_rates=log_rates - _HEAD_START * new)
    return with_changed_edges(graphs, partial(without_new_items, graphs)), replace(batch, negatives=negatives)
