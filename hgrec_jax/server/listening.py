"""Where the server listens, and who may ask it."""

import asyncio
import ipaddress
import logging
import socket
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from hgrec_jax.errors import HgrecError
from hgrec_jax.server.app import make_app
from hgrec_jax.server.monitoring import AccessLog
from hgrec_jax.server.service import Service

TOKEN_VARIABLE = "HGREC_TOKEN"
_MOST_CONNECTIONS = 1000
_SECONDS_FOR_A_REQUEST = 10


class _Impatient(HttpToolsProtocol):
    """It closes a connection that takes too long to send a request, or to read its answers."""

    _deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._start_the_clock()

    def data_received(self, data: bytes) -> None:
        self._start_the_clock()
        super().data_received(data)

    def on_message_complete(self) -> None:
        self._stop_the_clock()
        super().on_message_complete()

    def on_message_begin(self) -> None:
        self._start_the_clock()
        super().on_message_begin()

    def pause_writing(self) -> None:
        self._start_the_clock()
        super().pause_writing()

    def resume_writing(self) -> None:
        self._stop_the_clock()
        super().resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_the_clock()
        super().connection_lost(exc)

    def _start_the_clock(self) -> None:
        if self._deadline is None:
            self._deadline = self.loop.call_later(_SECONDS_FOR_A_REQUEST, self.transport.abort)

    def _stop_the_clock(self) -> None:
        if self._deadline is not None:
            self._deadline.cancel()
            self._deadline = None


def token_of(environment: Mapping[str, str]) -> str | None:
    """Without the line break that a secret's file ends in, which no header can hold."""
    return environment.get(TOKEN_VARIABLE, "").strip() or None


def serve(
    start: Callable[[], Service],
    host: str,
    port: int,
    *,
    token: str | None,
    is_open: bool,
    keep_alive: int,
    access_log: AccessLog | None,
) -> None:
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
            make_app(service, token, hosts, access_log),
            log_config=None,
            access_log=False,
            lifespan="off",
            proxy_headers=False,
            http=_Impatient,
            ws="none",
            timeout_keep_alive=keep_alive,
            server_header=False,
            limit_concurrency=_MOST_CONNECTIONS,
            timeout_graceful_shutdown=10,
        )
        listener.listen(config.backlog)
        name = f"[{host}]" if ":" in host else host
        print(
            f"Serving {service.watcher.model.warm.name} at http://{name}:{listener.getsockname()[1]}",
            file=sys.stderr,
        )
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
