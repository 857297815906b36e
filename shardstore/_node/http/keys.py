"""Reading keys: one, several, or a range."""

from contextlib import aclosing
from itertools import groupby
from operator import itemgetter

from starlette.responses import JSONResponse, Response

from shardstore._actors.startup import Running
from shardstore._api.database import Database
from shardstore._api.json_form import json_value
from shardstore._node.http.answers import Items, answer, values_of
from shardstore._node.http.paging import next_query, scan_bounds
from shardstore._node.http.query import LIMIT_MAX, Query
from shardstore.errors import InputError


async def get(served: Running, query: Query) -> Response:
    store, key = query.store(served), query.required("key")
    async with Database(served.engine).view(query.number("block")) as view:
        value = await view[store].get(key, closed=query.flag("closed"))
    body = {"block": view.clock and view.clock.number, "key": key, "value": json_value(store, value)}
    return JSONResponse(body, 404 if value is None else 200)


async def get_many(served: Running, query: Query) -> Response:
    names, keys, closed = query.given.getlist("store"), query.given.getlist("key"), query.flag("closed")
    if not 1 <= len(keys) <= LIMIT_MAX:
        raise InputError(f"give the parameter key 1 to {LIMIT_MAX} times, as in ?key=a&key=b")
    if len(names) not in (1, len(keys)):
        raise InputError(f"give the parameter store once, or once for each of the {len(keys)} keys.")
    entries = Items(LIMIT_MAX)
    asked = zip(names * len(keys) if len(names) == 1 else names, keys, strict=True)
    async with Database(served.engine).view(query.number("block")) as view:
        for name, pairs in groupby(asked, itemgetter(0)):
            store = served.engine.schema(name).store
            async with aclosing(values_of(view[store], [key for _, key in pairs], closed)) as found:
                async for key, value in found:
                    entries.add_or_refuse({"store": name, "key": key, "value": json_value(store, value)})
    return answer(view, entries=entries.listed)


async def scan(served: Running, query: Query) -> Response:
    store, entries, bounds = query.store(served), Items(query.limit()), scan_bounds(query.given)
    reverse, closed, following = query.flag("reverse"), query.flag("closed"), None
    async with Database(served.engine).view(query.number("block")) as view:
        found = view[store].scan(
            bounds.prefix,
            start=bounds.start,
            stop=bounds.stop,
            reverse=reverse,
            limit=entries.room + 1,
            closed=closed,
        )
        async with aclosing(found):
            async for key, value in found:
                if entries.is_full:
                    following = (
                        f"{query.path}?{next_query(query.given, bounds, entries.listed[-1]['key'], key)}"
                    )
                    break
                entries.add({"key": key, "value": json_value(store, value)})
    return answer(view, entries=entries.listed, next=following)
