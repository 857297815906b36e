"""The table of HTTP routes. They only read. docs/http.md and openapi/ describe them."""

from collections.abc import Awaitable, Callable
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from shardstore._actors.startup import Running
from shardstore._node.http import catalog, deltas, history, keys, periods, rows, segments
from shardstore._node.http.guard import Handler, guarded, refusal
from shardstore._node.http.health_routes import HealthRoutes
from shardstore._node.http.metrics import Metrics
from shardstore._node.http.openapi import DESCRIPTION
from shardstore._node.http.openapi.paths import PATHS
from shardstore._node.http.page_files import page_routes
from shardstore._node.http.query import Query
from shardstore._node.hub import Hub
from shardstore.errors import UnavailableError

_RANGE = ("prefix", "start", "stop", "reverse", "limit", "block", "page")
_DELTA_FILTERS = ("first_segment", "last_segment", "prefix", "operation")


def application(hub: Hub, metrics: Metrics) -> ASGIApp:
    routes, health = _Routes(hub, metrics), HealthRoutes(hub.monitor)

    def reading(read: Callable[[Running, Query], Awaitable[Response]]) -> Handler:
        return lambda request: read(hub.serving(), Query(request))

    with_token: dict[str, tuple[Handler, tuple[str, ...]]] = {
        "/v1/get": (reading(keys.get), ("store", "key", "block", "closed")),
        "/v1/get_many": (reading(keys.get_many), ("store", "key", "block", "closed")),
        "/v1/scan": (reading(keys.scan), ("store", *_RANGE, "closed")),
        "/v1/segments": (reading(segments.segments), ("store", *_RANGE, "closed")),
        "/v1/rows": (reading(rows.rows), ("entity", *_RANGE)),
        "/v1/periods": (reading(periods.periods), ("store", "window", "suffix", "stop", "limit", "block")),
        "/v1/versions": (reading(history.versions), ("store", "key", "start", "stop", "limit")),
        "/v1/samples": (reading(history.samples), ("store", "key", "start", "stop", "limit")),
        "/v1/deltas": (reading(deltas.deltas), ("store", "after", *_DELTA_FILTERS, "new_items", "limit")),
        "/v1/catalog": (reading(catalog.catalog), ()),
        "/v1/stats": (routes.stats, ()),
        "/v1/status": (health.status, ()),
        "/metrics": (routes.metrics, ()),
    }

    def no_route(request: Request, error: Any) -> Response:
        return refusal(error.status_code, "InputError", f"use GET with /, {', '.join(PATHS)}.")

    routed = Starlette(
        routes=[
            Route("/healthz", routes.health),
            Route("/readyz", health.ready),
            *(Route(path, guarded(hub.access, *handling)) for path, handling in with_token.items()),
            Route("/openapi.json", routes.description),
            *page_routes(),
        ],
        exception_handlers=dict.fromkeys((404, 405), no_route),
    )
    if not hub.access.cors_origins:
        return routed
    # Around all of it, so that a page can read every error too.
    return CORSMiddleware(routed, hub.access.cors_origins, allow_headers=["Authorization", "Last-Event-ID"])


class _Routes:
    def __init__(self, hub: Hub, metrics: Metrics) -> None:
        self._hub = hub
        self._metrics = metrics

    async def health(self, request: Request) -> Response:
        try:
            self._hub.serving()
        except UnavailableError:
            return JSONResponse({"status": "unavailable"}, 503)
        return JSONResponse({"status": "ok"})

    async def description(self, request: Request) -> Response:
        return JSONResponse(DESCRIPTION)

    async def metrics(self, request: Request) -> Response:
        try:
            stats = await self._hub.serving().coordinator.stats()
        except UnavailableError:
            stats = None
        return Response(self._metrics.render(stats), media_type=CONTENT_TYPE_LATEST)

    async def stats(self, request: Request) -> Response:
        return JSONResponse(await self._hub.serving().coordinator.stats())
