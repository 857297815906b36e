"""One level of a store's keys, as a folder is one level of files. Its cost follows the page, not the keys."""

from starlette.responses import Response

from shardstore._actors.startup import Running
from shardstore._api.database import Database
from shardstore._api.json_form import json_value
from shardstore._node.http.answers import Items, answer
from shardstore._node.http.paging import next_query, scan_bounds
from shardstore._node.http.query import Query
from shardstore._node.http.walking import Walk


async def segments(served: Running, query: Query) -> Response:
    store, entries, bounds = query.store(served), Items(query.limit()), scan_bounds(query.given)
    last, following = "", None
    async with Database(served.engine).view(query.number("block")) as view:
        walk = Walk(view[store], bounds, query.flag("reverse"), query.flag("closed"))
        while (entry := await walk.peek()) is not None:
            key, value = entry
            if entries.is_full:
                following = f"{query.path}?{next_query(query.given, bounds, last, key)}"
                break
            colon = key.find(":", len(bounds.prefix))
            if colon < 0:
                entries.add({"key": (last := key), "value": json_value(store, value)})
                walk.step()
            else:
                entries.add({"prefix": (last := key[: colon + 1])})
                walk.leap(last)
    return answer(view, entries=entries.listed, next=following)
