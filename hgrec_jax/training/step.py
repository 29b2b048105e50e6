"""The one jitted training step, and the measure of how much each term moves it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from hgrec_jax.batching.batches import Batch, Negatives
from hgrec_jax.compiling import WIDE_VECTORS
from hgrec_jax.devices import Devices, padded_like, unpadded
from hgrec_jax.models.contract import Graphs
from hgrec_jax.training.config import Settings
from hgrec_jax.training.objective import Values, named_terms, terms_and_state


class State(NamedTuple):
    params: Any  # all of the model's variables
    optimizer: Any
    key: jax.Array  # as plain numbers, which can be saved
    step: jax.Array | None  # counted only where a weight has a schedule

    @classmethod
    def first(
        cls, settings: Settings, optimizer: optax.GradientTransformation, params: Any, key: Any
    ) -> "State":
        has_schedule = any(map(callable, settings.loss_weights.values()))
        return cls(params, optimizer.init(trainable(params)), key, jnp.int32(0) if has_schedule else None)


def trainable(variables: Any) -> Any:
    """The optimizer never sees Flax's other collections."""
    return {"params": variables.get("params", {})}


def weights_at(settings: Settings, step: Any) -> dict[str, Any]:
    """Terms of weight 0 are left out, and so never computed."""
    return {name: w(step) if callable(w) else w for name, w in settings.loss_weights.items() if w}


def _weighted_sum(settings: Settings, shapes: Any) -> Callable[..., Any]:
    named = named_terms(settings)

    def total(trained: Any, weights: Any, state: State, graphs: Graphs, batch: Batch, key: jax.Array) -> Any:
        losses = {name: loss for name, loss in settings.losses.items() if name in weights}
        variables, batch = unpadded(state.params | trained, shapes), _by_rows(settings.devices, batch)
        values, others = terms_and_state(
            settings.model, losses, variables, graphs, batch, key, settings.id_dropout, named
        )
        return sum(weights[name] * value for name, value in values.items()), (values, others)

    return total


def make_shares(settings: Settings, shapes: Any) -> Callable[[State, Graphs, Batch], dict[str, float]]:
    """A function for each term's weighted gradient norm, over that of "rank" or else the first term."""
    total = _weighted_sum(settings, shapes)

    @jax.jit
    @jax.default_matmul_precision(settings.precision)
    def norm(weights: Any, state: State, graphs: Graphs, batch: Batch) -> jax.Array:
        key = jax.random.wrap_key_data(state.key)
        gradient, _ = jax.grad(total, has_aux=True)(
            trainable(state.params), weights, state, graphs, batch, key
        )
        return settings.devices.whole(optax.tree.norm(gradient))

    def shares(state: State, graphs: Graphs, batch: Batch) -> dict[str, float]:
        weights = {name: float(weight) for name, weight in weights_at(settings, state.step).items()}
        alone = {name: dict.fromkeys(weights, 0.0) | {name: weights[name]} for name in weights}
        norms = {name: norm(own, state, graphs, batch) for name, own in alone.items()}
        main = norms.pop("rank" if "rank" in norms else next(iter(norms)))
        return {f"share/{name}": float(value / main) for name, value in norms.items()}

    return shares


def make_steps(
    settings: Settings, optimizer: optax.GradientTransformationExtraArgs, shapes: Any
) -> jax.stages.Wrapped:
    """A function that takes one step for each of the first `count` stacked batches.

    Several steps share a call because each call pages in its scratch memory anew, which on a CPU can
    cost as much as a step.

    Args:
        shapes: those of the model's variables. On a mesh, the state's tables have more rows.
    """
    weighted_sum, devices = _weighted_sum(settings, shapes), settings.devices

    @jax.default_matmul_precision(settings.precision)
    def step(state: State, graphs: Graphs, batch: Batch) -> tuple[State, Values]:
        key, step_key = jax.random.split(jax.random.wrap_key_data(state.key))
        trained, weights = trainable(state.params), weights_at(settings, state.step)

        def total(trained: Any) -> Any:
            return weighted_sum(trained, weights, state, graphs, batch, step_key)

        (value, (values, others)), gradient = jax.value_and_grad(total, has_aux=True)(trained)
        updates, optimizer_state = optimizer.update(
            gradient, state.optimizer, trained, value=value, grad=gradient, value_fn=lambda p: total(p)[0]
        )
        variables = padded_like(others | optax.apply_updates(trained, updates), state.params)
        count = None if state.step is None else state.step + 1
        return devices.as_tables(State(variables, optimizer_state, jax.random.key_data(key), count)), values

    @partial(jax.jit, donate_argnums=0, compiler_options=WIDE_VECTORS)
    def steps(state: State, graphs: Graphs, batches: Batch, count: int) -> tuple[State, Values]:
        def body(index: jax.Array, carry: tuple[State, Any]) -> tuple[State, Any]:
            state, values = step(carry[0], graphs, jax.tree.map(lambda leaf: leaf[index], batches))
            return state, {name: carry[1][name].at[index].set(value) for name, value in values.items()}

        empty = dict.fromkeys(weights_at(settings, state.step), jnp.zeros(len(batches.targets)))
        state, values = jax.lax.fori_loop(0, count, body, (state, empty))
        return devices.as_tables(state), devices.whole(values)

    return steps


def _by_rows(devices: Devices, batch: Batch) -> Batch:
    """Each device takes some of the examples. Shared negatives stay whole."""
    negatives = replace(batch.negatives, excluded=devices.by_rows(batch.negatives.excluded))
    return replace(devices.by_rows(replace(batch, negatives=Negatives())), negatives=negatives)
