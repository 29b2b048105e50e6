"""Each form of the sparse product, on LightGCN's Gowalla graph.

    python benchmarks/sparse_product.py

It needs train.txt and test.txt in $HGREC_DATA/gowalla_lightgcn/.
"""

import statistics
import sys
from functools import partial
from operator import matmul
from typing import Any

import jax
import numpy as np
from jax.experimental.sparse import BCSR, CSR
from measuring import hardware, seconds

import hgrec_jax as hg
from hgrec_jax.compiling import WIDE_VECTORS
from hgrec_jax.graphs.product import to_scipy
from hgrec_jax.splits.methods import TEST

DIM, REPEATS, PRODUCTS = 64, 7, 16


def adjacency(data: Any) -> Any:
    """LightGCN's graph: users and items as one set of nodes, with all the edges of train.txt."""
    log, edges = data.log, data.parts != TEST
    users, items, nodes = log.users[edges], log.items[edges] + log.n_users, log.n_users + log.n_items
    return hg.graphs.normalize(hg.graphs.incidence(np.r_[users, items], np.r_[items, users], (nodes, nodes)))


def many(multiply: Any, matrix: Any, x: jax.Array) -> jax.Array:
    """Several products in one call, as in training. On a CPU, a call's fresh memory can cost as much."""
    return jax.lax.fori_loop(0, PRODUCTS, lambda _, x: multiply(matrix, x), x)


def main() -> None:
    graph = adjacency(hg.datasets.load("gowalla_lightgcn"))
    prepared, x = hg.graphs.prepare(graph), jax.random.normal(jax.random.key(0), (graph.shape[0], DIM))
    forms = {"BCOO @ x": (matmul, graph), "ours": (hg.graphs.propagate, prepared)}
    if jax.default_backend() == "cpu":
        forms["jaxlib's native kernel"] = matmul, BCSR.from_scipy_sparse(to_scipy(graph))
    elif jax.default_backend() == "gpu":
        csr = to_scipy(graph)
        forms["cuSPARSE"] = matmul, CSR(jax.device_put((csr.data, csr.indices, csr.indptr)), shape=csr.shape)
    compiled = jax.jit(many, static_argnums=0, compiler_options=WIDE_VECTORS)
    runs = [partial(compiled, multiply, matrix, x) for multiply, matrix in forms.values()]
    for run in runs[1:]:  # this also compiles them
        np.testing.assert_allclose(run(), runs[0](), rtol=1e-4, atol=1e-5)
    # In turns, so that a busy moment slows all.
    rounds = [[seconds(run) for run in runs] for _ in range(REPEATS)]
    print(f"gowalla_lightgcn: {graph.shape[0]:,} nodes, {graph.nse:,} entries, d = {DIM}")
    print(f"Device: {hardware()}")
    print(f"Medians of {REPEATS}; all forms give the same numbers")
    for name, times in zip(forms, zip(*rounds, strict=True), strict=True):
        print(f"  {name}: {statistics.median(times) * 1000 / PRODUCTS:.3g} ms")


if __name__ == "__main__":
    try:
        main()
    except hg.HgrecError as error:
        sys.exit(str(error))
