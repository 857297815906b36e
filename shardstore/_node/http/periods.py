"""One windowed key over a run of its periods, open and closed."""

from contextlib import aclosing

from starlette.responses import Response

from shardstore._actors.startup import Running
from shardstore._api.database import Database
from shardstore._api.json_form import json_value
from shardstore._model.checks import shown
from shardstore._node.http.answers import Items, answer, values_of
from shardstore._node.http.query import Query
from shardstore.errors import InputError


async def periods(served: Running, query: Query) -> Response:
    store, segment, limit = query.store(served), query.required("window"), query.limit()
    windows = {window.segment: window for window in store.windows}
    if segment not in windows:
        names = ", ".join(map(shown, windows)) or "none"
        raise InputError(f"store {shown(store.name)} has no window {shown(segment)}. It has: {names}.")
    window, found, stop = windows[segment], Items(limit), query.number("stop")
    ending = f":{query.given['suffix']}" if "suffix" in query.given else ""
    async with Database(served.engine).view(query.number("block")) as view:
        current = None if view.clock is None or view.clock.timestamp is None else window.id(view.clock)
        if stop is None:
            stop = 0 if current is None else current + 1
        start = max(0, stop - limit)
        ids = {f"{segment}:{period}{ending}": period for period in range(start, stop)}
        async with aclosing(values_of(view[store], list(ids), closed=True)) as values:
            async for key, value in values:
                if value is not None:
                    period = {"id": ids[key], "starts_at": ids[key] * window.seconds, "key": key}
                    found.add_or_refuse(period | {"value": json_value(store, value)})
    return answer(view, start=start, stop=stop, current=current, periods=found.listed)
