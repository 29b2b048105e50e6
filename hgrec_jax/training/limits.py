"""Refusing a job that cannot fit, before it takes the time or the memory."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import psutil

from hgrec_jax.data.interactions import Interactions
from hgrec_jax.devices import accelerator_bytes
from hgrec_jax.errors import OutOfRoom, check_index_range
from hgrec_jax.training.config import Settings

# A parameter, its gradient, Adam's two moments, and the best epoch's copy.
_COPIES = 5
_OWN_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_SMALLER_MODEL = "lower model.dim or the model's other sizes, or drop rare items with --min-item-events"
_SMALLER_BATCH = "lower batch_size or negatives"


def memory_limit() -> int:
    """The bytes of an accelerator, or else the least that the machine and this process's cgroups allow."""
    if limit := accelerator_bytes():
        return limit
    limits = [psutil.virtual_memory().total]
    lines = _OWN_CGROUPS.read_text() if _OWN_CGROUPS.exists() else ""
    for own in (Path(name) for name in ["", *re.findall(r"(?m)^\d+:(?:|.*memory[^:]*):/(.*)", lines)]):
        for group in (own, *own.parents):  # a job's limit holds for its steps too
            for file in (group / "memory.max", "memory" / group / "memory.limit_in_bytes"):
                with suppress(OSError, ValueError):  # absent, or "max"
                    limits.append(int((_CGROUP_ROOT / file).read_text()))
    return min(limits)


def check_sizes(settings: Settings, train: Interactions, examples: int, params: Any) -> None:
    """What shows from shapes alone. `params` need not hold values."""
    leaves = jax.tree.leaves(params)
    check_index_range(
        max((leaf.size for leaf in leaves), default=0), "numbers in one parameter", _SMALLER_MODEL
    )
    _check_memory(
        _COPIES * sum(leaf.size * leaf.dtype.itemsize for leaf in leaves) // settings.devices.count,
        "the parameters need",
        _SMALLER_MODEL,
    )

    negatives = settings.negatives
    if isinstance(negatives, Mapping):
        negatives = min(negatives["shared"], train.n_items)
    scores = min(settings.batch_size, examples) * (train.n_items if negatives == "all" else int(negatives))
    check_index_range(scores, "scores in one step", _SMALLER_BATCH)
    _check_memory(3 * 4 * scores // settings.devices.count, "a step's scores need", _SMALLER_BATCH)


def check_step(compiled: jax.stages.Compiled) -> None:
    """What the compiler says that the step needs."""
    if (sizes := compiled.memory_analysis()) is not None:
        needed = sizes.argument_size_in_bytes + sizes.temp_size_in_bytes
        _check_memory(
            needed, "a training step needs", "lower batch_size, negatives, model.history or model.dim"
        )


def _check_memory(needed: int, what: str, fix: str) -> None:
    if needed > (limit := memory_limit()):
        raise OutOfRoom(
            f"{what} about {needed / 1e9:,.1f} GB of memory and there is {limit / 1e9:,.1f} GB; {fix}"
        )
