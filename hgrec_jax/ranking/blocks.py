"""Blocks of queries: of few shapes where each shape is compiled, and within the device's memory."""

import contextvars
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from hgrec_jax.data.histories import Histories
from hgrec_jax.devices import Devices, is_accelerator, sizes

SMALL_REQUEST, SMALL_BLOCKS = 64, (1, 4, 16)  # in queries
_FEW_QUERIES = 512
_LENGTHS = (8, 32, 64, 128)
# A history length that saves fewer positions of padding than this is not worth a program of its own.
_LEAST_SAVED_POSITIONS = 200_000
_HOST_QUERIES, _HOST_EVENTS = 256, 2**13

_Answer = TypeVar("_Answer")


class Block(NamedTuple):
    """The positions of some queries, which may repeat, and the history length that they are padded to."""

    rows: np.ndarray
    length: int


def host_blocks(histories: Histories, longest: int, n_scores: int) -> list[Block]:
    """Of like lengths, and of any number of queries."""
    most_queries = np.clip(sizes().scores // n_scores, SMALL_BLOCKS[-1], _HOST_QUERIES)
    lengths = np.minimum(histories.lengths, longest)
    order = np.argsort(lengths, kind="stable")
    shares = np.maximum(lengths[order] / _HOST_EVENTS, 1 / most_queries)
    cuts = np.flatnonzero(np.diff((np.cumsum(shares) - shares).astype(int))) + 1
    return [Block(rows, longest) for rows in np.split(order, cuts)]


def compiled_blocks(
    histories: Histories, longest: int, n_scores: int, scratch: int, devices: Devices
) -> Iterator[Block]:
    """`n_scores` and `scratch` are the numbers that one query takes, as its scores and beside them."""
    most = sizes()
    if len(histories) <= SMALL_REQUEST:  # few shapes, so that a warm-up can compile them all
        for start in range(0, len(histories), SMALL_BLOCKS[-1]):
            rows = np.arange(start, min(start + SMALL_BLOCKS[-1], len(histories)))
            yield Block(np.resize(rows, min(size for size in SMALL_BLOCKS if size >= len(rows))), longest)
        return
    # Queries of one period share work in a model that has periods.
    left = np.arange(len(histories)) if histories.at is None else np.argsort(histories.at, kind="stable")
    most_queries = most.queries if len(histories) > _FEW_QUERIES else _FEW_QUERIES
    for width in [*(width for width in _LENGTHS if 1.5 * width <= longest), longest]:
        fits = np.minimum(histories.lengths[left], longest) <= width
        if width < longest and fits.sum() * (longest - width) < _LEAST_SAVED_POSITIONS:
            continue
        members, left = left[fits], left[~fits]
        room = min(most.scores / n_scores, most.scratch / (n_scores + scratch), most.attention / width**2)
        size = int(np.clip(2 ** int(np.log2(room)), SMALL_BLOCKS[-1], most_queries)) * devices.count
        for start in range(0, len(members), size):
            yield Block(np.resize(members[start : start + size], size), width)


def for_each_block(
    work: Callable[[Block], _Answer], blocks: Sequence[Block], devices: Devices
) -> list[_Answer]:
    """Several at a time, since parts of each use one core or wait. An accelerator has room for two.

    The first goes alone and encodes the graphs for all. The devices of a mesh must all keep one order.
    """
    if devices.mesh is not None or len(blocks) <= SMALL_REQUEST // SMALL_BLOCKS[-1]:
        return list(map(work, blocks))
    first = work(blocks[0])
    context = contextvars.copy_context()  # which says where compiled programs are kept
    # Idle threads of a matrix product would spin on a core that another block needs.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(2 if is_accelerator() else 3) as pool:
        return [first, *pool.map(lambda block: context.copy().run(work, block), blocks[1:])]
