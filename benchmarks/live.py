"""`hgrec serve` on loopback, with auto's blend of 50,000 generated items: latency, throughput and memory.

    python benchmarks/live.py [load] [swaps]

The clients run on the same cores. Each asks for a random user's list as soon as it has its last answer.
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
import pandas as pd
import psutil
from measuring import measured, stamp
from speed_tables import keep

import hgrec_jax as hg

EVENTS, USERS, ITEMS = 1_000_000, 100_000, 50_000
MINUTES = 10  # of auto
REQUESTS, CLIENTS = 400, 32  # the requests are each client's
EVENTS_A_SECOND, WRITERS = 500, 100
MANY_EVENTS, EVENTS_AT_ONCE = 1_000_000, 1000
SWAPS, SMALL_ITEMS = 30, 5000


class Connection:
    """A bare one, to leave the cores to the server."""

    def __init__(self, port: int) -> None:
        self._port = port

    async def __aenter__(self) -> "Connection":
        self._reader, self._writer = await asyncio.open_connection("127.0.0.1", self._port)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._writer.close()

    async def post(self, route: str, content: dict) -> dict:
        body = json.dumps(content)
        head = f"Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
        self._writer.write(f"POST {route} HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
        length = re.search(rb"content-length: (\d+)", await self._reader.readuntil(b"\r\n\r\n"))[1]
        return json.loads(await self._reader.readexactly(int(length)))


async def client(port: int, count: int, seed: int, users: int) -> list[float]:
    """The seconds of each request."""
    seconds = []
    async with Connection(port) as connection:
        for user in np.random.default_rng(seed).integers(users, size=count).tolist():
            started = time.perf_counter()
            answer = await connection.post("/recommend", {"user": user, "k": 20})
            seconds.append(time.perf_counter() - started)
            assert len(answer["items"]) == 20 and answer["items"][0]["source"] == "model"
    return seconds


def some_events(rng: np.random.Generator, count: int) -> dict:
    """A tenth are of new users, and a hundredth of new items."""
    users, items = rng.integers(int(1.1 * USERS), size=count), 1.04 * ITEMS * rng.random(count) ** 4
    return {
        "events": [{"user": int(user), "item": int(item)} for user, item in zip(users, items, strict=True)]
    }


async def writer(port: int, size: int, seed: int, done: asyncio.Event) -> int:
    """Its share of the events, `size` in a request, until it is `done`. Returns the acknowledged ones."""
    rng, pause = np.random.default_rng([seed, size, time.time_ns()]), size * WRITERS / EVENTS_A_SECOND
    count, due = 0, time.perf_counter() + pause * seed / WRITERS
    async with Connection(port) as connection:
        while True:
            await asyncio.sleep(due - time.perf_counter())
            if done.is_set():
                return count
            count += sum((await connection.post("/events", some_events(rng, size))).values())
            due += pause


async def run(port: int, clients: int, count: int, size: int) -> dict:
    """With a `size` of 0, no events come."""
    done, started = asyncio.Event(), time.perf_counter()
    writers = asyncio.gather(*(writer(port, size, seed, done) for seed in range(WRITERS if size else 0)))
    times = np.ravel(await asyncio.gather(*(client(port, count, seed, USERS) for seed in range(clients))))
    seconds = time.perf_counter() - started
    done.set()
    median, slow = np.percentile(times, [50, 99])
    rates = {"lists": len(times) / seconds, "events": sum(await writers) / seconds}
    return {"clients": clients, "size": size, "median": median, "slow": slow} | rates


async def measure(port: int, server: psutil.Process) -> dict:
    loads = []
    for size in (0, 10, 1):
        loads.append(await run(port, 1, 4 * REQUESTS, size))
        loads.append(await run(port, CLIENTS, REQUESTS, size))

    rng, megabytes, started = np.random.default_rng(0), [], time.perf_counter()
    async with Connection(port) as connection:
        for _ in range(10):
            for _ in range(MANY_EVENTS // EVENTS_AT_ONCE // 10):
                assert "accepted" in await connection.post("/events", some_events(rng, EVENTS_AT_ONCE))
            megabytes.append(round(server.memory_info().rss / 1e6))
    rate = MANY_EVENTS / (time.perf_counter() - started)
    about = f"After each tenth of {MANY_EVENTS:,} events, which came at {rate:,.0f} a second"
    return {"loads": loads, "measured": about, "megabytes": megabytes}


def save_blend(folder: Path, count: int, users: int, items: int, minutes: float) -> list[str]:
    """Returns its members."""
    events = pd.concat(generated.parts(count, users, items))
    with redirect_stderr(io.StringIO()):
        result = hg.auto(hg.read_interactions(events), minutes=minutes)
    result.recommender.save(folder)
    return [name for name, row in result.summary()["leaderboard"].items() if row["outcome"] == "chosen"]


def save_small_models(folder: Path) -> None:
    for number in range(SWAPS + 1):
        log = generated.log(12 * SMALL_ITEMS, 3 * SMALL_ITEMS // 5 + 7 * number, SMALL_ITEMS + 11 * number)
        model = hg.models.SASRec(dim=16, blocks=1, history=8) if number % 5 == 0 else hg.models.ItemKNN()
        config = {"data": hg.split(log, max_users=50), "model": model, "select": None, "refit": True}
        with redirect_stderr(io.StringIO()):
            result = hg.train_and_eval(config | {"epochs": 1, "steps_per_epoch": 1})
        result.recommender.save(folder / str(number))
        jax.clear_caches()


async def swap(port: int, server: psutil.Process, folder: Path) -> dict:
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
            times = await asyncio.gather(*(client(port, 10, seed, SMALL_ITEMS // 2) for seed in range(4)))
            requests += np.size(times)
        megabytes.append(round(server.memory_info().rss / 1e6))
    return {
        "measured": f"Over {SWAPS} swaps of small models, under {requests:,} requests",
        "megabytes": megabytes,
    }


@contextmanager
def serving(folder: Path, *flags: str) -> Iterator[tuple[int, psutil.Process]]:
    command = [sys.executable, "-m", "hgrec_jax", "serve", str(folder), "--port", "0", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield int(process.stderr.readline().rpartition(":")[2]), psutil.Process(process.pid)
        finally:
            process.terminate()


def main() -> None:
    parts = sys.argv[1:] or ["load", "swaps"]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if "load" in parts:
            members = measured(save_blend, folder / "large", EVENTS, USERS, ITEMS, MINUTES).value
            with serving(folder / "large", "--log", str(folder / "live.csv")) as (port, server):
                keep("server", "load", asyncio.run(measure(port, server)) | {"members": members} | stamp())
        if "swaps" in parts:
            measured(save_small_models, folder)
            with serving(folder / "0") as (port, server):
                keep("server", "swaps", asyncio.run(swap(port, server, folder)) | stamp())


if __name__ == "__main__":
    main()
