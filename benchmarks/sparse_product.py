"""The prepared product against `BCOO @ x`, each with its gradient, on LightGCN's Gowalla graph.

    python benchmarks/sparse_product.py

It needs train.txt and test.txt in $HGREC_DATA/gowalla_lightgcn/.
"""

import statistics
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from measuring import hardware, seconds

import hgrec_jax as hg
from hgrec_jax.protocols.splits import TEST

DIM, REPEATS = 64, 15


def adjacency(data: Any) -> Any:
    """LightGCN's graph: users and items as one set of nodes, with all the edges of train.txt."""
    log, edges = data.log, data.parts != TEST
    users, items, nodes = log.users[edges], log.items[edges] + log.n_users, log.n_users + log.n_items
    return hg.graphs.normalize(hg.graphs.incidence(np.r_[users, items], np.r_[items, users], (nodes, nodes)))


@partial(jax.jit, static_argnums=0)
def with_gradient(multiply: Callable[..., jax.Array], matrix: Any, x: jax.Array, upstream: Any) -> Any:
    """The product and its gradient for `upstream`, or else for the product itself, which must come first."""
    product, back = jax.vjp(partial(multiply, matrix), x)
    return product, back(product if upstream is None else upstream)[0]


def compare(graph: Any, x: jax.Array, upstream: Any) -> str:
    runs = [
        partial(with_gradient, type(graph).__matmul__, graph, x, upstream),
        partial(with_gradient, hg.graphs.propagate, hg.graphs.prepare(graph), x, upstream),
    ]
    # This also compiles both.
    for expected, found in zip(*(run() for run in runs), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
    # In turns, so that a busy moment slows both.
    rounds = [[seconds(run) for run in runs] for _ in range(REPEATS)]
    plain, prepared = (statistics.median(times) * 1000 for times in zip(*rounds, strict=True))
    return f"BCOO {plain:.0f} ms, prepared {prepared:.0f} ms, ratio {plain / prepared:.1f}"


def main() -> None:
    graph = adjacency(hg.datasets.load("gowalla_lightgcn"))
    x, upstream = jax.random.normal(jax.random.key(0), (2, graph.shape[0], DIM))
    print(f"gowalla_lightgcn: {graph.shape[0]:,} nodes, {graph.nse:,} entries, d = {DIM}")
    print(f"Device: {hardware()}")
    print(f"Product with gradient, medians of {REPEATS}; both give the same numbers")
    print(f"  for a given upstream gradient: {compare(graph, x, upstream)}")
    print(f"  for a loss on the product:     {compare(graph, x, None)}")


if __name__ == "__main__":
    try:
        main()
    except hg.HgrecError as error:
        sys.exit(str(error))
