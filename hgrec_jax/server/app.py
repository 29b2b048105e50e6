"""The routes, and what is refused before a request reaches them."""

import asyncio
import json
import secrets
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.datastructures import Headers
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from hgrec_jax.data.timestamps import iso
from hgrec_jax.errors import HgrecError
from hgrec_jax.server import schemas
from hgrec_jax.server.event_log import CannotLog
from hgrec_jax.server.intake import TooManyItems
from hgrec_jax.server.monitoring import AccessLog, Metrics, monitored
from hgrec_jax.server.served_model import Asked
from hgrec_jax.server.service import LISTS_AT_ONCE, Service
from hgrec_jax.training.origin import installed_version

_TOO_LARGE = f"the body is larger than {schemas.MOST_BODY_BYTES:,} bytes"
_STATUS_OF: dict[type, int] = {TooManyItems: 429, CannotLog: 507}


class _Json(JSONResponse):
    """In ASCII, so that any id can be written, and marked so that no browser takes one for a page."""

    def __init__(
        self, content: Any, status_code: int = 200, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(content, status_code, {"X-Content-Type-Options": "nosniff", **(headers or {})})

    def render(self, content: Any) -> bytes:
        return json.dumps(content, separators=(",", ":")).encode()


def make_app(
    service: Service, token: str | None, hosts: frozenset[str] | None, access_log: AccessLog | None
) -> ASGIApp:
    """With a `token`, all but /health needs it. With `hosts`, a request must be addressed to one of those."""
    app = FastAPI(
        title="hgrec",
        version=installed_version("hgrec_jax"),
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    metrics = Metrics(service.watcher)

    async def has_token(
        given: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
    ) -> None:
        if given is None or not secrets.compare_digest(given.credentials.encode(), str(token).encode()):
            raise HTTPException(
                401, "send the header Authorization: Bearer TOKEN", {"WWW-Authenticate": "Bearer"}
            )

    async def answer(asked: Asked | schemas.Events) -> Any:
        try:
            return await service.ask(asked)
        except asyncio.QueueFull:
            cause = f"{schemas.MOST_WAITING} requests are waiting already; try again"
            raise HTTPException(503, cause, {"Retry-After": "1"}) from None
        except HgrecError as error:
            raise HTTPException(_STATUS_OF.get(type(error), 422), str(error)) from None

    async def listed(asked: Asked) -> dict[str, Any]:
        metrics.count_list(items := await answer(asked))
        return {"items": items}

    guards = [] if token is None else [Depends(has_token)]

    def giving(model: type, *refusals: int) -> dict[str, Any]:
        codes = (400, 401, 403, 413, 422, 503, *refusals)
        return {
            "response_model": model,
            "responses": {code: {"model": schemas.Refusal} for code in codes},
            "dependencies": [*guards, Depends(_refuse_unused)],
        }

    @app.get("/recommend", **giving(schemas.Listed))
    async def for_a_user(asked: Annotated[schemas.ForUser, Query()]) -> _Json:
        return _Json(await listed(asked))

    @app.post("/recommend", **giving(schemas.Listed))
    async def for_a_history(asked: schemas.ForHistory) -> _Json:
        return _Json(await listed(asked))

    @app.post("/events", **giving(schemas.Taken, 409, 429, 507))
    async def take_in_events(events: schemas.Events) -> _Json:
        if service.intake.log is None:
            raise HTTPException(409, "this server has no log and would lose events; start it with --log FILE")
        metrics.count_events(taken := await answer(events))
        return _Json(taken.model_dump())

    @app.post("/recommend/batch", **giving(schemas.ManyListed))
    async def for_many(asked: schemas.ForMany) -> _Json:
        queries, lists = asked.each(), []
        for start in range(0, len(queries), LISTS_AT_ONCE):  # in turns with other callers
            lists += await asyncio.gather(*map(listed, queries[start : start + LISTS_AT_ONCE]))
        return _Json({"lists": lists})

    @app.get("/similar", **giving(schemas.Listed))
    async def similar_items(asked: Annotated[schemas.ForItem, Query()]) -> _Json:
        return _Json(await listed(asked))

    @app.get("/bought-with", **giving(schemas.Listed))
    async def bought_with(asked: Annotated[schemas.ForCart, Query()]) -> _Json:
        return _Json(await listed(asked))

    @app.get("/metrics", dependencies=guards, response_class=PlainTextResponse)
    async def for_prometheus() -> PlainTextResponse:
        return PlainTextResponse(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.head("/health", include_in_schema=False)
    @app.get("/health")
    async def health() -> schemas.Health:
        model = service.watcher.model.warm
        end = model.live.known.end
        return schemas.Health(
            status="ok",
            model=model.name,
            loaded=model.loaded,
            last_event=None if end is None else iso(end),
            stale=service.watcher.stale,
        )

    @app.exception_handler(HTTPException)
    async def refused(_: Request, error: HTTPException) -> _Json:
        return _Json({"detail": error.detail}, error.status_code, error.headers)

    @app.exception_handler(413)
    async def too_large(*_: object) -> _Json:
        return _Json({"detail": _TOO_LARGE}, 413)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> _Json:
        causes = (f"{'.'.join(map(str, own['loc']))}: {own['msg']}" for own in error.errors()[:3])
        return _Json({"detail": "; ".join(causes)[:1000]}, 422)

    routes = {route.path for route in app.routes if isinstance(route, Route)}
    return monitored(_guarded(app, hosts), routes, metrics, access_log)


async def _refuse_unused(request: Request) -> None:
    """What the framework would drop without a word: a key that comes twice, and one in the wrong place."""
    if request.method == "POST":
        if request.query_params:
            name = next(iter(request.query_params))
            raise HTTPException(
                422, f"{name[:60]!r} is in the address, which POST does not read; put it in the body"
            )
        with suppress(ValueError, RecursionError):  # the framework has its own answer to those
            json.loads(await request.body(), object_pairs_hook=_refuse_repeats)
    elif await request.body():
        raise HTTPException(
            422, "GET does not read a body; put its keys in the address, or use POST /recommend"
        )
    else:
        lists = (*schemas.LISTS, "item") if request.scope["path"] == "/bought-with" else schemas.LISTS
        _refuse_repeats([pair for pair in request.query_params.multi_items() if pair[0] not in lists])


def _refuse_repeats(pairs: list[tuple[str, Any]]) -> None:
    for name, count in Counter(name for name, _ in pairs).items():
        if count > 1:
            raise HTTPException(422, f"{name[:60]!r} is given {count} times; give it once")


def _guarded(app: ASGIApp, hosts: frozenset[str] | None) -> ASGIApp:
    """Starlette's own refusals of a host and of a stated length are plain text that names no fix."""
    limited = RequestBodyLimitMiddleware(app, schemas.MOST_BODY_BYTES)

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        answer: ASGIApp = limited
        # A web page can point its own name at a visitor's loopback address, and read what is served there.
        if hosts is not None and _host_name(headers.get("host", "localhost")) not in hosts:
            cause = "this server answers only to localhost; start it with a token or with --open"
            answer = _Json({"detail": cause}, 403)
        elif int(headers.get("content-length", 0)) > schemas.MOST_BODY_BYTES:
            answer = _Json({"detail": _TOO_LARGE}, 413)
        await answer(scope, receive, send)

    return guarded


def _host_name(header: str) -> str:
    name, _, port = header.rpartition(":")
    return (name if port.isdecimal() else header).strip("[]").lower()
