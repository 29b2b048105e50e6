"""Where arrays live, on one device or spread over a mesh, and every size that depends on the platform."""

import logging
import os
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from hgrec_jax.errors import HgrecError
from hgrec_jax.graphs.product import ROWS, Prepared, in_row_blocks

# A smaller matrix is cheaper to copy to every device than to gather for each use.
_LEAST_TABLE_ROWS = 256
_SLOW_ON_A_GPU = ("0.10.2", "0.11.0")  # jax-ml/jax#38806


class Sizes(NamedTuple):
    """The most that one device is given in one compiled call."""

    queries: int
    scores: int
    scratch: int  # numbers that a scorer holds for those queries, the scores among them
    attention: int  # pairs of positions, over all the queries' histories
    steps: int
    batch_bytes: int  # over all those steps


def sizes() -> Sizes:
    """A CPU wants blocks that stay in its cache. An accelerator wants few and large calls."""
    if (memory := accelerator_bytes()) is None:
        return Sizes(queries=512, scores=2**21, scratch=2**26, attention=2**17, steps=8, batch_bytes=2**30)
    # Ranking holds a few copies of the scores at 4 bytes each, for two blocks at a time.
    return Sizes(
        queries=8192,
        scores=memory // 64,
        scratch=memory // 64,
        attention=memory // 512,
        steps=32,
        batch_bytes=memory // 64,
    )


def accelerator_bytes() -> int | None:
    """The memory that JAX may use on one GPU or TPU, and None on a CPU."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")


def cores() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def is_accelerator() -> bool:
    return accelerator_bytes() is not None


def warn_about_a_slow_jax() -> None:
    if jax.default_backend() == "gpu" and jax.__version__ in _SLOW_ON_A_GPU:
        logging.getLogger("hgrec_jax").warning(
            "JAX %s can be hundreds of times slower on a GPU; install the cuda or cuda12 extra",
            jax.__version__,
        )


@dataclass(frozen=True)
class Devices:
    """With no mesh, every method leaves its arrays as they are, on JAX's default device."""

    mesh: Mesh | None = None

    @classmethod
    def of(cls, setting: Any) -> "Devices":
        """From the `mesh` config value."""
        if setting is None:
            return cls()
        if isinstance(setting, Mesh):
            devices = list(setting.devices.flat)
        elif isinstance(setting, str) and setting == "all":
            devices = jax.devices()
        elif isinstance(setting, Integral) and not isinstance(setting, bool) and int(setting) >= 1:
            if len(devices := jax.devices()[: int(setting)]) < int(setting):
                raise HgrecError(
                    f"mesh asks for {setting} devices and JAX sees {len(devices)}; use mesh='all'"
                )
        else:
            raise HgrecError(
                f"mesh must be a number of devices, 'all' or a jax.sharding.Mesh, not {setting!r}"
            )
        if len({device.process_index for device in devices}) < jax.process_count():
            raise HgrecError("mesh must have devices of every process that has joined; use mesh='all'")
        return cls(Mesh(np.array(devices), (ROWS,), axis_types=(AxisType.Auto,)))

    @property
    def count(self) -> int:
        return 1 if self.mesh is None else self.mesh.size

    @property
    def writes_files(self) -> bool:
        """Every process of a mesh has the same results, so only the first keeps them."""
        return self.mesh is None or jax.process_index() == 0

    # Outside jit.

    def on_host(self) -> AbstractContextManager[Any]:
        """For making what is spread later, which may be too large for any one device."""
        return nullcontext() if self.mesh is None else jax.default_device(jax.local_devices(backend="cpu")[0])

    def spread_graphs(self, graphs: Any) -> Any:
        """Each device gets a block of each sparse matrix's rows, and all of any other array."""
        if (mesh := self.mesh) is None:
            return jax.device_put(graphs)

        def spread(part: Any) -> Any:
            if isinstance(part, Prepared):
                return jax.tree.map(lambda leaf: self._put(leaf, True), in_row_blocks(part, mesh))
            return self.copy_to_all(part)

        return jax.tree.map(spread, graphs, is_leaf=lambda part: isinstance(part, Prepared))

    def spread_tables(self, tree: Any) -> Any:
        """Each device gets an equal block of each table's rows, for which zero rows are added."""

        def spread(leaf: Any) -> jax.Array:
            if not _is_table(leaf):
                return self._put(leaf, False)
            return self._put(np.pad(leaf, [(0, -len(leaf) % self.count)] + [(0, 0)] * (leaf.ndim - 1)), True)

        return tree if self.mesh is None else jax.tree.map(spread, tree)

    def copy_to_all(self, tree: Any) -> Any:
        return tree if self.mesh is None else jax.tree.map(lambda leaf: self._put(leaf, False), tree)

    def copied(self, tree: Any) -> Any:
        """What `to_host` gave, in memory of its own. On a mesh it already is."""
        return jax.device_put(tree, may_alias=False) if self.mesh is None else tree

    def to_host(self, tree: Any) -> Any:
        """Whole NumPy arrays. Every process must call it."""

        def fetch(leaf: jax.Array) -> np.ndarray:
            if not leaf.is_fully_addressable:
                leaf = jax.jit(_same, out_shardings=self._sharding(False))(leaf)
            return np.array(leaf)

        return tree if self.mesh is None else jax.tree.map(fetch, tree)

    # Inside jit.

    def as_tables(self, tree: Any) -> Any:
        """Keep the layout of `spread_tables`."""
        return jax.tree.map(lambda leaf: self._keep(leaf, _is_table(leaf)), tree)

    def by_rows(self, tree: Any) -> Any:
        return jax.tree.map(lambda leaf: self._keep(leaf, np.ndim(leaf) > 0), tree)

    def whole(self, tree: Any) -> Any:
        return jax.tree.map(lambda leaf: self._keep(leaf, False), tree)

    def _sharding(self, by_rows: bool) -> NamedSharding:
        assert self.mesh is not None
        return NamedSharding(self.mesh, PartitionSpec(ROWS) if by_rows else PartitionSpec())

    def _put(self, leaf: Any, by_rows: bool) -> jax.Array:
        # Every process holds the whole array and takes its own devices' parts, so nothing is sent.
        whole = np.asarray(leaf)
        return jax.make_array_from_callback(whole.shape, self._sharding(by_rows), lambda at: whole[at].copy())

    def _keep(self, leaf: Any, by_rows: bool) -> jax.Array:
        return leaf if self.mesh is None else jax.lax.with_sharding_constraint(leaf, self._sharding(by_rows))


def unpadded(params: Any, shapes: Any) -> Any:
    """Without the rows that `spread_tables` added."""
    return jax.tree.map(lambda x, like: x if x.shape == like.shape else x[: like.shape[0]], params, shapes)


def padded_like(params: Any, padded: Any) -> Any:
    """The reverse of `unpadded`."""
    return jax.tree.map(
        lambda x, like: x if x.shape == like.shape else jax.numpy.zeros_like(like).at[: len(x)].set(x),
        params,
        padded,
    )


def _is_table(leaf: Any) -> bool:
    return np.ndim(leaf) >= 2 and len(leaf) >= _LEAST_TABLE_ROWS


def _same(array: jax.Array) -> jax.Array:
    return array
