"""Commits and undos as server-sent events."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from typing import Any

from starlette.responses import Response, StreamingResponse

from shardstore._actors.startup import Running
from shardstore._actors.status import closed
from shardstore._api.database import Database
from shardstore._api.deltas import Deltas
from shardstore._api.events import Commit, Subscription, Undo
from shardstore._api.json_form import DeltaFilter, DeltaForm, chunked
from shardstore._model.clock import Clock
from shardstore._model.store import Store
from shardstore._node.http.query import Query
from shardstore.errors import ShardstoreError

_KEEP_ALIVE_SECONDS = 15
_REPLACED = "the state that this stream followed is closed, as after a rebuild. Connect again."

_Group = tuple[Clock, Store[Any], Deltas[Any]]


async def deltas(served: Running, query: Query) -> Response:
    db, given = Database(served.engine), query.given
    named = [served.engine.schema(name).store for name in dict.fromkeys(given.getlist("store"))]
    wanted = DeltaFilter(
        given.getlist("first_segment"),
        given.getlist("last_segment"),
        given.get("prefix", ""),
        given.getlist("operation"),
    )
    form = DeltaForm(named or db.stores, wanted, query.flag("new_items"))
    limit = query.limit() if "limit" in given else None
    after = query.request.headers.get("last-event-id") or given.get("after")
    after = after or served.engine.published.position
    served.coordinator.history.events.seq_of(after)  # as a status, which stops a browser from reconnecting
    return StreamingResponse(
        _stream(db.subscribe(form.stores, after=after), after, form, limit),
        media_type="text/event-stream",
        headers={"Cache-Control": "no-store", "X-Accel-Buffering": "no"},
    )


async def _stream(events: Subscription, after: str, form: DeltaForm, limit: int | None) -> AsyncIterator[str]:
    yield f"id: {after}\n\n"  # so that a client which is cut off before any event resumes from here
    while True:
        try:
            async with asyncio.timeout(_KEEP_ALIVE_SECONDS):
                event = await anext(events, None)
        except TimeoutError:
            yield ": waiting\n\n"
            continue
        except ShardstoreError as error:
            message = _REPLACED if error.args == closed().args else str(error)
            data = json.dumps({"error": type(error).__name__, "message": message})
            yield f"event: error\ndata: {data}\n\n"
            return
        if event is None:
            return
        for chunk in chunked(_sent_event(event, form, limit)):
            yield chunk  # which waits while the reader is behind
            await asyncio.sleep(0)


def _sent_event(event: Commit | Undo, form: DeltaForm, limit: int | None) -> Iterator[str]:
    clock = event.clock
    fields = {"block": clock and clock.number, "block_id": clock and clock.id}
    if limit is not None:
        form, fields["omitted"] = _last_deltas(event, form, limit)
    yield f"id: {event.position}\nevent: {'undo' if isinstance(event, Undo) else 'commit'}\n"
    yield f'data: {json.dumps(fields)[:-1]}, "deltas": ['
    yield from form.json_pieces(event, between=", ")
    yield "]}\n\n"


@dataclass(frozen=True)
class _Picked(DeltaForm):
    """The form of one event, whose deltas are chosen already."""

    picked: list[_Group] = field(default_factory=list)

    def groups(self, event: Commit | Undo) -> Iterator[_Group]:
        return iter(self.picked)


def _last_deltas(event: Commit | Undo, form: DeltaForm, limit: int) -> tuple[DeltaForm, int]:
    """With the number of those before them."""
    picked, omitted = [], 0
    for clock, store, own in reversed(list(form.groups(event))):
        cut = max(0, len(own) - limit)
        picked.append((clock, store, own[cut:] if cut else own))
        limit, omitted = limit - (len(own) - cut), omitted + cut
    return _Picked(form.stores, form.wanted, form.new_items, picked[::-1]), omitted
