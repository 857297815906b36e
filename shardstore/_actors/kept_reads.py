"""The shards' reads, and above them what the folder keeps: closed keys, and earlier blocks."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from shardstore._actors.interfaces import LiveReads, Versions, view_closed
from shardstore._actors.kept_store import KeptStore, Live
from shardstore._core.blocks.chain import Chain, Link
from shardstore._core.kept.archive import Moment
from shardstore._core.schema import Schema
from shardstore._core.shards.group import Lookup, nowhere
from shardstore._core.shards.ranges import Entries, KeyRange
from shardstore.errors import HistoryError

if TYPE_CHECKING:
    from shardstore._actors.durable.backing import Backing


class _View(NamedTuple):
    """A pin of the moment's head, which stands for block `number`."""

    moment: Moment
    number: int
    is_past: bool
    stores: dict[int, KeptStore]


class KeptReads:
    def __init__(self, live: LiveReads, schemas: list[Schema], backing: Backing | None) -> None:
        self._live = live
        self._schemas = schemas
        self._backing = backing
        self._views: dict[int, _View] = {}

    def attach(self, pin: int, moment: Moment, link: Link | None) -> None:
        """`pin` holds the moment's head. From now on it gives the state at `link`, which may be earlier."""
        self._views[pin] = _View(moment, link.number if link else -1, link is not moment.head, {})

    async def link_at(self, moment: Moment, chain: Chain, number: int) -> Link:
        return await link_in_history(moment, chain, number, self._backing)

    def lookup(self, pin: int, store: int) -> Lookup:
        return nowhere if self._is_past(pin) else self._live.lookup(pin, store)

    async def read(self, pin: int, store: int, keys: list[str], closed: bool = False) -> list[object]:
        if closed or self._is_past(pin):
            return await self._store(pin, store).read(keys, closed)
        return await self._live.read(pin, store, keys)

    def pages(self, pin: int, store: int, wanted: KeyRange, closed: bool = False) -> AsyncGenerator[Entries]:
        if closed or self._is_past(pin):
            return self._store(pin, store).pages(wanted, closed)
        return self._live.pages(pin, store, wanted)

    async def closing_blocks(self, pin: int, store: int, keys: list[str]) -> list[int | None]:
        return await self._store(pin, store).closing_blocks(keys)

    async def versions(self, pin: int, store: int, key: str, start: int | None, stop: int | None) -> Versions:
        return await self._store(pin, store).versions(key, start, stop)

    def unpin(self, pin: int) -> None:
        self._views.pop(pin, None)
        self._live.unpin(pin)

    def _is_past(self, pin: int) -> bool:
        return pin in self._views and self._views[pin].is_past

    def _store(self, pin: int, store: int) -> KeptStore:
        view = self._views.get(pin)
        if view is None:
            raise view_closed()
        if store not in view.stores:
            assert self._backing is not None
            live = Live(partial(self._live.read, pin, store), partial(self._live.pages, pin, store))
            schema, moment = self._schemas[store], view.moment
            view.stores[store] = KeptStore(schema, moment, view.number, live, self._backing)
        return view.stores[store]


async def link_in_history(moment: Moment, chain: Chain, number: int, backing: Backing | None) -> Link:
    """The last block at or below a number that is not among the kept blocks."""
    _check_in_history(moment, chain, number)
    assert backing is not None
    link = moment.last_link(number) or await backing.call(backing.base.last_link, min(number, moment.flushed))
    assert link is not None
    return link


def _check_in_history(moment: Moment, chain: Chain, number: int) -> None:
    if moment.head is None:
        raise HistoryError(f"block {number} is not among the kept blocks (none yet). Pick one of those.")
    kept, head = f"from {chain.links[0].number} to {moment.head.number}", moment.head.number
    if not moment.floors:
        raise HistoryError(
            f"block {number} is not among the kept blocks ({kept}). "
            "Pick one of those, or declare the store with keep_history=True."
        )
    if not min(moment.floors.values()) <= number <= head:
        raise HistoryError(
            f"block {number} is not among the kept blocks ({kept}), nor in the history "
            f"(from {min(moment.floors.values())} to {head}). Pick one of those."
        )
