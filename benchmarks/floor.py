"""What a training step would cost if it did only its sparse products, matrix products and update."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.extend.core import jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr
from measuring import median_seconds

from hgrec_jax.graphs.product import Prepared, propagate


def operations(jaxpr: Any) -> Iterator[Any]:
    """The products in a program. One in a loop or a branch counts once, so the floor errs low."""
    for equation in jaxpr.eqns:
        if equation.primitive.name in ("dot_general", "bcsr_dot_general"):
            yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from operations(inner)


def floor(gradient: Any, params: Any, graphs: Any, optimizer: Any) -> dict[str, float]:
    """Seconds for each kind of work, with each operation of `gradient(params, graphs)` timed alone."""
    program = jax.make_jaxpr(gradient)(params, graphs).jaxpr
    parts = jax.tree.leaves(graphs, is_leaf=lambda part: isinstance(part, Prepared))
    matrices = {
        (side.shape, len(side.forward.values)): side
        for part in parts
        if isinstance(part, Prepared)
        for side in (part, part.T)
    }
    sparse, dense = Counter(), Counter()
    for equation in operations(dce_jaxpr(program, True)[0]):
        shapes = tuple(value.aval.shape for value in equation.invars)
        if equation.primitive.name == "dot_general":
            dense[shapes, equation.params["dimension_numbers"]] += 1
        else:
            sparse[(equation.params["lhs_spinfo"].shape, shapes[0][0]), shapes[-1]] += 1

    def alone(function: Any, *arguments: Any) -> float:
        return median_seconds(partial(jax.jit(function), *arguments))

    return {
        "sparse": sum(n * alone(propagate, matrices[key], jnp.ones(x)) for (key, x), n in sparse.items()),
        "dense": sum(
            n * alone(partial(jax.lax.dot_general, dimension_numbers=axes), *map(jnp.ones, shapes))
            for (shapes, axes), n in dense.items()
        ),
        "update": _update_seconds(params, optimizer),
    }


def _update_seconds(params: Any, optimizer: Any) -> float:
    @partial(jax.jit, donate_argnums=0)
    def update(state: Any, gradient: Any) -> Any:
        updates, optimizer_state = optimizer.update(gradient, state[1], state[0])
        return optax.apply_updates(state[0], updates), optimizer_state

    states = [(jax.tree.map(jnp.copy, params), optimizer.init(params))]

    def run() -> Any:
        states.append(update(states.pop(), params))
        return states[0]

    return median_seconds(run)
