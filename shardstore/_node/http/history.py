"""A key's history: each of its versions, or its value at evenly spaced blocks."""

from contextlib import aclosing
from typing import Any
from urllib.parse import urlencode

from starlette.responses import JSONResponse, Response

from shardstore._actors.interfaces import no_history
from shardstore._actors.startup import Running
from shardstore._api.database import Database
from shardstore._api.json_form import json_value
from shardstore._model.clock import Clock
from shardstore._model.store import Store
from shardstore._node.http.answers import Items
from shardstore._node.http.query import Query
from shardstore.errors import InputError


async def versions(served: Running, query: Query) -> Response:
    store, key, found, following = query.store(served), query.required("key"), Items(query.limit()), None
    async with Database(served.engine).view() as view:
        each = view[store].versions(key, start=query.number("start"), stop=query.number("stop"))
        async with aclosing(each):
            async for clock, value in each:
                if found.is_full:
                    following = f"{query.path}?{urlencode({**query.given, 'start': clock.number})}"
                    break
                found.add(_version(store, clock, value))
    block = view.clock and view.clock.number
    return JSONResponse({"block": block, "key": key, "versions": found.listed, "next": following})


async def samples(served: Running, query: Query) -> Response:
    db, store, key = Database(served.engine), query.store(served), query.required("key")
    start, stop, limit = query.number("start"), query.number("stop"), query.limit()
    if start is None:
        raise InputError("give the first block to sample, as in ?start=19000000")
    if not store.keep_history:
        raise no_history(store.name, "samples")
    head, found = db.head, Items(limit)
    last = -1 if head is None else head.number if stop is None else min(head.number, stop - 1)
    first = start if head is None else max(start, served.engine.published.chain.first_number)
    for number in _spread(first, last, limit):
        async with db.view(number) as view:
            assert view.clock is not None
            if not found.listed or found.listed[-1]["block"] != view.clock.number:  # numbers may have gaps
                found.add_or_refuse(_version(store, view.clock, await view[store].get(key)))
    return JSONResponse({"block": head and head.number, "key": key, "samples": found.listed})


def _spread(first: int, last: int, limit: int) -> list[int]:
    """It ends with `last`, and starts with `first` if there is room for two."""
    count = min(limit, last - first + 1)
    return [last - (last - first) * at // max(count - 1, 1) for at in reversed(range(count))]


def _version(store: Store[Any], clock: Clock, value: Any) -> dict[str, Any]:
    return {"block": clock.number, "timestamp": clock.timestamp, "value": json_value(store, value)}
