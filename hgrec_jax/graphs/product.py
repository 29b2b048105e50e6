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
from jax.sharding import Mesh, PartitionSpec

from hgrec_jax.errors import HgrecError

ROWS = "rows"  # the one axis of a mesh


class _Csr(struct.PyTreeNode):
    """On a `mesh`, each array is the devices' blocks end to end, and `row_starts` counts within a block."""

    values: jax.Array
    rows: jax.Array
    columns: jax.Array
    row_starts: jax.Array
    n_rows: int = struct.field(pytree_node=False)
    mesh: Mesh | None = struct.field(pytree_node=False, default=None)


class Prepared(struct.PyTreeNode):
    """A matrix and its transpose, both in CSR, so that the gradient is as fast as the product."""

    forward: _Csr
    backward: _Csr

    @property
    def shape(self) -> tuple[int, int]:
        return self.forward.n_rows, self.backward.n_rows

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


def in_row_blocks(matrix: Prepared, mesh: Mesh) -> Prepared:
    """The same matrix on the host, cut into a block of rows for each device. Zeros pad them to one size."""

    def cut(csr: _Csr) -> _Csr:
        values, rows, columns, starts = map(np.asarray, jax.tree.leaves(csr))
        size = -(-csr.n_rows // mesh.size)
        firsts = size * np.arange(mesh.size)[:, None]
        starts = starts[np.minimum(firsts + np.arange(size + 1), csr.n_rows)]
        entries = starts[:, :1] + np.arange((starts[:, -1] - starts[:, 0]).max())
        real, entries = entries < starts[:, -1:], np.minimum(entries, len(values) - 1)
        blocks = (
            np.where(real, values[entries], 0),
            np.where(real, rows[entries], firsts + size - 1).astype(np.int32),
            columns[entries],
            starts - starts[:, :1],
        )
        values, rows, columns, starts = (part.ravel() for part in blocks)
        return csr.replace(values=values, rows=rows, columns=columns, row_starts=starts, mesh=mesh)

    return Prepared(cut(matrix.forward), cut(matrix.backward))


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
    rows, columns, starts = (jax.device_put(x.astype(np.int32)) for x in (rows, csr.indices, csr.indptr))
    # A copy, because on a CPU the device would share the caller's memory.
    return _Csr(jax.device_put(csr.data.copy()), rows, columns, starts, csr.shape[0])


def _gather_and_add(
    values: jax.Array, rows: jax.Array, columns: jax.Array, x: jax.Array, n_rows: int, in_order: bool = False
) -> jax.Array:
    messages = values[:, None] * x.at[columns].get(mode="fill", fill_value=0)
    return jax.ops.segment_sum(messages, rows, n_rows, indices_are_sorted=in_order)


@jax.custom_batching.custom_vmap
def _csr_product(csr: _Csr, x: jax.Array) -> jax.Array:
    if len(csr.values) == 0:
        return jnp.zeros((csr.n_rows, x.shape[1]), x.dtype)
    if csr.mesh is None:
        return _block_product(csr, x)

    def own_block(block: _Csr, x: jax.Array) -> jax.Array:
        first_row = jax.lax.axis_index(ROWS) * (len(block.row_starts) - 1)
        return _block_product(block.replace(rows=block.rows - first_row), x)

    # JAX cannot partition the native call, so each device is handed its rows and all of x.
    rows, whole = PartitionSpec(ROWS), PartitionSpec()
    product = jax.shard_map(own_block, mesh=csr.mesh, in_specs=(rows, whole), out_specs=rows, check_vma=False)
    return product(csr, x)[: csr.n_rows]


def _block_product(csr: _Csr, x: jax.Array) -> jax.Array:
    shape = (len(csr.row_starts) - 1, len(x))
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
