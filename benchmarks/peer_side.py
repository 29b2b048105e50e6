"""Time a peer's lists for all users, from ALS of a given width. It imports nothing of ours.

    python benchmarks/peer_side.py implicit|RecTools EVENTS.npz WIDTH K

It prints JSON. ALS takes one pass, since its weights do not change the work of making lists.
"""

import json
import sys
import time
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import numpy as np
import scipy.sparse
from implicit.als import AlternatingLeastSquares
from threadpoolctl import threadpool_limits


def of_implicit(als: Any, users: np.ndarray, items: np.ndarray, k: int) -> Callable[[], Any]:
    matrix = scipy.sparse.csr_matrix((np.ones(len(users), np.float32), (users, items)))
    als.fit(matrix, show_progress=False)
    return lambda: als.recommend(np.arange(matrix.shape[0]), matrix, N=k)


def of_rectools(als: Any, users: np.ndarray, items: np.ndarray, k: int) -> Callable[[], Any]:
    import pandas as pd
    from rectools.dataset import Dataset
    from rectools.models import ImplicitALSWrapperModel

    events = pd.DataFrame({"user_id": users, "item_id": items, "weight": 1, "datetime": pd.Timestamp(0)})
    dataset = Dataset.construct(events)
    model = ImplicitALSWrapperModel(als).fit(dataset)
    return lambda: model.recommend(np.unique(users), dataset, k, filter_viewed=True)


def seconds(run: Callable[[], Any], blas_threads: int | None) -> float:
    with threadpool_limits(blas_threads, "blas"):
        started = time.perf_counter()
        run()
        return time.perf_counter() - started


def main(peer: str, file: str, width: str, k: str) -> None:
    events = np.load(file)
    with threadpool_limits(1, "blas"):
        als = AlternatingLeastSquares(int(width), iterations=1)
        lists = {"implicit": of_implicit, "RecTools": of_rectools}[peer](als, *events.values(), int(k))
    fastest = min(seconds(lists, threads) for threads in (1, None))
    print(json.dumps({"seconds": fastest, "version": version(peer)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
