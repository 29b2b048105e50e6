"""`hgrec serve` on loopback, with DHCNPlus and 50,000 generated items: latency, throughput and memory.

    python benchmarks/live.py [load] [swaps]

The clients run on the same cores. Each sends a new history of five items as soon as it has its last answer.
The swaps are between item-kNN and SASRec models, each with another number of items and users.
"""

import asyncio
import io
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from urllib.request import urlopen

import generated
import jax
import numpy as np
import psutil
from measuring import hardware, measured

import hgrec_jax as hg

EVENTS, USERS, ITEMS = 1_000_000, 100_000, 50_000
REQUESTS, ROUNDS = 320, 6  # of each client in a round
SWAPS, SMALL_ITEMS = 30, 5000


async def client(port: int, count: int, seed: int, items: int) -> list[float]:
    """The seconds of each request. It is written on a bare connection, to leave the cores to the server."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    seconds = []
    for history in np.random.default_rng(seed).integers(items, size=(count, 5)).tolist():
        body, started = json.dumps({"history": history, "k": 20}), time.perf_counter()
        head = f"Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
        writer.write(f"POST /recommend HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
        length = re.search(rb"content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))[1]
        answer = json.loads(await reader.readexactly(int(length)))
        seconds.append(time.perf_counter() - started)
        assert len(answer["items"]) == 20 and answer["items"][0]["source"] == "model"
    writer.close()
    return seconds


async def measure(port: int, server: psutil.Process) -> None:
    async def run(clients: int, count: int) -> None:
        started = time.perf_counter()
        times = np.ravel(await asyncio.gather(*(client(port, count, seed, ITEMS) for seed in range(clients))))
        rate, (median, slow) = len(times) / (time.perf_counter() - started), np.percentile(times, [50, 99])
        print(
            f"{clients} clients, {len(times):,} requests: {rate:.0f} a second, "
            f"median {1000 * median:.1f} ms, 99th percentile {1000 * slow:.1f} ms, "
            f"first {1000 * times[0]:.1f} ms; {server.memory_info().rss / 1e6:.0f} MB"
        )

    await run(1, ROUNDS * REQUESTS)
    for _ in range(ROUNDS):
        await run(32, REQUESTS)


def save_small_models(folder: Path) -> None:
    for number in range(SWAPS + 1):
        log = generated.log(12 * SMALL_ITEMS, 3 * SMALL_ITEMS // 5 + 7 * number, SMALL_ITEMS + 11 * number)
        model = hg.models.SASRec(dim=16, blocks=1, history=8) if number % 5 == 0 else hg.models.ItemKNN()
        config = {"data": hg.split(log, max_users=50), "model": model, "select": None, "refit": True}
        with redirect_stderr(io.StringIO()):
            result = hg.train_and_eval(config | {"epochs": 1, "steps_per_epoch": 1})
        result.recommender.save(folder / str(number))
        jax.clear_caches()


async def swap(port: int, server: psutil.Process, folder: Path) -> None:
    """A request that fails ends the benchmark."""

    def loaded() -> str:
        with urlopen(f"http://127.0.0.1:{port}/health") as response:
            return json.load(response)["loaded"]

    requests, megabytes = 0, []
    for number in range(1, SWAPS + 1):
        before = loaded()
        await asyncio.sleep(1)  # the time of loading has whole seconds
        (folder / str(number) / "model.npz").replace(folder / "0/model.npz")
        is_swapped = False
        while not is_swapped:
            is_swapped = loaded() != before
            times = await asyncio.gather(*(client(port, 10, seed, SMALL_ITEMS) for seed in range(4)))
            requests += np.size(times)
        megabytes.append(round(server.memory_info().rss / 1e6))
    print(f"{SWAPS} swaps under {requests:,} requests, none of which failed. MB after each: {megabytes}")


@contextmanager
def serving(folder: Path, *flags: str) -> Iterator[tuple[int, psutil.Process]]:
    command = [sys.executable, "-m", "hgrec_jax", "serve", str(folder), "--port", "0", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield int(process.stderr.readline().rpartition(":")[2]), psutil.Process(process.pid)
        finally:
            process.terminate()


def main() -> None:
    print(hardware())
    parts = sys.argv[1:] or ["load", "swaps"]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if "load" in parts:
            measured(generated.save_model, hg.models.DHCNPlus.tuned(), folder / "large", EVENTS, USERS, ITEMS)
            with serving(folder / "large") as (port, server):
                asyncio.run(measure(port, server))
        if "swaps" in parts:
            measured(save_small_models, folder)
            with serving(folder / "0") as (port, server):
                asyncio.run(swap(port, server, folder))


if __name__ == "__main__":
    main()
