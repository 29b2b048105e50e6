"""What a server says of its work: Prometheus's metrics, and an access log."""

import logging
import logging.handlers
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hgrec_jax.errors import printable
from hgrec_jax.files import cannot_write
from hgrec_jax.server.schemas import Taken
from hgrec_jax.server.watching import Watcher

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_METHODS = ("GET", "HEAD", "POST")


class Metrics:
    """No label holds anything that a caller wrote."""

    def __init__(self, watcher: Watcher) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "hgrec_requests", "Requests answered.", ["route", "status"], registry=registry
        )
        self.seconds = Histogram(
            "hgrec_request_seconds", "Latency of requests.", ["route"], buckets=_SECONDS, registry=registry
        )
        self._lists = Counter("hgrec_lists", "Lists given.", registry=registry)
        self._fallbacks = Counter("hgrec_fallback_lists", "Lists of popular items alone.", registry=registry)
        self._events = Counter("hgrec_events", "Events taken in.", registry=registry)
        self._duplicates = Counter("hgrec_duplicate_events", "Events that came again.", registry=registry)

        def gauge(name: str, about: str, value: Callable[[], float]) -> None:
            Gauge(name, about, registry=registry).set_function(value)

        gauge("hgrec_model_age_seconds", "Since the model's last event.", lambda: watcher.model.warm.age())
        gauge("hgrec_model_stale", "1 if a newer file could not be loaded.", lambda: watcher.stale)

    def count_list(self, items: list[dict[str, Any]]) -> None:
        self._lists.inc()
        if items and all(item["source"] == "popular" for item in items):
            self._fallbacks.inc()

    def count_events(self, taken: Taken) -> None:
        self._events.inc(taken.accepted)
        self._duplicates.inc(taken.duplicates)


class AccessLog:
    """A line for each request. Only `with_ids` does it hold what was asked, and by whom."""

    def __init__(self, file: Path, with_ids: bool) -> None:
        try:
            self._lines: logging.Handler = (
                logging.StreamHandler(sys.stdout)
                if str(file) == "-"
                else logging.handlers.WatchedFileHandler(file)
            )
        except OSError as error:
            raise cannot_write(file, error) from error
        self._with_ids = with_ids

    def write(self, scope: Scope, route: str, status: int, seconds: float) -> None:
        method = scope["method"] if scope["method"] in _METHODS else "other"
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        line = f"{now} {method} {route} {status} {1000 * seconds:.1f}ms"
        if self._with_ids:
            line += f" {scope['client'][0]} {printable(scope['query_string'].decode('latin-1'))}"
        self._lines.handle(logging.makeLogRecord({"msg": line}))


def monitored(app: ASGIApp, routes: set[str], metrics: Metrics, access_log: AccessLog | None) -> ASGIApp:
    async def timed(scope: Scope, receive: Receive, send: Send) -> None:
        started, route = time.perf_counter(), scope["path"] if scope["path"] in routes else "other"

        async def noting(message: Message) -> None:
            if message["type"] == "http.response.start":
                seconds = time.perf_counter() - started
                metrics.requests.labels(route, message["status"]).inc()
                metrics.seconds.labels(route).observe(seconds)
                if access_log is not None:
                    access_log.write(scope, route, message["status"], seconds)
            await send(message)

        await app(scope, receive, noting)

    return timed
