"""The item encoder that all trained models share: an id's vector plus its features' vectors.

Each training step hides some items' ids and edges. Those items then look as a new one will.
"""

from dataclasses import replace
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from hgrec_jax.batching.batches import Batch
from hgrec_jax.graphs.features import FEATURES
from hgrec_jax.graphs.product import Matrix, propagate, reweight

# Training adds this to a hidden item's score, so a new item scores that much lower than its features promise.
# They fit the known items better than they predict new ones, which would crowd out surer items.
_HEAD_START = 2.0


def with_features(
    model: nn.Module, graphs: dict[str, Any], ids: jax.Array, name: str = "features"
) -> jax.Array:
    """`ids + (F - mean) W` for the table `ids` of `[items, d]`. New items share one id vector."""
    return known_and_shown(model, graphs, ids, name)[1]


def known_and_shown(
    model: nn.Module, graphs: dict[str, Any], ids: jax.Array, name: str = "features"
) -> tuple[jax.Array, jax.Array]:
    """The table with no id hidden, for parts that a hidden one would mislead, and that of `with_features`."""
    if FEATURES not in graphs:
        return ids, ids
    tokens, numbers, mean = (graphs[FEATURES][part] for part in ("tokens", "numbers", "mean"))
    start, dim = nn.initializers.normal(0.01), ids.shape[1]
    weights, new_id = model.param(name, start, (len(mean), dim)), model.param(f"{name}_new", start, (dim,))
    features = propagate(tokens, weights[: tokens.shape[1]]) + numbers @ weights[tokens.shape[1] :]
    features -= mean @ weights
    return ids + features, jnp.where(new_items(graphs)[:, None], new_id, ids) + features


def new_items(graphs: dict[str, Any]) -> Any:
    """Flags for the items that have no events or that this step hides. None where there are no features."""
    return graphs[FEATURES]["new"] if FEATURES in graphs else None


def of_new_items(graphs: dict[str, Any], items: jax.Array) -> Any:
    """Those rows of `items`, and zeros for the rest. A new item has no neighbours to take a vector from."""
    return 0 if (new := new_items(graphs)) is None else items * new[:, None]


def without_new_items(graphs: dict[str, Any], user_item: Matrix) -> Matrix:
    """A users × items matrix without the edges of the items that this step hides."""
    if (new := new_items(graphs)) is None:
        return user_item
    return reweight(user_item, lambda values, _, items: jnp.where(jnp.asarray(new)[items], 0, values))


def hide_items(key: jax.Array, graphs: dict[str, Any], batch: Batch, rate: float) -> tuple[Any, Batch]:
    """The graphs and the batch of a step that hides a random share `rate` of the items."""
    new = new_items(graphs) | jax.random.bernoulli(key, rate, new_items(graphs).shape)
    log_rates = (0 if batch.negatives.log_rates is None else batch.negatives.log_rates) - _HEAD_START * new
    negatives = replace(batch.negatives, log_rates=log_rates)
    return graphs | {FEATURES: graphs[FEATURES] | {"new": new}}, replace(batch, negatives=negatives)
