"""`hgrec serve` on loopback, with DHCN and 50,000 generated items: latency, throughput and memory.

    python benchmarks/live.py

The clients run on the same cores. Each sends a new history of five items as soon as it has its last answer.
"""

import asyncio
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from measuring import hardware, measured
from serving import ITEMS, save_model


async def client(port: int, count: int, seed: int) -> list[float]:
    """The seconds of each request. It is written on a bare connection, to leave the cores to the server."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    seconds = []
    for history in np.random.default_rng(seed).integers(ITEMS, size=(count, 5)).tolist():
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
        times = np.ravel(await asyncio.gather(*(client(port, count, seed) for seed in range(clients))))
        rate, (median, slow) = len(times) / (time.perf_counter() - started), np.percentile(times, [50, 99])
        print(
            f"{clients} clients, {len(times):,} requests: {rate:.0f} a second, "
            f"median {1000 * median:.1f} ms, 99th percentile {1000 * slow:.1f} ms, "
            f"first {1000 * times[0]:.1f} ms; {server.memory_info().rss / 1e6:.0f} MB"
        )

    await run(1, 2000)
    for _ in range(6):
        await run(32, 320)


if __name__ == "__main__":
    print(hardware())
    with tempfile.TemporaryDirectory() as folder:
        measured(save_model, "DHCN", Path(folder))
        command = [sys.executable, "-m", "hgrec_jax", "serve", folder, "--port", "0"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                port = int(process.stderr.readline().rpartition(":")[2])
                asyncio.run(measure(port, psutil.Process(process.pid)))
            finally:
                process.terminate()
