"""The one sparse product, and the only file that knows how a sparse matrix is laid out."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from flax import struct
from jax.experimental.sparse import BCOO, BCSR

from hgrec_jax.errors import HgrecError


class _Csr(struct.PyTreeNode):
    values: jax.Array
    rows: jax.Array
    columns: jax.Array
    row_starts: jax.Array


class Prepared(struct.PyTreeNode):
    """A matrix and its transpose, both in CSR, so that the gradient is as fast as the product."""

    forward: _Csr
    backward: _Csr

    @property
    def shape(self) -> tuple[int, int]:
        return self.forward.row_starts.shape[-1] - 1, self.backward.row_starts.shape[-1] - 1

    @property
    def T(self) -> "Prepared":
        return Prepared(self.backward, self.forward)


Matrix = BCOO | Prepared


def prepare(matrix: Any) -> Prepared:
    """Turn a BCOO or SciPy matrix into the fast form. It runs on the host: call it once, outside `jit`."""
    if isinstance(matrix, Prepared):
        return matrix
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(matrix)):
        raise HgrecError(
            "prepare runs on the host; call it outside jit, grad and vmap, and pass its result in"
        )
    csr = to_scipy(matrix)
    return Prepared(_device_csr(csr), _device_csr(csr.T.tocsr()))


def propagate(matrix: Matrix, x: jax.Array) -> jax.Array:
    """`matrix @ x` for `x` of shape `[columns, ...]`. Works under `jit`, `grad` and `vmap`."""
    values, rows, columns = edges(matrix)
    if x.shape[:1] != matrix.shape[1:]:
        raise HgrecError(f"cannot multiply a matrix of shape {matrix.shape} by an array of shape {x.shape}")
    dtype = jnp.result_type(values, x)
    flat = jnp.asarray(x, dtype).reshape(x.shape[0], math.prod(x.shape[1:]))
    if isinstance(matrix, Prepared):
        product = _prepared_product(reweight(matrix, lambda values, *_: values.astype(dtype)), flat)
    else:
        product = _gather_and_add(values, rows, columns, flat, matrix.shape[0])
    return product.reshape(matrix.shape[0], *x.shape[1:])


def edges(matrix: Matrix) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The stored entries as values, rows and columns."""
    if isinstance(matrix, Prepared):
        return matrix.forward.values, matrix.forward.rows, matrix.forward.columns
    if not isinstance(matrix, BCOO) or matrix.n_sparse != 2 or matrix.ndim != 2:
        raise HgrecError(
            f"a graph is a two-dimensional BCOO or what prepare returns, not {type(matrix).__name__}"
        )
    return matrix.data, matrix.indices[:, 0], matrix.indices[:, 1]


def reweight(matrix: Matrix, new_values: Callable[[jax.Array, jax.Array, jax.Array], jax.Array]) -> Matrix:
    """The same edges with the weights `new_values(values, rows, columns)`, which must work edge by edge."""
    values = new_values(*edges(matrix))
    if isinstance(matrix, BCOO):
        return BCOO((values, matrix.indices), shape=matrix.shape)
    back = matrix.backward
    return Prepared(
        matrix.forward.replace(values=values),
        back.replace(values=new_values(back.values, back.columns, back.rows)),
    )


def to_scipy(matrix: Any) -> scipy.sparse.csr_array:
    if not scipy.sparse.issparse(matrix):
        values, rows, columns = map(np.asarray, edges(matrix))
        real = (rows < matrix.shape[0]) & (columns < matrix.shape[1])  # a BCOO pads with indices past its end
        values = values.astype(np.result_type(values.dtype, np.float32))  # before duplicates are summed
        matrix = scipy.sparse.coo_array((values[real], (rows[real], columns[real])), shape=matrix.shape)
    return scipy.sparse.csr_array(matrix, dtype=np.result_type(matrix.dtype, np.float32))


def to_bcoo(matrix: scipy.sparse.sparray) -> BCOO:
    return BCOO.from_scipy_sparse(matrix)


def _device_csr(csr: scipy.sparse.csr_array) -> _Csr:
    rows = np.repeat(np.arange(csr.shape[0]), np.diff(csr.indptr))
    indices = (jax.device_put(part.astype(np.int32)) for part in (rows, csr.indices, csr.indptr))
    # A copy, because on a CPU the device would share the caller's memory.
    return _Csr(jax.device_put(csr.data.copy()), *indices)


def _gather_and_add(
    values: jax.Array, rows: jax.Array, columns: jax.Array, x: jax.Array, n_rows: int, in_order: bool = False
) -> jax.Array:
    messages = values[:, None] * x.at[columns].get(mode="fill", fill_value=0)
    return jax.ops.segment_sum(messages, rows, n_rows, indices_are_sorted=in_order)


@jax.custom_batching.custom_vmap
def _csr_product(csr: _Csr, x: jax.Array) -> jax.Array:
    shape = (len(csr.row_starts) - 1, len(x))
    if len(csr.values) == 0:
        return jnp.zeros((shape[0], x.shape[1]), x.dtype)
    return jax.lax.platform_dependent(
        cpu=lambda: BCSR((csr.values, csr.columns, csr.row_starts), shape=shape) @ x,
        default=lambda: _gather_and_add(csr.values, csr.rows, csr.columns, x, shape[0], in_order=True),
    )


@_csr_product.def_vmap
def _batched_csr_product(size: int, batched: list[Any], csr: _Csr, x: jax.Array) -> tuple[jax.Array, bool]:
    if not any(jax.tree.leaves(batched[0])):
        # One matrix for the whole batch: the batch becomes more columns of one product.
        wide = _csr_product(csr, jnp.moveaxis(x, 0, 1).reshape(x.shape[1], size * x.shape[2]))
        return jnp.moveaxis(wide.reshape(len(wide), size, x.shape[2]), 1, 0), True

    def one(index: jax.Array) -> jax.Array:
        return _csr_product(
            *jax.tree.map(lambda leaf, has: leaf[index] if has else leaf, [csr, x], list(batched))
        )

    return jax.lax.map(one, jnp.arange(size)), True


@jax.custom_vjp
def _prepared_product(matrix: Prepared, x: jax.Array) -> jax.Array:
    return _csr_product(matrix.forward, x)


def _product_and_inputs(matrix: Prepared, x: jax.Array) -> tuple[jax.Array, tuple[Prepared, jax.Array]]:
    return _prepared_product(matrix, x), (matrix, x)


def _product_gradient(inputs: tuple[Prepared, jax.Array], gradient: jax.Array) -> tuple[Prepared, jax.Array]:
    matrix, x = inputs
    gradient = jnp.copy(gradient)  # under vmap, JAX cannot pass a NumPy cotangent on to a custom rule
    # The compiler removes this unless a caller differentiates the edge weights.
    by_edge = (gradient[matrix.forward.rows] * x[matrix.forward.columns]).sum(axis=1)
    nothing = jax.tree.map(lambda _: None, matrix)
    by_matrix = nothing.replace(forward=nothing.forward.replace(values=by_edge))
    return by_matrix, _prepared_product(matrix.T, gradient)


_prepared_product.defvjp(_product_and_inputs, _product_gradient)
