"""Where the server listens, and who may ask it."""

import ipaddress
import logging
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import uvicorn

from hgrec_jax.errors import HgrecError
from hgrec_jax.server.app import make_app
from hgrec_jax.server.service import Service

TOKEN_VARIABLE = "HGREC_TOKEN"
_MOST_CONNECTIONS = 1000


def serve(start: Callable[[], Service], host: str, port: int, token: str | None, is_open: bool) -> None:
    """Until the process is stopped. No connection is accepted before `start` has warmed the model."""
    if not _is_loopback(host) and token is None and not is_open:
        raise HgrecError(
            f"on {host or 'every address'}, other machines could read every user's lists; "
            f"set {TOKEN_VARIABLE} to a secret that they must send, or say --open"
        )
    with _bound(host, port) as listener:
        service = start()
        hosts = None if token is not None or is_open else frozenset({host, "localhost", "127.0.0.1", "::1"})
        config = uvicorn.Config(
            make_app(service, token, hosts),
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            server_header=False,
            limit_concurrency=_MOST_CONNECTIONS,
            timeout_graceful_shutdown=10,
        )
        listener.listen(config.backlog)
        name = f"[{host}]" if ":" in host else host
        print(f"Serving {service.model.name} at http://{name}:{listener.getsockname()[1]}", file=sys.stderr)
        with service.running(), _without_routine_warnings():
            uvicorn.Server(config).run([listener])


@contextmanager
def _without_routine_warnings() -> Iterator[None]:
    """An unknown user or item is routine here, and a warning for each would fill the disk."""
    logger = logging.getLogger("hgrec_jax")
    logger.addFilter(is_error := lambda record: record.levelno >= logging.ERROR)
    try:
        yield
    finally:
        logger.removeFilter(is_error)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _bound(host: str, port: int) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except (OSError, OverflowError, TypeError) as error:
        listener.close()
        cause = getattr(error, "strerror", error)
        raise HgrecError(
            f"cannot listen on {host}, port {port}: {cause}; choose another --host or --port"
        ) from error
    return listener
