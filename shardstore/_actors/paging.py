"""Reads a range in pages, from one source or merged from several."""

import asyncio
from bisect import bisect_left
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing

from shardstore._core.shards.ranges import Entries, KeyRange, Page

PageSource = Callable[[KeyRange, int], Awaitable[Page]]  # with the most keys that are wanted

_FIRST_PAGE_KEYS = 128  # many scans stop early
PAGE_KEYS = 2048
_ABOVE_EVERY_KEY = "\U0010ffff" * 8193  # longer than a key may be


async def paged(sources: list[PageSource], wanted: KeyRange) -> AsyncGenerator[Entries]:
    runs = [_Run(source, wanted) for source in sources]
    left, size = wanted.limit, min(_FIRST_PAGE_KEYS, PAGE_KEYS)
    while left != 0:
        for run in runs:
            await run.fill(size if left is None else min(size, left))
        keys, values = _take_ready(runs, wanted.reverse)
        if left is not None:
            keys, values = keys[:left], values[:left]
            left -= len(keys)
        yield keys, values
        runs = [run for run in runs if run.keys or run.rest is not None]
        if not runs or left == 0:
            return
        size = min(size * 2, PAGE_KEYS)
        await asyncio.sleep(0)


async def layered(layers: list[PageSource], wanted: KeyRange) -> AsyncGenerator[Entries]:
    """Where layers have the same key, the later one's value holds. `None` takes the key away."""
    left = wanted.limit
    if left == 0:
        return
    async with aclosing(paged(layers, wanted._replace(limit=None))) as pages:
        async for keys, values in pages:
            present = [at for at, value in enumerate(values) if value is not None][:left]
            yield [keys[at] for at in present], [values[at] for at in present]
            if left is not None and (left := left - len(present)) == 0:
                return


def source_of(pages: AsyncGenerator[Entries]) -> PageSource:
    """`pages` must be of the range that the source will be asked for."""

    async def page(wanted: KeyRange, count: int) -> Page:
        if (entries := await anext(pages, None)) is None:
            return Page([], [], None)
        return Page(*entries, wanted.past(entries[0][-1]) if entries[0] else wanted)

    return page


class _Run:
    """One source's side: entries not yet given, in ascending order, and the range not yet read."""

    def __init__(self, source: PageSource, wanted: KeyRange) -> None:
        self.rest: KeyRange | None = wanted
        self.keys: list[str] = []
        self._values: list[object] = []
        self._source = source
        self._reverse = wanted.reverse

    async def fill(self, count: int) -> None:
        if not self.keys and self.rest is not None:
            self.keys, self._values, self.rest = await self._source(self.rest, count)
            if self._reverse:
                self.keys.reverse()
                self._values.reverse()

    def take(self, frontier: str | None) -> Entries:
        keys, values = self.keys, self._values
        cut = (0 if self._reverse else len(keys)) if frontier is None else bisect_left(keys, frontier)
        below, above = (keys[:cut], values[:cut]), (keys[cut:], values[cut:])
        self.keys, self._values = below if self._reverse else above
        return above if self._reverse else below


def _take_ready(runs: list[_Run], reverse: bool) -> Entries:
    """The entries that no source's unread keys can come before."""
    rests = [run.rest for run in runs if run.rest is not None]
    if reverse:
        frontier = max((_ABOVE_EVERY_KEY if rest.stop is None else rest.stop for rest in rests), default=None)
    else:
        frontier = min((rest.start for rest in rests), default=None)
    taken = [(keys, values) for keys, values in (run.take(frontier) for run in runs) if keys]
    if len(taken) == 1:
        keys, values = taken[0]
        return (keys[::-1], values[::-1]) if reverse else (keys, values)
    merged: dict[str, object] = {}
    for keys, values in taken:
        merged.update(zip(keys, values, strict=True))
    keys = sorted(merged, reverse=reverse)
    return keys, [merged[key] for key in keys]
