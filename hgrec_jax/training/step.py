"""The one jitted training step, and the measure of how much each term moves it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from hgrec_jax.batching.batches import Batch, Negatives
from hgrec_jax.compiling import WIDE_VECTORS
from hgrec_jax.devices import Devices, padded_like, unpadded
from hgrec_jax.models.contract import Graphs, Variables
from hgrec_jax.training.config import Settings
from hgrec_jax.training.loss import Evaluated, Loss, Values, Weights, trainable


class State(NamedTuple):
    params: Variables
    optimizer: optax.OptState
    key: jax.Array  # as plain numbers, which can be saved
    step: jax.Array | None  # counted only where a weight has a schedule

    @classmethod
    def first(
        cls, settings: Settings, optimizer: optax.GradientTransformation, params: Variables, key: jax.Array
    ) -> "State":
        has_schedule = any(map(callable, settings.loss_weights.values()))
        return cls(params, optimizer.init(trainable(params)), key, jnp.int32(0) if has_schedule else None)


class Step(NamedTuple):
    """`shapes` are those of the model's variables. On a mesh, the state's tables have more rows."""

    settings: Settings
    loss: Loss
    optimizer: optax.GradientTransformationExtraArgs
    shapes: Variables

    def __call__(self, state: State, graphs: Graphs, batch: Batch) -> tuple[State, Values]:
        key, step_key = jax.random.split(jax.random.wrap_key_data(state.key))
        trained = trainable(state.params)
        total = partial(self.total, self.loss.weights_at(state.step), state, graphs, batch, step_key)
        (value, found), gradient = jax.value_and_grad(total, has_aux=True)(trained)
        updates, optimizer_state = self.optimizer.update(
            gradient, state.optimizer, trained, value=value, grad=gradient, value_fn=lambda p: total(p)[0]
        )
        variables = padded_like(found.state | optax.apply_updates(trained, updates), state.params)
        count = None if state.step is None else state.step + 1
        state = State(variables, optimizer_state, jax.random.key_data(key), count)
        return self.settings.devices.as_tables(state), found.values

    def total(
        self, weights: Weights, state: State, graphs: Graphs, batch: Batch, key: jax.Array, trained: Variables
    ) -> tuple[jax.Array, Evaluated]:
        variables = unpadded(state.params | trained, self.shapes)
        return self.loss.total(variables, graphs, _by_rows(self.settings.devices, batch), key, weights)


def several_steps(step: Step) -> jax.stages.Wrapped:
    """A function that takes one step for each of the first `count` stacked batches.

    Several steps share a call because each call pages in its scratch memory anew, which on a CPU can
    cost as much as a step.
    """
    devices = step.settings.devices

    @partial(jax.jit, donate_argnums=0, compiler_options=WIDE_VECTORS)
    @jax.default_matmul_precision(step.settings.precision)
    def steps(state: State, graphs: Graphs, batches: Batch, count: int) -> tuple[State, Values]:
        def body(index: jax.Array, carry: tuple[State, Values]) -> tuple[State, Values]:
            state, values = step(carry[0], graphs, jax.tree.map(lambda leaf: leaf[index], batches))
            return state, {name: carry[1][name].at[index].set(value) for name, value in values.items()}

        empty = dict.fromkeys(step.loss.weights_at(state.step), jnp.zeros(len(batches.targets)))
        state, values = jax.lax.fori_loop(0, count, body, (state, empty))
        return devices.as_tables(state), devices.whole(values)

    return steps


def gradient_shares(step: Step) -> Callable[[State, Graphs, Batch], dict[str, float]]:
    """A function for each term's weighted gradient norm, over that of "rank" or else the first term."""

    @jax.jit
    @jax.default_matmul_precision(step.settings.precision)
    def norm(weights: Weights, state: State, graphs: Graphs, batch: Batch) -> jax.Array:
        total = partial(step.total, weights, state, graphs, batch, jax.random.wrap_key_data(state.key))
        gradient, _ = jax.grad(total, has_aux=True)(trainable(state.params))
        return step.settings.devices.whole(optax.tree.norm(gradient))

    def shares(state: State, graphs: Graphs, batch: Batch) -> dict[str, float]:
        weights = {name: float(weight) for name, weight in step.loss.weights_at(state.step).items()}
        alone = {name: dict.fromkeys(weights, 0.0) | {name: weights[name]} for name in weights}
        norms = {name: norm(own, state, graphs, batch) for name, own in alone.items()}
        main = norms.pop("rank" if "rank" in norms else next(iter(norms)))
        return {f"share/{name}": float(value / main) for name, value in norms.items()}

    return shares


def _by_rows(devices: Devices, batch: Batch) -> Batch:
    """Each device takes some of the examples. Shared negatives stay whole."""
    negatives = replace(batch.negatives, excluded=devices.by_rows(batch.negatives.excluded))
    return replace(devices.by_rows(replace(batch, negatives=Negatives())), negatives=negatives)
