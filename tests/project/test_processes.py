"""What a command does to its process: where `--join` listens, and a cache that a kill has cut."""

import json
import os
import socket
import subprocess
import sys

import pytest

from hgrec_jax import joining

LISTENING = """\
import json, sys, jax, psutil
from hgrec_jax.joining import join

join(*sys.argv[1:])
jax.devices()
print(json.dumps([own.laddr.ip for own in psutil.Process().net_connections() if own.status == "LISTEN"]))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs a second loopback address")
def test_join_listens_only_where_it_was_told_to():
    with socket.create_server(("127.0.0.2", 0)) as free:
        address = f"127.0.0.2:{free.getsockname()[1]}"
    command, env = [sys.executable, "-c", LISTENING, address], os.environ | {"JAX_PLATFORMS": "cpu"}
    with subprocess.Popen([*command, "1", "2"], stdout=subprocess.DEVNULL, env=env):
        printed = subprocess.check_output([*command, "0", "2"], text=True, env=env, timeout=300)
    addresses = json.loads(printed.splitlines()[-1])
    assert [own.removeprefix("::ffff:") for own in addresses] == ["127.0.0.2"] * 2


def test_a_name_that_stands_for_loopback_is_refused(refusal, monkeypatch):
    """Debian gives a machine's own name this address."""
    found = [(socket.AF_INET, socket.SOCK_DGRAM, 0, "", ("127.0.0.1", 1234))]
    monkeypatch.setattr(joining.socket, "getaddrinfo", lambda *_, **__: found)
    assert "host0 stands for 127.0.0.1" in refusal("run x.py --join host0:1234 0 2")


@pytest.mark.slow
def test_a_cut_entry_of_the_compile_cache_is_written_again(ring_events, tmp_path):
    ring_events.to_csv(tmp_path / "events.csv", index=False)
    env = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    env |= {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    command = [
        sys.executable,
        *["-m", "hgrec_jax", "train", "events.csv", "--model", "ease", "--no-gate", "--out", "m"],
    ]
    subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, check=True)
    entries = sorted(tmp_path.glob("**/compiled/*-cache"))
    for entry in entries[1:]:
        os.truncate(entry, 100)
    next(entries[0].parent.glob(f"{entries[0].name.removesuffix('cache')}atime")).unlink()

    said = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    assert "cache" not in said and len(entries) > 1
    assert all(entry.stat().st_size > 100 for entry in entries)
