"""Moves a target's tables from the position that they hold to the database's head.

Positions are opaque, so an event that is handed in cannot be placed before or after the tables. It only
prompts a step. A step locks the target, reads the positions there, and takes what followed them from the
database itself. So repeats, gaps, a lost reply to a commit and a second sink all come to the same rows.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any, Protocol

import structlog

from shardstore import (
    Commit,
    Database,
    HistoryError,
    InputError,
    StateError,
    Store,
    UnavailableError,
    Undo,
    View,
)
from shardstore.sinks._catalog import Catalog, Mark
from shardstore.sinks._changes import Changes
from shardstore.sinks._connection import Connection
from shardstore.sinks._table import SinkTable

_LOGGER = logging.getLogger("shardstore.sinks")
_LOGGER.addHandler(logging.NullHandler())
_log = structlog.wrap_logger(_LOGGER, wrapper_class=structlog.stdlib.BoundLogger)


class _Subscription(Protocol):
    def __aiter__(self) -> AsyncIterator[Commit | Undo]: ...

    async def aclose(self) -> None: ...


class Sink:
    """What `sinks.open` gives. Rows and position change in one transaction.

    After an error or a cancellation the tables are at a whole event, and the next call goes on from there.
    """

    def __init__(self, connection: Connection, db: Database) -> None:
        self._connection = connection
        self._db = db
        self._catalog = Catalog(connection)
        self._tables: list[SinkTable] = []
        self._turn = asyncio.Lock()
        self._closed = False
        self._position = ""
        self._attempted = ""  # the position of a commit whose outcome may be unknown
        self._covered: set[str] = set()  # the events of the last step
        self._feed: _Subscription | None = None  # stands at `_position`, and outlasts the database
        self._prompts: list[_Subscription] = []

    @property
    def position(self) -> str:
        """The position of the last event that this sink has seen committed to its tables."""
        return self._position

    async def apply(self, event: Commit | Undo) -> None:
        """Return once the tables hold `event`, an event of the sink's database, and all before it.

        Pass it to `Pipeline.run` as `on_event`. Events that the database has committed since go into the
        same transaction. An event may be given twice, late or not at all: each takes effect once.
        """
        if not isinstance(event, Commit | Undo):
            raise InputError(f"a sink applies a Commit or an Undo, not a {type(event).__name__}.")
        self._check_open()
        if event.position not in self._covered:
            await self._catch_up()

    async def follow(self) -> None:
        """Apply every event, until the database closes or the sink's `async with` ends.

        It never holds the database back. If it falls behind the kept events it refills the tables from a
        view, and misses the windows that closed meanwhile; `on_event=sink.apply` misses none.
        Raises `UnavailableError` if the database is lost, or closes with events that can no longer be had.
        """
        self._check_open()
        try:
            while not await self._follow_until_behind():
                pass
        except UnavailableError:
            if not self._closed:
                raise

    def __repr__(self) -> str:
        return f"<Sink {self._connection.place} position={self._position!r}>"

    async def _follow_until_behind(self) -> bool:
        """Whether the events came to their end."""
        try:
            prompts = self._db.subscribe([])
        except UnavailableError:
            await self._catch_up()
            return True
        self._prompts.append(prompts)
        try:
            await self._catch_up()
            async for event in prompts:
                await self.apply(event)
        except HistoryError:
            return False
        finally:
            self._prompts.remove(prompts)
            await prompts.aclose()
        return True

    async def _start(self, stores: Sequence[Store[Any]], keep_closed: bool) -> None:
        async with self._connection.transaction():
            self._tables = await self._catalog.prepare(stores, keep_closed)
            self._position, self._covered = await self._step()

    async def _close(self) -> None:
        self._closed = True
        # Even if this is cancelled, the connection must outlast another task's transaction.
        self._releasing = asyncio.create_task(self._release(), name="shardstore sink closing")
        await asyncio.shield(self._releasing)

    async def _release(self) -> None:
        async with self._turn:
            try:
                for prompts in list(self._prompts):
                    await prompts.aclose()
                await self._drop_feed()
            finally:
                await self._connection.close()

    def _check_open(self) -> None:
        if self._closed:
            raise UnavailableError(
                f"sink {self._connection.place} is closed. Use it inside its `async with`."
            )

    async def _catch_up(self) -> None:
        async with self._turn:
            self._check_open()
            try:
                async with self._connection.transaction():
                    position, covered = await self._step()
                    self._attempted = position
            except BaseException:
                await self._drop_feed()
                raise
            self._position, self._covered = position, covered

    async def _drop_feed(self) -> None:
        feed, self._feed = self._feed, None
        if feed is not None:
            await feed.aclose()

    async def _step(self) -> tuple[str, set[str]]:
        """Returns the new position, and those of the events that led to it."""
        marks = dict(zip(self._tables, await self._catalog.marks(self._tables), strict=True))
        positions = {mark.position for mark in marks.values()}
        if positions != {self._position}:
            await self._drop_feed()
        async with AsyncExitStack() as stack:
            try:
                # Pinned under the target's lock, so that no other sink can have gone beyond it.
                view = await stack.enter_async_context(self._db.view())
            except UnavailableError:
                if self._feed is None:
                    raise
                return await self._finish(self._feed, marks)
            covered = {view.position}
            feed = self._feed
            if feed is None:
                self._feed = self._subscribe(view.position)
            for position in positions - {view.position}:
                group = {table: mark for table, mark in marks.items() if mark.position == position}
                events = await self._events_between(position, view.position, feed)
                if events is None:
                    await self._refill(group, position, view)
                else:
                    await self._write(group, events)
                    covered.update(event.position for event in events)
            return view.position, covered

    def _subscribe(self, after: str) -> _Subscription:
        return self._db.subscribe([table.store.name for table in self._tables], after=after)

    async def _events_between(
        self, start: str | None, end: str, feed: _Subscription | None
    ) -> list[Commit | Undo] | None:
        """`None` if the database does not have them. A `feed` stands at `start`, and is left at `end`."""
        if feed is not None:
            if (events := await self._read(feed, end)) is not None:
                return events
            await self._drop_feed()
            self._feed = self._subscribe(end)
        if start is None:
            return None
        fresh = self._subscribe(start)
        try:
            return await self._read(fresh, end)
        finally:
            await fresh.aclose()

    async def _read(self, feed: _Subscription, end: str) -> list[Commit | Undo] | None:
        events = []
        with suppress(HistoryError):
            async for event in feed:
                events.append(event)
                if event.position == end:
                    return events
            raise self._closed_early()
        return None

    async def _finish(self, feed: _Subscription, marks: dict[SinkTable, Mark]) -> tuple[str, set[str]]:
        """A closed database gives no view, but a subscription still yields the last events."""
        try:
            events = [event async for event in feed]
        except HistoryError:
            raise self._closed_early() from None
        if not events:
            return self._position, self._covered
        await self._write(marks, events)
        return events[-1].position, {event.position for event in events}

    def _closed_early(self) -> UnavailableError:
        return UnavailableError(
            f"sink {self._connection.place}: the database closed before the sink had caught up. "
            "Open both again."
        )

    async def _write(self, marks: dict[SinkTable, Mark], events: list[Commit | Undo]) -> None:
        for table, mark in marks.items():
            changes = Changes(table.store, mark.keep_closed, mark.timestamp)
            for event in events:
                changes.add(event)
            await table.write(changes)
        await self._catalog.move(list(marks), events[-1].position, events[-1].clock)

    async def _refill(self, marks: dict[SinkTable, Mark], position: str | None, view: View) -> None:
        place = self._connection.place
        if self._position and position not in (self._position, self._attempted):
            raise StateError(
                f"sink {place}: another writer has taken over table {next(iter(marks)).name!r}. "
                "Give each database a file or schema of its own, or stop the other and open this sink again."
            )
        if position is not None:
            archives = [table.name for table, mark in marks.items() if mark.keep_closed]
            reason = "refilling the sink: its position is too old, or of another database"
            if archives:
                _log.warning(reason, sink=place, may_miss_closed_windows=archives)
            else:
                _log.info(reason, sink=place)
        for table, mark in marks.items():
            await table.refill(view, mark.keep_closed)
        await self._catalog.move(list(marks), view.position, view.clock)
