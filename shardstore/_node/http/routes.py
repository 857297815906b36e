"""The HTTP routes. They only read. docs/node.md lists them."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing
from typing import Any
from urllib.parse import unquote_to_bytes, urlencode

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from shardstore._api.database import Database, engine_of
from shardstore._api.events import Commit, Subscription, Undo
from shardstore._api.json_form import DeltaFilter, DeltaForm, chunked, json_value
from shardstore._model.checks import shown
from shardstore._model.store import Store
from shardstore._node.address import is_loopback
from shardstore._node.http.metrics import Metrics
from shardstore._node.http.paging import next_query, scan_bounds
from shardstore._node.hub import Hub
from shardstore._node.protocol import REPLY_BYTES
from shardstore.errors import HistoryError, InputError, ShardstoreError, StateError, UnavailableError

PAGE_ENTRIES_DEFAULT = 100
PAGE_ENTRIES_MAX = 1000
_KEEP_ALIVE_SECONDS = 15

Handler = Callable[[Request], Awaitable[Response]]


def application(hub: Hub, metrics: Metrics) -> Starlette:
    routes = _Routes(hub, metrics)
    guarded: dict[str, tuple[Handler, tuple[str, ...]]] = {
        "/v1/get": (routes.get, ("store", "key", "block", "closed")),
        "/v1/scan": (
            routes.scan,
            ("store", "prefix", "start", "stop", "reverse", "limit", "block", "closed", "page"),
        ),
        "/v1/versions": (routes.versions, ("store", "key", "start", "stop", "limit")),
        "/v1/stats": (routes.stats, ()),
        "/v1/deltas": (
            routes.deltas,
            ("store", "after", "first_segment", "last_segment", "prefix", "operation", "new_items"),
        ),
        "/metrics": (routes.metrics, ()),
    }

    def no_route(request: Request, error: Any) -> Response:
        return _refusal(error.status_code, "InputError", f"use GET with /healthz, {', '.join(guarded)}.")

    return Starlette(
        routes=[
            Route("/healthz", routes.health),
            *(Route(path, routes.guard(*handling)) for path, handling in guarded.items()),
        ],
        exception_handlers=dict.fromkeys((404, 405), no_route),
    )


def _refusal(status: int, name: str, message: object) -> Response:
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return JSONResponse({"error": name, "message": str(message)}, status, headers)


class _Routes:
    def __init__(self, hub: Hub, metrics: Metrics) -> None:
        self._hub = hub
        self._metrics = metrics

    def guard(self, handler: Handler, parameters: tuple[str, ...]) -> Handler:
        async def guarded(request: Request) -> Response:
            scheme, _, token = request.headers.get("authorization", "").partition(" ")
            access = self._hub.access
            if access.right_of(token.strip() if scheme.lower() == "bearer" else None) is None:
                return _refusal(401, "InputError", "send the node's token as `Authorization: Bearer TOKEN`.")
            if not access.needs_token and not _names_this_machine(request):
                # Otherwise any web page could read the state, by pointing its own name at 127.0.0.1.
                return _refusal(
                    403, "InputError", "without a token, the Host must be localhost or 127.0.0.1."
                )
            try:
                _check_utf8(request)
                for name in request.query_params:
                    if name not in parameters:
                        raise InputError(
                            f"there is no parameter {shown(name)}. Use: {', '.join(parameters)}."
                        )
                return await handler(request)
            except ShardstoreError as error:
                status = {HistoryError: 410, StateError: 500, UnavailableError: 503}.get(type(error), 400)
                return _refusal(status, type(error).__name__, error)

        return guarded

    async def health(self, request: Request) -> Response:
        try:
            self._hub.serving()
        except UnavailableError:
            return JSONResponse({"status": "unavailable"}, 503)
        return JSONResponse({"status": "ok"})

    async def metrics(self, request: Request) -> Response:
        try:
            stats = await self._hub.serving().coordinator.stats()
        except UnavailableError:
            stats = None
        return Response(self._metrics.render(stats), media_type=CONTENT_TYPE_LATEST)

    async def stats(self, request: Request) -> Response:
        return JSONResponse(await self._hub.serving().coordinator.stats())

    async def get(self, request: Request) -> Response:
        db = Database(self._hub.serving().engine)
        store, key = _store(db, _required(request, "store")), _required(request, "key")
        async with db.view(_number(request, "block")) as view:
            value = await view[store].get(key, closed=_flag(request, "closed"))
        body = {"block": view.clock and view.clock.number, "key": key, "value": json_value(store, value)}
        return JSONResponse(body, 404 if value is None else 200)

    async def scan(self, request: Request) -> Response:
        db, query = Database(self._hub.serving().engine), request.query_params
        store = _store(db, _required(request, "store"))
        limit, bounds = _limit(request), scan_bounds(query)
        reverse, closed = _flag(request, "reverse"), _flag(request, "closed")
        entries: list[dict[str, Any]] = []
        following, size = None, 0
        async with db.view(_number(request, "block")) as view:
            scan = view[store].scan(
                bounds.prefix,
                start=bounds.start,
                stop=bounds.stop,
                reverse=reverse,
                limit=limit + 1,
                closed=closed,
            )
            async with aclosing(scan):
                async for key, value in scan:
                    if len(entries) == limit or size > REPLY_BYTES:
                        following = f"{request.url.path}?{next_query(query, bounds, entries[-1]['key'], key)}"
                        break
                    entries.append({"key": key, "value": json_value(store, value)})
                    size += len(str(entries[-1]))
        block = view.clock and view.clock.number
        return JSONResponse(
            {"block": block, "position": view.position, "entries": entries, "next": following}
        )

    async def versions(self, request: Request) -> Response:
        db = Database(self._hub.serving().engine)
        store, key, limit = (
            _store(db, _required(request, "store")),
            _required(request, "key"),
            _limit(request),
        )
        entries: list[dict[str, Any]] = []
        following, size = None, 0
        async with db.view() as view:
            versions = view[store].versions(
                key, start=_number(request, "start"), stop=_number(request, "stop")
            )
            async with aclosing(versions):
                async for clock, value in versions:
                    if len(entries) == limit or size > REPLY_BYTES:
                        following = (
                            f"{request.url.path}?{urlencode({**request.query_params, 'start': clock.number})}"
                        )
                        break
                    entries.append(
                        {
                            "block": clock.number,
                            "timestamp": clock.timestamp,
                            "value": json_value(store, value),
                        }
                    )
                    size += len(str(entries[-1]))
        block = view.clock and view.clock.number
        return JSONResponse({"block": block, "key": key, "versions": entries, "next": following})

    async def deltas(self, request: Request) -> Response:
        db, query = Database(self._hub.serving().engine), request.query_params
        stores = [_store(db, name) for name in dict.fromkeys(query.getlist("store"))] or list(db.stores)
        wanted = DeltaFilter(
            query.getlist("first_segment"),
            query.getlist("last_segment"),
            query.get("prefix", ""),
            query.getlist("operation"),
        )
        form = DeltaForm(stores, wanted, _flag(request, "new_items"))
        after = request.headers.get("last-event-id") or query.get("after") or engine_of(db).published.position
        self._hub.serving().coordinator.history.events.seq_of(
            after
        )  # as a status, which stops a browser from reconnecting
        return StreamingResponse(
            self._stream(db.subscribe(stores, after=after), after, form),
            media_type="text/event-stream",
            headers={"Cache-Control": "no-store", "X-Accel-Buffering": "no"},
        )

    async def _stream(self, events: Subscription, after: str, form: DeltaForm) -> AsyncIterator[str]:
        yield f"id: {after}\n\n"  # so that a client which is cut off before any event resumes from here
        while True:
            try:
                async with asyncio.timeout(_KEEP_ALIVE_SECONDS):
                    event = await anext(events, None)
            except TimeoutError:
                yield ": waiting\n\n"
                continue
            except ShardstoreError as error:
                data = json.dumps({"error": type(error).__name__, "message": str(error)})
                yield f"event: error\ndata: {data}\n\n"
                return
            if event is None:
                return
            for chunk in chunked(_sent_event(event, form)):
                yield chunk  # which waits while the reader is behind
                await asyncio.sleep(0)


def _sent_event(event: Commit | Undo, form: DeltaForm) -> Iterator[str]:
    clock = event.clock
    start = json.dumps({"block": clock and clock.number, "block_id": clock and clock.id})[:-1]
    yield f"id: {event.position}\nevent: {'undo' if isinstance(event, Undo) else 'commit'}\n"
    yield f'data: {start}, "deltas": ['
    yield from form.json_pieces(event, between=", ")
    yield "]}\n\n"


def _names_this_machine(request: Request) -> bool:
    host = request.headers.get("host", "localhost").lower()
    return is_loopback(host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0])


def _store(db: Database, name: str) -> Store[Any]:
    return engine_of(db).schema(name).store


def _required(request: Request, name: str) -> str:
    values = request.query_params.getlist(name)
    if len(values) != 1:
        raise InputError(f"give the parameter {name} once, as in ?{name}=...")
    return values[0]


def _check_utf8(request: Request) -> None:
    """Starlette would put U+FFFD for what is not, and so answer for another key."""
    try:
        unquote_to_bytes(request.scope["query_string"]).decode()
    except UnicodeDecodeError:
        raise InputError("the parameters are not UTF-8. Percent-encode each text's UTF-8 bytes.") from None


def _limit(request: Request) -> int:
    limit = _number(request, "limit")
    if limit is not None and not 1 <= limit <= PAGE_ENTRIES_MAX:
        raise InputError(f"limit must be from 1 to {PAGE_ENTRIES_MAX}.")
    return limit or PAGE_ENTRIES_DEFAULT


def _flag(request: Request, name: str) -> bool:
    text = request.query_params.get(name, "false")
    if text not in ("true", "false"):
        raise InputError(f"{name} must be true or false, not {shown(text)}.")
    return text == "true"


def _number(request: Request, name: str) -> int | None:
    text = request.query_params.get(name)
    if text is not None and not (text.isascii() and text.isdigit() and len(text) < 20):
        raise InputError(f"{name} must be a whole number, not {shown(text)}.")
    return None if text is None else int(text)
