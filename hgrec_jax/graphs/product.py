"""The one sparse product, and the only file that knows how a sparse matrix is laid out."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from flax import struct
from jax.experimental.sparse import BCOO
from jax.sharding import Mesh, PartitionSpec

from hgrec_jax.data.item_sets import spans
from hgrec_jax.errors import HgrecError

ROWS = "rows"  # the one axis of a mesh
# Adding a chunk's sum to its row costs about as much as this many entries. Each entry of a chunk is compiled.
_CHUNK_COST, _LONGEST_CHUNK = 3, 16
_CHUNKS_AT_ONCE = 2**14  # while they are laid out
_MOST_SUMS_AT_ONCE, _SUMS_A_TILE, _CACHE_LINE = 2**23, 2**18, 16  # in numbers


class _Chunks(struct.PyTreeNode):
    """Each row's entries, cut into chunks of one length. On a `mesh`, the devices' blocks lie end to end.

    Attributes:
        values, columns: `[chunks, length]`. Padding has the value 0, and repeats a column of its row.
        rows: `[chunks, 1]`, sorted. Spare chunks lie past the last row.
    """

    values: jax.Array
    rows: jax.Array
    columns: jax.Array
    n_rows: int = struct.field(pytree_node=False)
    mesh: Mesh | None = struct.field(pytree_node=False, default=None)


class Prepared(struct.PyTreeNode):
    """A matrix and its transpose, both in chunks, so that the gradient is as fast as the product."""

    forward: _Chunks
    backward: _Chunks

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
    _check_is_on_host("prepare", matrix)
    csr = to_scipy(matrix)
    if not csr.has_canonical_format:  # a saved matrix comes back sorted, and must add up in the same order
        csr = csr.copy()
        csr.sum_duplicates()
    return jax.device_put(Prepared(_in_chunks(csr), _in_chunks(csr.T.tocsr())))


def in_row_blocks(matrix: Prepared, mesh: Mesh) -> Prepared:
    """The same matrix on the host, cut into a block of rows for each device. Spare chunks even them out."""

    def cut(chunks: _Chunks) -> _Chunks:
        values, rows, columns = map(np.asarray, jax.tree.leaves(chunks))
        size = -(-chunks.n_rows // mesh.size)
        starts = np.searchsorted(rows[:, 0], np.minimum(size * np.arange(mesh.size + 1), chunks.n_rows))
        taken = starts[:-1, None] + np.arange(np.diff(starts).max())
        real, taken = (taken < starts[1:, None]).reshape(-1, 1), np.minimum(taken, len(rows) - 1).ravel()
        rows = np.where(real, rows[taken], size * mesh.size).astype(np.int32)
        return chunks.replace(values=values[taken] * real, rows=rows, columns=columns[taken], mesh=mesh)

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
        product = jax.ops.segment_sum(
            values[:, None] * flat.at[columns].get(mode="fill", fill_value=0), rows, matrix.shape[0]
        )
    return product.reshape(matrix.shape[0], *x.shape[1:])


def scratch_rows(arrays: Any) -> int:
    """The most rows that a product with any prepared matrix among `arrays` holds: its chunks' and its own."""
    parts = jax.tree.leaves(arrays, is_leaf=lambda part: isinstance(part, _Chunks))
    return max((len(part.values) + part.n_rows for part in parts if isinstance(part, _Chunks)), default=0)


def edges(matrix: Matrix) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The stored entries as values, rows and columns, which broadcast together. Some may be padding."""
    if isinstance(matrix, Prepared):
        return matrix.forward.values, matrix.forward.rows, matrix.forward.columns
    if not isinstance(matrix, BCOO) or matrix.n_sparse != 2 or matrix.ndim != 2:
        raise HgrecError(
            f"a graph is a two-dimensional BCOO or what prepare returns, not {type(matrix).__name__}"
        )
    return matrix.data, matrix.indices[:, 0], matrix.indices[:, 1]


def from_edges(values: jax.Array, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> BCOO:
    return BCOO((values, jnp.asarray(np.column_stack([rows, columns]), jnp.int32)), shape=shape)


def row_sums(matrix: Matrix) -> jax.Array:
    if isinstance(matrix, Prepared):
        return _prepared_row_sums(matrix)
    values, rows, _ = edges(matrix)
    return jax.ops.segment_sum(values * 1.0, rows, matrix.shape[0])


def reweight(matrix: Matrix, new_values: Callable[[jax.Array, jax.Array, jax.Array], jax.Array]) -> Matrix:
    """The same edges with the weights `new_values(values, rows, columns)`.

    It must work edge by edge, and keep a 0 at 0.
    """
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
        values, rows, columns = np.broadcast_arrays(*map(np.asarray, edges(matrix)))
        real = (rows < matrix.shape[0]) & (columns < matrix.shape[1])  # the others are padding
        values = values.astype(np.result_type(values.dtype, np.float32))  # before duplicates are summed
        matrix = scipy.sparse.coo_array((values[real], (rows[real], columns[real])), shape=matrix.shape)
    return scipy.sparse.csr_array(matrix, dtype=np.result_type(matrix.dtype, np.float32))


def to_bcoo(matrix: Any) -> BCOO:
    """A prepared or SciPy matrix as a plain one. It runs on the host."""
    if isinstance(matrix, BCOO):
        return matrix
    _check_is_on_host("to_bcoo", matrix)
    return BCOO.from_scipy_sparse(to_scipy(matrix))


def _check_is_on_host(name: str, matrix: Any) -> None:
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(matrix)):
        raise HgrecError(
            f"{name} runs on the host; call it outside jit, grad and vmap, and pass its result in"
        )


def _in_chunks(csr: scipy.sparse.csr_array) -> _Chunks:
    """Matrices of one shape and one number of entries get arrays of one shape, so they can be stacked."""
    n_rows, mean = csr.shape[0], csr.nnz / max(1, csr.shape[0])
    length = max(1, min(round((_CHUNK_COST * mean) ** 0.5), math.ceil(mean), _LONGEST_CHUNK))
    room = min(csr.nnz, (csr.nnz + (length - 1) * n_rows) // length)
    counts = -(-np.diff(csr.indptr) // length)
    rows, places = spans(np.zeros_like(counts), counts)
    values: Any = np.zeros((room, length), csr.dtype)
    columns: Any = np.zeros((room, length), np.int32)
    for start in range(0, len(rows), _CHUNKS_AT_ONCE):
        some = slice(start, min(start + _CHUNKS_AT_ONCE, len(rows)))
        stops = csr.indptr[rows[some] + 1, None]
        entries = (csr.indptr[rows[some]] + length * places[some])[:, None] + np.arange(length)
        real, entries = entries < stops, np.minimum(entries, stops - 1)
        values[some] = np.where(real, csr.data[entries], 0)
        columns[some] = csr.indices[entries]
    padded: Any = np.pad(rows.astype(np.int32), (0, room - len(rows)), constant_values=n_rows)
    return _Chunks(values=values, rows=padded[:, None], columns=columns, n_rows=n_rows)


def _chunked_product(chunks: _Chunks, x: jax.Array) -> jax.Array:
    if len(chunks.values) == 0:
        return jnp.zeros((chunks.n_rows, x.shape[1]), x.dtype)
    if chunks.mesh is None:
        return _block_product(chunks, x)
    size = -(-chunks.n_rows // chunks.mesh.size)

    def own_block(block: _Chunks, x: jax.Array) -> jax.Array:
        return _block_product(
            block.replace(rows=block.rows - size * jax.lax.axis_index(ROWS), n_rows=size), x
        )

    # Each device is handed its rows and all of x.
    rows, whole = PartitionSpec(ROWS), PartitionSpec()
    product = jax.shard_map(
        own_block, mesh=chunks.mesh, in_specs=(rows, whole), out_specs=rows, check_vma=False
    )
    return product(chunks, x)[: chunks.n_rows]


@jax.jit  # so that a model with many layers traces it once
def _block_product(chunks: _Chunks, x: jax.Array) -> jax.Array:
    if len(chunks.values) * x.shape[1] <= _MOST_SUMS_AT_ONCE:
        return _at_once(chunks, x)
    return jax.lax.platform_dependent(chunks, x, cpu=_in_tiles, default=_at_once)


def _at_once(chunks: _Chunks, x: jax.Array) -> jax.Array:
    return _added(jnp.zeros((chunks.n_rows, x.shape[1]), x.dtype), chunks, x)


def _added(product: jax.Array, chunks: _Chunks, x: jax.Array) -> jax.Array:
    """Sum each chunk, and then each row's chunks, which scatters far fewer updates than there are entries."""

    def message(place: int) -> jax.Array:
        sources = x.at[chunks.columns[:, place]].get(mode="promise_in_bounds", wrap_negative_indices=False)
        return chunks.values[:, place, None] * sources

    # Written out, the gathers and their sum become one kernel.
    sums = reduce(jnp.add, map(message, range(chunks.values.shape[1])))
    rows = product.at[chunks.rows[:, 0]]
    return rows.add(sums, indices_are_sorted=True, mode="drop", wrap_negative_indices=False)


def _in_tiles(chunks: _Chunks, x: jax.Array) -> jax.Array:
    """Some chunks at a time, so that their sums stay in the cache. The rows of `x` fill whole cache lines."""
    width = x.shape[1]
    if width > 4 * _CACHE_LINE:
        x = jnp.pad(x, ((0, 0), (0, -width % _CACHE_LINE)))
    size = min(max(1, _SUMS_A_TILE // x.shape[1]), len(chunks.values))

    def add_tile(product: jax.Array, start: jax.Array) -> tuple[jax.Array, None]:
        # The last tile ends with the chunks, so it must pass over some that are done.
        first = jnp.minimum(start, len(chunks.values) - size)
        tile = jax.tree.map(lambda leaf: jax.lax.dynamic_slice_in_dim(leaf, first, size), chunks)
        is_new = first + jnp.arange(size)[:, None] >= start
        return _added(product, tile.replace(rows=jnp.where(is_new, tile.rows, -1)), x), None

    zeros = jnp.zeros((chunks.n_rows, x.shape[1]), x.dtype)
    return jax.lax.scan(add_tile, zeros, size * jnp.arange(-(-len(chunks.values) // size)))[0][:, :width]


@jax.custom_vjp
def _prepared_product(matrix: Prepared, x: jax.Array) -> jax.Array:
    return _chunked_product(matrix.forward, x)


def _product_and_inputs(matrix: Prepared, x: jax.Array) -> tuple[jax.Array, tuple[Prepared, jax.Array]]:
    return _prepared_product(matrix, x), (matrix, x)


def _product_gradient(inputs: tuple[Prepared, jax.Array], gradient: jax.Array) -> tuple[Prepared, jax.Array]:
    matrix, x = inputs
    gradient = jnp.copy(gradient)  # under vmap, JAX cannot pass a NumPy cotangent on to a custom rule
    return _weight_gradient(matrix, gradient, x), _prepared_product(matrix.T, gradient)


_prepared_product.defvjp(_product_and_inputs, _product_gradient)


@jax.custom_vjp
def _prepared_row_sums(matrix: Prepared) -> jax.Array:
    chunks = matrix.forward
    return jax.ops.segment_sum(chunks.values.sum(axis=1), chunks.rows[:, 0], chunks.n_rows)


def _row_sums_and_input(matrix: Prepared) -> tuple[jax.Array, Prepared]:
    return _prepared_row_sums(matrix), matrix


def _row_sums_gradient(matrix: Prepared, gradient: jax.Array) -> tuple[Prepared]:
    ones = jnp.ones((matrix.shape[1], 1), gradient.dtype)
    return (_weight_gradient(matrix, gradient[:, None], ones),)


_prepared_row_sums.defvjp(_row_sums_and_input, _row_sums_gradient)


def _weight_gradient(matrix: Prepared, by_row: jax.Array, by_column: jax.Array) -> Prepared:
    """`by_row[r] · by_column[c]` for each edge. The compiler removes it unless a caller learns the weights.

    A weight is stored twice. Each copy gets half, so that a step keeps the transpose equal to the matrix.
    """
    nothing = jax.tree.map(lambda _: None, matrix)
    return Prepared(
        nothing.forward.replace(values=_half_gradient(matrix.forward, by_row, by_column)),
        nothing.backward.replace(values=_half_gradient(matrix.backward, by_column, by_row)),
    )


@jax.jit  # so that a model with many layers traces it once
def _half_gradient(chunks: _Chunks, by_row: jax.Array, by_column: jax.Array) -> jax.Array:
    repeats_a_column = jnp.diff(chunks.columns, axis=1, prepend=-1) == 0
    is_padding = repeats_a_column | (chunks.rows >= chunks.n_rows)
    whole = (by_row[chunks.rows] * by_column[chunks.columns]).sum(axis=-1)
    return jnp.where(is_padding, 0, whole / 2)
