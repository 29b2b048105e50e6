"""The prepared product against `BCOO @ x`, each with its gradient, on LightGCN's Gowalla graph.

    python benchmarks/sparse_product.py

It needs train.txt and test.txt in $HGREC_DATA/gowalla_lightgcn/, and exits with 1 below the target.
"""

import os
import platform
import re
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

import hgrec_jax as hg
from hgrec_jax.data.splits import TEST

DIM, REPEATS, TARGET = 64, 7, 4


def adjacency(data: Any) -> Any:
    """LightGCN's graph: users and items as one set of nodes, with all the edges of train.txt."""
    log, edges = data.log, data.parts != TEST
    users, items, nodes = log.users[edges], log.items[edges] + log.n_users, log.n_users + log.n_items
    return hg.graphs.normalize(hg.graphs.incidence(np.r_[users, items], np.r_[items, users], (nodes, nodes)))


@partial(jax.jit, static_argnums=0)
def with_gradient(multiply: Callable[..., jax.Array], matrix: Any, x: jax.Array) -> Any:
    """The product, and the gradient of half its squared norm, which as in training depends on the product."""
    product, back = jax.vjp(partial(multiply, matrix), x)
    return product, back(product)[0]


def seconds(run: Callable[[], Any]) -> float:
    started = time.perf_counter()
    jax.block_until_ready(run())
    return time.perf_counter() - started


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    host = f"{model[1] if model else platform.machine()}, {cores} cores"
    return f"{jax.devices()[0].device_kind} ({host}), JAX {jax.__version__}"


def main() -> int:
    graph = adjacency(hg.datasets.load("gowalla_lightgcn"))
    x = jax.random.normal(jax.random.key(0), (graph.shape[0], DIM))
    runs = {
        "BCOO @ x": partial(with_gradient, type(graph).__matmul__, graph, x),
        "prepared": partial(with_gradient, hg.graphs.propagate, hg.graphs.prepare(graph), x),
    }
    # This also compiles both.
    for expected, found in zip(*(run() for run in runs.values()), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
    # In turns, so that a busy moment slows both.
    rounds = [[seconds(run) for run in runs.values()] for _ in range(REPEATS)]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]

    print(f"gowalla_lightgcn: {graph.shape[0]:,} nodes, {graph.nse:,} entries, d = {DIM}")
    print(f"Device: {hardware()}")
    print(f"Product with gradient, medians of {REPEATS}; both give the same numbers")
    for name, median in zip(runs, medians, strict=True):
        print(f"  {name}  {median * 1000:7.1f} ms")
    ratio = medians[0] / medians[1]
    print(f"Ratio: {ratio:.1f} (target: at least {TARGET})")
    return int(ratio < TARGET)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except hg.HgrecError as error:
        sys.exit(str(error))
