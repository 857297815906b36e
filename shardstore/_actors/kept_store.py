"""Reads of one store's closed keys and history, at one moment."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AsyncExitStack, aclosing
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from shardstore._actors.interfaces import Versions, no_history
from shardstore._actors.paging import PageSource, layered, source_of
from shardstore._core.kept.archive import Moment, Shortened, replaced
from shardstore._core.kept.sorted_values import SortedValues, page_of
from shardstore._core.schema import Schema
from shardstore._core.shards.ranges import Entries, KeyRange, Page
from shardstore._core.structures import ELSEWHERE, Changes
from shardstore._model.values.appended import value_size
from shardstore._model.values.limits import ORDINAL_MAX
from shardstore.errors import HistoryError

if TYPE_CHECKING:
    from shardstore._actors.durable.backing import Backing
    from shardstore._storage.base.reading import HistorySpace

VERSIONS_OF_A_PAGE = 1024
_VERSION_BYTES_OF_A_PAGE = 1 << 20


class Live(NamedTuple):
    """The store at the moment's head."""

    read: Callable[[list[str]], Awaitable[list[object]]]
    pages: Callable[[KeyRange], AsyncGenerator[Entries]]


class KeptStore:
    """As it was after block `number`, which is the moment's head or one of its history."""

    def __init__(self, schema: Schema, moment: Moment, number: int, live: Live, backing: Backing) -> None:
        self._schema = schema
        self._moment = moment
        self._number = number
        self._live = live
        self._base, self._call = backing.base, backing.call
        self._floor = moment.floors.get(schema.index, number)
        self._is_past = moment.head is not None and number < moment.head.number
        if self._is_past:
            self._check_reaches(number)

    async def read(self, keys: list[str], closed: bool = False) -> list[object]:
        values = await (self._read_at(self._number, keys) if self._is_past else self._live.read(keys))
        if closed and (missing := [at for at, value in enumerate(values) if value is None]):
            for at, row in zip(missing, await self._closed([keys[at] for at in missing]), strict=True):
                values[at] = None if row is None else row[1]
        return values

    def pages(self, wanted: KeyRange, closed: bool = False) -> AsyncGenerator[Entries]:
        return self._layered_pages(wanted, closed) if closed or self._is_past else self._live.pages(wanted)

    async def _layered_pages(self, wanted: KeyRange, closed: bool) -> AsyncGenerator[Entries]:
        async with AsyncExitStack() as stack:
            live = await stack.enter_async_context(aclosing(self._live.pages(wanted._replace(limit=None))))
            layers: list[PageSource] = [source_of(live)]
            if closed:
                layers[:0] = self._closed_page, self._recently_closed_page
            if self._is_past:
                layers += [self._recently_replaced_page, self._history_page]
            async for entries in await stack.enter_async_context(aclosing(layered(layers, wanted))):
                yield entries

    async def versions(self, key: str, start: int | None, stop: int | None) -> Versions:
        """A page of those with `start <= block < stop`."""
        moment, first = self._moment, self._floor if start is None else start
        if self._schema.index not in moment.complete:
            self._check_reaches(min(first, stop - 1) if stop else first)
        end = self._number + 1 if stop is None else min(stop, self._number + 1)
        olds, has_more = await self._call(
            self._history.olds, key, first, min(end, moment.flushed + 1), VERSIONS_OF_A_PAGE
        )
        links = await self._call(self._base.links, [number for number, _ in olds]) if olds else []
        befores = [old for _, old in olds]
        for block in () if has_more else moment.blocks(first - 1):
            has_more = len(links) >= VERSIONS_OF_A_PAGE
            if block.link.number >= end or has_more:
                break
            if (applied := (block.history or {}).get(self._schema.index)) is not None:
                changes = applied.merged()
                old = Changes.value_before([changes], key)
                if old is not ELSEWHERE and (
                    old is not None or changes.value_at(ORDINAL_MAX, key) is not None
                ):
                    links.append(block.link)
                    befores.append(old)
        if not links:
            return Versions([], [], None)
        values = [*befores[1:], *await self._read_at(links[-1].number, [key])]
        for at in reversed(range(len(values) - 1)):
            if isinstance(value := values[at], Shortened):
                values[at] = value.of(values[at + 1])
        count = _count_within(values, _VERSION_BYTES_OF_A_PAGE)
        rest = links[count - 1].number + 1 if has_more or count < len(links) else None
        return Versions([link.clock for link in links[:count]], values[:count], rest)

    def _check_reaches(self, number: int) -> None:
        if not self._schema.store.keep_history:
            raise no_history(self._schema.name, f"state at block {number}")
        if number < self._floor:
            raise HistoryError(
                f"store {self._schema.name!r} has kept its history since block {self._floor}, so block "
                f"{number} is not in it. Pick a later block, or index again."
            )

    # History.

    @cached_property
    def _history(self) -> HistorySpace:
        return self._base.history(self._schema.name)

    def _steps_after(self, number: int) -> list[Changes]:
        store = self._schema.index
        blocks = self._moment.blocks(number)
        return [block.history[store].merged() for block in blocks if block.history and store in block.history]

    @cached_property
    def _later_steps(self) -> list[Changes]:
        return self._steps_after(self._number)

    @cached_property
    def _recently_replaced(self) -> SortedValues:
        olds: dict[str, object] = {}
        for changes in reversed(self._later_steps):
            olds.update(replaced(changes, appends=False))
        return SortedValues(olds)

    async def _recently_replaced_page(self, wanted: KeyRange, count: int) -> Page:
        return page_of([self._recently_replaced], wanted, count)

    async def _read_at(self, number: int, keys: list[str]) -> list[object]:
        values = await self._call(self._history.at, keys, number, self._moment.flushed)
        return await self._completed(number, keys, values)

    async def _completed(self, number: int, keys: list[str], values: list[object]) -> list[object]:
        """Fills in what the base's rows left open, from the later blocks or the head."""
        open_places = [at for at, one in enumerate(values) if one is ELSEWHERE or isinstance(one, Shortened)]
        if open_places:
            steps = self._later_steps if number == self._number else self._steps_after(number)
            later = {keys[at]: Changes.value_before(steps, keys[at]) for at in open_places}
            unchanged = [key for key, value in later.items() if value is ELSEWHERE]
            later.update(zip(unchanged, await self._live.read(unchanged), strict=True))
            for at in open_places:
                own = values[at]
                values[at] = own.of(later[keys[at]]) if isinstance(own, Shortened) else later[keys[at]]
        return values

    async def _history_page(self, wanted: KeyRange, count: int) -> Page:
        page_at = partial(self._history.page_at, self._number, self._moment.flushed)
        keys, values, rest = await self._call(page_at, wanted, count)
        return Page(keys, await self._completed(self._number, keys, values), rest)

    # Closed keys.

    async def closing_blocks(self, keys: list[str]) -> list[int | None]:
        found = zip(await self._closed(keys), await self.read(keys), strict=True)
        return [row[0] if row is not None and live is None else None for row, live in found]

    async def _closed(self, keys: list[str]) -> list[Any]:
        """For each, the block that closed it and its value, or `None`."""
        rows = await self._call(self._base.closed(self._schema.name).get_many, keys)
        found = {
            key: row for key, row in zip(keys, rows, strict=True) if self._if_closed_by_now(row) is not None
        }
        asked = dict.fromkeys(keys).keys()
        for number, closed in self._recent_closings:
            found.update((key, (number, closed.by_key[key])) for key in asked & closed.by_key.keys())
        return list(map(found.get, keys))

    @cached_property
    def _recent_closings(self) -> list[tuple[int, SortedValues]]:
        store = self._schema.index
        blocks = (one for one in self._moment.blocks() if store in one.closed)
        return [(one.link.number, one.closed[store]) for one in blocks if one.link.number <= self._number]

    async def _recently_closed_page(self, wanted: KeyRange, count: int) -> Page:
        return page_of([closed for _, closed in self._recent_closings], wanted, count)

    def _if_closed_by_now(self, row: Any) -> object:
        """A row is the block that closed the key, and its value. A later block may be of another branch."""
        return row[1] if row is not None and row[0] <= min(self._number, self._moment.flushed) else None

    async def _closed_page(self, wanted: KeyRange, count: int) -> Page:
        keys, found, rest = await self._call(self._base.closed(self._schema.name).page, wanted, count)
        return Page(keys, list(map(self._if_closed_by_now, found)), rest)


def _count_within(values: list[object], size_max: int) -> int:
    size = 0
    for count, value in enumerate(values):
        if size > size_max:
            return count
        size += 0 if value is None else value_size(value)
    return len(values)
