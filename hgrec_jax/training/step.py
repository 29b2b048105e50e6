"""The one jitted training step."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from hgrec_jax.batching.batches import Batch, Negatives
from hgrec_jax.compiling import WIDE_VECTORS
from hgrec_jax.devices import Devices, unpadded
from hgrec_jax.errors import HgrecError
from hgrec_jax.graphs.features import FEATURES
from hgrec_jax.layers.item_encoder import hide_items
from hgrec_jax.losses import masked_mean
from hgrec_jax.models.contract import Graphs, Model
from hgrec_jax.models.terms import Term
from hgrec_jax.training.config import Settings, accepts

Losses = Mapping[str, Callable[..., Any]]


class State(NamedTuple):
    params: Any
    optimizer: Any
    key: jax.Array  # as plain numbers, which can be saved


def loss_terms(
    model: Model, losses: Losses, params: Any, graphs: Graphs, batch: Batch, key: jax.Array | None = None
) -> dict[str, jax.Array]:
    """The unweighted value of each term in `losses`. Without a key there is no dropout."""

    def values(model: Model) -> dict[str, jax.Array]:
        terms = model.terms(model.encode(model.training_graphs(graphs, batch)), batch)
        return {name: _apply_loss(name, loss, terms[name]) for name, loss in losses.items()}

    result: Any = model.apply(params, method=values, rngs=None if key is None else {"dropout": key})
    return result


def make_steps(
    settings: Settings, optimizer: optax.GradientTransformationExtraArgs, shapes: Any
) -> jax.stages.Wrapped:
    """A function that takes one step for each of the first `count` stacked batches.

    Several steps share a call because each call pages in its scratch memory anew, which on a CPU can
    cost as much as a step. Terms of weight 0 are not computed.

    Args:
        shapes: those of the model's parameters. On a mesh, the state's tables have more rows.
    """
    model, weights, devices = settings.model, settings.loss_weights, settings.devices
    losses = {name: loss for name, loss in settings.losses.items() if weights[name]}

    @jax.default_matmul_precision(settings.precision)
    def step(state: State, graphs: Graphs, batch: Batch) -> tuple[State, dict[str, jax.Array]]:
        key, dropout_key = jax.random.split(jax.random.wrap_key_data(state.key))
        batch = _by_rows(devices, batch)
        if FEATURES in graphs:
            graphs, batch = hide_items(jax.random.fold_in(dropout_key, 1), graphs, batch, settings.id_dropout)

        def total(params: Any) -> tuple[Any, dict[str, jax.Array]]:
            values = loss_terms(model, losses, unpadded(params, shapes), graphs, batch, dropout_key)
            return sum(weights[name] * value for name, value in values.items()), values

        (value, values), gradient = jax.value_and_grad(total, has_aux=True)(state.params)
        updates, optimizer_state = optimizer.update(
            gradient,
            state.optimizer,
            state.params,
            value=value,
            grad=gradient,
            value_fn=lambda p: total(p)[0],
        )
        params = optax.apply_updates(state.params, updates)
        return devices.as_tables(State(params, optimizer_state, jax.random.key_data(key))), values

    @partial(jax.jit, donate_argnums=0, compiler_options=WIDE_VECTORS)
    def steps(state: State, graphs: Graphs, batches: Batch, count: int) -> tuple[State, dict[str, jax.Array]]:
        def body(index: jax.Array, carry: tuple[State, Any]) -> tuple[State, Any]:
            state, values = step(carry[0], graphs, jax.tree.map(lambda leaf: leaf[index], batches))
            return state, {name: carry[1][name].at[index].set(value) for name, value in values.items()}

        empty = dict.fromkeys(losses, jnp.zeros(len(batches.targets)))
        state, values = jax.lax.fori_loop(0, count, body, (state, empty))
        return devices.as_tables(state), devices.whole(values)

    return steps


def _by_rows(devices: Devices, batch: Batch) -> Batch:
    """Each device takes some of the examples. Shared negatives stay whole."""
    negatives = replace(batch.negatives, excluded=devices.by_rows(batch.negatives.excluded))
    return replace(devices.by_rows(replace(batch, negatives=Negatives())), negatives=negatives)


def _apply_loss(name: str, loss: Callable[..., Any], term: Term) -> jax.Array:
    """A loss with a value for each row or element, as many of optax's have, is averaged over the mask."""
    takes_mask = accepts(loss, len(term.arrays), where=None)
    if not takes_mask and not accepts(loss, len(term.arrays)):
        raise HgrecError(f"the loss for {name!r} must take {len(term.arrays)} arrays and a where= argument")
    if term.weights is not None and _has_parameter(loss, "weights"):
        loss, term = partial(loss, weights=term.weights), Term(*term.arrays, where=term.where)
    value = jnp.asarray(loss(*term.arrays, where=term.where) if takes_mask else loss(*term.arrays))
    if term.weights is not None and value.ndim == 0:
        raise HgrecError(f"the log has weights, so the loss for {name!r} needs a weights= argument")
    if term.where is None:
        return jnp.average(value, weights=term.weights)
    if value.ndim == 0 and takes_mask:
        return value
    if value.shape == term.where.shape:
        return masked_mean(value, term.where, term.weights)
    if not takes_mask:
        raise HgrecError(
            f"the loss for {name!r} would count padding; give it a where= argument and apply that mask"
        )
    # Rows of padding are opened up, since a softmax over nothing has a NaN gradient, and left out afterwards.
    rows = term.where.any(axis=-1)
    row_weights = None if term.weights is None else term.weights[..., 0]
    return masked_mean(loss(*term.arrays, where=term.where | ~rows[..., None]), rows, row_weights)


def _has_parameter(function: Callable[..., Any], name: str) -> bool:
    """By name, since a function that takes any keyword may well ignore this one."""
    return name in inspect.signature(function).parameters
