"""The time and memory of a call, and the hardware that it ran on."""

import multiprocessing
import os
import platform
import re
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
from pages import ROOT

from hgrec_jax.devices import cores
from hgrec_jax.training.origin import commit_of, installed_version


class Measured(NamedTuple):
    value: Any
    seconds: float  # with the start of Python and the imports
    peak_bytes: int

    def cost(self) -> dict[str, float]:
        return {"seconds": self.seconds, "peak_bytes": self.peak_bytes}


def measured(function: Callable[..., Any], *arguments: Any) -> Measured:
    started = time.perf_counter()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        value, peak = pool.submit(_with_peak, function, *arguments).result()
        return Measured(value, time.perf_counter() - started, peak)


def command(*arguments: object, cache: Path | None = None) -> Measured:
    """A whole `hgrec` command, which keeps its compiled programs in `cache`, or none."""
    setting = {
        "JAX_COMPILATION_CACHE_DIR": str(cache),
        "JAX_ENABLE_COMPILATION_CACHE": str(cache is not None),
    }
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "hgrec_jax", *map(str, arguments)], env=os.environ | setting
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return Measured(None, time.perf_counter() - started, peak_bytes(usage))


def _with_peak(function: Callable[..., Any], *arguments: Any) -> tuple[Any, int]:
    return function(*arguments), peak_bytes()


def peak_bytes(usage: Any = None) -> int:
    """By default, this process's so far."""
    usage = usage or resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def seconds(run: Callable[[], Any]) -> float:
    started = time.perf_counter()
    jax.block_until_ready(run())
    return time.perf_counter() - started


def median_seconds(run: Callable[[], Any], repeats: int = 5) -> float:
    """After one call that is not counted, since it compiles."""
    return statistics.median([seconds(run) for _ in range(1 + repeats)][1:])


def stamp() -> dict[str, str | None]:
    return {"commit": commit_of(ROOT / "hgrec_jax"), "on": hardware()}


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    versions = ", ".join(f"{name} {installed_version(name)}" for name in ("jax", "flax", "optax", "numpy"))
    host = f"{model[1] if model else platform.machine()}, {cores()} cores"
    return f"{jax.devices()[0].device_kind} ({host}), Python {platform.python_version()}, {versions}"
