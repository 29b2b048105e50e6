"""The least time that a training step could take: its operations and bytes, at the machine's peak rates."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr
from measuring import seconds

from hgrec_jax.graphs.product import Prepared


def work(gradient: Any, params: Any, graphs: Any, optimizer: Any) -> dict[str, int]:
    """What no way of running `gradient(params, graphs)` and the update could leave out.

    The operations are the multiplications and additions of its products. The bytes are each sparse product's
    matrix, input and output, and one read and one write of the parameters and the optimizer's state.
    """
    program = dce_jaxpr(jax.make_jaxpr(gradient)(params, graphs).jaxpr, True)[0]
    state = jax.tree.leaves((params, jax.eval_shape(optimizer.init, params)))
    # Padding is no work that must be done, so each matrix's true size is looked up by its shapes.
    entries_of = {
        (side.values.shape, side.n_rows): int(jnp.count_nonzero(side.values))
        for matrix in jax.tree.leaves(graphs, is_leaf=lambda part: isinstance(part, Prepared))
        if isinstance(matrix, Prepared)
        for side in (matrix.forward, matrix.backward)
    }
    products = list(_products(program, entries_of))
    return {
        "operations": sum(operations for operations, _ in products),
        "bytes": sum(moved for _, moved in products) + 2 * sum(x.size * x.dtype.itemsize for x in state),
    }


def _products(program: Any, entries_of: dict[Any, int]) -> Iterator[tuple[int, int]]:
    """The operations and bytes of each. One in a branch may not run, so it does not count."""
    for equation in program.eqns:
        inputs, outputs = ([value.aval for value in side] for side in (equation.invars, equation.outvars))
        if equation.primitive.name == "dot_general":
            (summed, _), _ = equation.params["dimension_numbers"]
            yield 2 * outputs[0].size * math.prod(inputs[0].shape[axis] for axis in summed), 0
        elif equation.params.get("name") == "_block_product":
            entries, x = entries_of[inputs[0].shape, outputs[0].shape[0]], inputs[-1]
            yield 2 * entries * x.shape[1], 4 * (2 * entries + x.size + outputs[0].size)
        elif equation.primitive.name != "cond":
            for inner in jaxprs_in_params(equation.params):
                yield from list(_products(inner, entries_of)) * equation.params.get("length", 1)


def peak_rates() -> dict[str, float]:
    """The best that this device does in a second, on float32 matrix products and on a pass over an array."""
    multiply = jax.jit(partial(jnp.matmul, precision="float32"))
    add_in_place = jax.jit(lambda x: x + 1, donate_argnums=0)

    def operations(size: int) -> float:
        square = jnp.ones((size, size))
        return 2 * size**3 / min(seconds(partial(multiply, square, square)) for _ in range(6))

    def moved(size: int) -> float:
        arrays = [jnp.ones(size)]

        def run() -> jax.Array:
            arrays.append(add_in_place(arrays.pop()))
            return arrays[0]

        return 2 * 4 * size / min(seconds(run) for _ in range(6))

    # A CPU is fastest in its cache. An accelerator needs enough work to hide the cost of a call.
    on_cpu = jax.default_backend() == "cpu"
    sides = (1024, 2048) if on_cpu else (8192,)
    powers = (20, 22, 24, 26) if on_cpu else (28,)
    return {
        "operations": max(map(operations, sides)),
        "bytes": max(moved(2**power) for power in powers),
    }
