"""`--join`: the devices of several processes as one set."""

import ipaddress
import socket

import jax
from jax._src import distributed, xla_bridge
from jax._src.lib import _jax

from hgrec_jax.errors import HgrecError


def join(address: str, process: str, processes: str) -> None:
    """It must come before any array."""
    host, _, port = address.rpartition(":")
    numbers = (port, process, processes)
    if not (
        host and all(map(str.isdecimal, numbers)) and int(process) < int(processes) and int(port) < 2**16
    ):
        raise HgrecError("--join takes HOST:PORT, this process's number from 0, and the number of processes")
    own_address = _own_address(host.strip("[]"), int(port), is_first=int(process) == 0)
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    jax.distributed.initialize(
        address,
        int(processes),
        int(process),
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
    )
    # JAX's CPUs talk at whatever the machine's own name stands for, which is often loopback. It has no
    # public setting for that.
    collectives = _jax.make_gloo_tcp_collectives(distributed.global_state.client, hostname=own_address)
    xla_bridge.register_backend_factory(
        "cpu", lambda: xla_bridge.make_cpu_client(collectives), priority=0, fail_quietly=False
    )


def _own_address(host: str, port: int, is_first: bool) -> str:
    """The address at which the other processes can reach this one."""
    try:
        family, *_, first = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            if is_first:
                probe.bind((first[0], 0))
            else:
                probe.connect(first)  # this sends nothing, and only picks the route
            own = str(probe.getsockname()[0])
    except OSError as error:
        raise HgrecError(
            f"--join cannot use {host}: {error.strerror}; give an address of process 0's machine"
        ) from error
    if ipaddress.ip_address(own).is_loopback and host not in ("localhost", first[0]):
        raise HgrecError(
            f"here the name {host} stands for {first[0]}, which no other machine can reach; "
            "give --join the address of process 0's machine, or localhost"
        )
    return own
