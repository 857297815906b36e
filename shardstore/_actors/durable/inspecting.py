"""Reads a state folder as it is now, without becoming its writer. Nothing here needs an event loop."""

import itertools
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, TypeVar

from shardstore._actors.durable.backing import Backing
from shardstore._actors.engine import Engine, Layout
from shardstore._actors.interfaces import Pin, Versions, view_closed
from shardstore._actors.kept_reads import link_in_history
from shardstore._actors.kept_store import KeptStore, Live
from shardstore._actors.paging import paged
from shardstore._actors.status import Status
from shardstore._actors.summaries import digest_of, stats_of
from shardstore._core.blocks.chain import Link
from shardstore._core.blocks.queue import BlockQueue
from shardstore._core.blocks.turns import WindowTurns
from shardstore._core.schema import schemas_of
from shardstore._core.shards.group import PUBLISHED, Lookup, nowhere
from shardstore._core.shards.ranges import Entries, KeyRange, Page
from shardstore._core.structures import Counts
from shardstore._storage.checking import check_base, check_file
from shardstore._storage.reader import StateReader
from shardstore._storage.replay import EVERY_KEY, PIN, Replay, surveyed
from shardstore.errors import StateError

T = TypeVar("T")

_NARROW_REPLAYS_MAX = 2  # of a store at a block. Whoever asks more often is better served by one whole replay


@contextmanager
def inspecting(folder: Path, thorough: bool = False) -> Iterator[Engine]:
    """It takes no lock, so a writer may go on. `thorough` checks every stored byte first."""
    status = Status()
    with closing(StateReader(folder)) as reader:
        try:
            if thorough:
                check_file(reader)
            reader.let_go()
            if thorough:
                check_base(reader, reader.base)
            state = FolderState(reader, status)
            queue = BlockQueue(state.published, WindowTurns((), {}, {}), reader.settings.undo_blocks, "")
            yield Engine(state.layout, queue, status, state, state)
        finally:
            status.stop()


async def _at_once(function: Callable[..., T], /, *arguments: Any) -> T:
    return function(*arguments)


class _View(NamedTuple):
    """The state at block `number`, which the history gives if that is below `head`."""

    head: Link | None
    number: int


@dataclass
class _Held:
    """What has been replayed of one store, up to `head`."""

    head: Link | None
    whole: Replay | None = None
    narrow_replays: int = 0


class FolderState:
    """Both the backend and the reads of an engine. A store's log is replayed only once it is read."""

    is_writer = False

    def __init__(self, reader: StateReader, status: Status) -> None:
        settings = reader.settings
        self.notes = dict(settings.notes)
        self.layout = Layout(settings.catalog, schemas_of(settings.catalog.stores), settings.shards, {})
        self._reader = reader
        self._status = status
        self._survey = surveyed(reader)
        self.published = self._survey.published
        head = self.published.chain.head
        self._views = {PUBLISHED: _View(head, head.number if head else -1)}
        self._pin_numbers = itertools.count(1)
        self._backing = Backing(reader.base, _at_once, [], 0)
        # Two for each store bound the memory: one at the head, and one at the earlier block last read.
        self._held: dict[tuple[int, bool], _Held] = {}

    async def pin(self, block: int | None) -> Pin:
        chain = self.published.chain
        kept = link = chain.head if block is None else chain.find(block)
        if kept is None and block is not None:
            moment = Replay(self._reader, self._survey, chain.head, ()).moment
            link = await link_in_history(moment, chain, block, self._backing)
        number = next(self._pin_numbers)
        self._views[number] = _View(kept or chain.head, link.number if link else -1)
        position = self.published.position if link is None or link is chain.head else link.position
        return Pin(number, link.clock if link else None, position)

    def unpin(self, pin: int) -> None:
        self._views.pop(pin, None)

    async def stats(self) -> dict[str, Any]:
        schemas, head = self.layout.schemas, self.published.chain.head
        replay = Replay(self._reader, self._survey, head, range(len(schemas)))
        self._held.update({(schema.index, True): _Held(head, replay) for schema in schemas})
        counts = [[Counts(own.keys, own.bytes) for own in maps.counts([])] for maps in replay.group.maps]
        return stats_of(self.published, schemas, counts, [0] * replay.shards, 0, self.notes)

    async def digest(self) -> str:
        return await digest_of(self, await self.pin(None), self.layout.schemas)

    def lookup(self, pin: int, store: int) -> Lookup:
        return nowhere

    async def read(self, pin: int, store: int, keys: list[str], closed: bool = False) -> list[object]:
        wanted = KeyRange(min(keys), max(keys) + "\0") if keys else KeyRange("", "")
        return await self._store(pin, store, wanted).read(keys, closed)

    def pages(self, pin: int, store: int, wanted: KeyRange, closed: bool = False) -> AsyncGenerator[Entries]:
        return self._store(pin, store, KeyRange(wanted.start, wanted.stop)).pages(wanted, closed)

    async def closing_blocks(self, pin: int, store: int, keys: list[str]) -> list[int | None]:
        return await self._store(pin, store, EVERY_KEY).closing_blocks(keys)

    async def versions(self, pin: int, store: int, key: str, start: int | None, stop: int | None) -> Versions:
        return await self._store(pin, store, KeyRange(key, key + "\0")).versions(key, start, stop)

    def _store(self, pin: int, store: int, wanted: KeyRange) -> KeptStore:
        self._status.check()
        if (view := self._views.get(pin)) is None:
            raise view_closed()
        is_head = view.head is self.published.chain.head
        held = self._held.get((store, is_head))
        if held is None or held.head is not view.head:
            held = self._held[store, is_head] = _Held(view.head)
        if held.whole is None:
            if wanted != EVERY_KEY and held.narrow_replays < _NARROW_REPLAYS_MAX:
                held.narrow_replays += 1
                return self._over(Replay(self._reader, self._survey, view.head, [store], wanted), view, store)
            held.whole = Replay(self._reader, self._survey, view.head, [store])
        return self._over(held.whole, view, store)

    def _over(self, replay: Replay, view: _View, store: int) -> KeptStore:
        async def page(wanted: KeyRange, count: int) -> Page:
            self._status.check()
            return replay.over.page(PIN, store, wanted, count)

        live = Live(partial(_at_once, replay.over.read, PIN, store), partial(paged, [page]))
        return KeptStore(self.layout.schemas[store], replay.moment, view.number, live, self._backing)

    def _refuse(self, *arguments: object, **named: object) -> NoReturn:
        raise StateError(f"{self._reader.folder} was opened only to be read. Use shardstore.open to write.")

    claim = keep_note = seal = commit = abort = undo = hurry = lend_memory = feed = _refuse
