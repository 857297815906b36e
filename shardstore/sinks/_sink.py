"""Moves an output from the position that it holds to the database's head. Every output resumes by this.

Positions are opaque, so an event that is handed in cannot be placed before or after the output. It only
prompts a step. A step locks the output, reads the positions there, and takes what followed them from the
database itself. So repeats, gaps, a lost reply to a commit and a second sink all come to the same content.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from typing import Protocol

from shardstore import Clock, Commit, Database, HistoryError, InputError, UnavailableError, Undo, View
from shardstore.sinks._output import Output, TryAgain


class _Subscription(Protocol):
    def __aiter__(self) -> AsyncIterator[Commit | Undo]: ...

    async def aclose(self) -> None: ...


class Sink:
    """What `sinks.open` gives. Rows and position change in one transaction.

    After an error or a cancellation the tables are at a whole event, and the next call goes on from there.
    """

    def __init__(self, output: Output, db: Database) -> None:
        self._output = output
        self._db = db
        self._turn = asyncio.Lock()
        self._closed = False
        self._position = ""
        self._head: Clock | None = None  # at `_position`
        self._next_head: Clock | None = None  # of the step that is under way
        self._failure: Exception | None = None  # of the last step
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
        if not isinstance(event, (Commit, Undo)):
            raise InputError(f"a sink applies a Commit or an Undo, not a {type(event).__name__}.")
        self._check_open()
        if not self._has(event):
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
        return f"<Sink {self._output.place} position={self._position!r}>"

    def _has(self, event: Commit | Undo) -> bool:
        """Whether the last step is known to have taken it."""
        return event.position in self._covered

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

    async def _start(self) -> None:
        try:
            async with self._output.transaction():
                await self._output.prepare()
                reached = await self._step()
        except TryAgain:
            await self._drop_feed()
            return await self._start()
        self._position, self._covered = reached
        self._head = self._next_head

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
                await self._output.close()

    def _check_open(self) -> None:
        if self._closed:
            raise UnavailableError(f"sink {self._output.place} is closed. Use it inside its `async with`.")

    async def _catch_up(self) -> None:
        async with self._turn:
            self._check_open()
            await self._advance()

    async def _advance(self) -> None:
        try:
            async with self._output.transaction():
                position, covered = await self._step()
                self._attempted = position
        except BaseException as error:
            await self._drop_feed()
            if isinstance(error, TryAgain):
                return await self._advance()
            if isinstance(error, Exception):
                self._failure = error
            raise
        self._position, self._covered = position, covered
        self._head, self._failure = self._next_head, None

    async def _drop_feed(self) -> None:
        feed, self._feed = self._feed, None
        if feed is not None:
            await feed.aclose()

    async def _step(self) -> tuple[str, set[str]]:
        """Returns the new position, and those of the events that led to it."""
        positions = await self._output.positions()
        if positions != {self._position}:
            await self._drop_feed()
        async with AsyncExitStack() as stack:
            try:
                # Pinned under the output's lock, so that no other sink can have gone beyond it.
                view = await stack.enter_async_context(self._db.view())
            except UnavailableError:
                if self._feed is None:
                    raise
                return await self._finish(self._feed)
            covered, self._next_head = {view.position}, view.clock
            feed = self._feed
            if feed is None:
                self._feed = self._subscribe(view.position)
            for position in positions - {view.position}:
                events = await self._events_between(position, view.position, feed)
                if events is None:
                    await self._skip(position, view)
                else:
                    await self._output.write(position, events)
                    covered.update([event.position for event in events])
            return view.position, covered

    def _subscribe(self, after: str) -> _Subscription:
        return self._db.subscribe(self._output.stores, after=after)

    async def _events_between(
        self, start: str | None, end: str, feed: _Subscription | None
    ) -> list[Commit | Undo] | None:
        """`None` if the database does not have them. A `feed` stands at `start`, and is left at `end`."""
        if feed is not None:
            if (events := await _read(feed, end, self._output)) is not None:
                return events
            await self._drop_feed()
            self._feed = self._subscribe(end)
        return None if start is None else await events_between(self._db, self._output, start, end)

    async def _finish(self, feed: _Subscription) -> tuple[str, set[str]]:
        """A closed database gives no view, but a subscription still yields the last events."""
        try:
            events = [event async for event in feed]
        except HistoryError:
            raise _closed_early(self._output) from None
        if not events:
            return self._position, self._covered
        await self._output.write(self._position, events)
        return events[-1].position, {event.position for event in events}

    async def _skip(self, position: str | None, view: View) -> None:
        is_running = bool(self._position)
        if is_running and position not in (self._position, self._attempted):
            raise self._output.taken_over(position)
        await self._output.skip_to(position, view, is_own=is_running)


async def events_between(db: Database, output: Output, start: str, end: str) -> list[Commit | Undo] | None:
    """Those after `start`, up to and including `end`; `None` if the database does not have them."""
    if start == end:
        return []
    async with aclosing(db.subscribe(output.stores, after=start)) as feed:
        return await _read(feed, end, output)


async def _read(feed: _Subscription, end: str, output: Output) -> list[Commit | Undo] | None:
    events = []
    with suppress(HistoryError):
        async for event in feed:
            events.append(event)
            if event.position == end:
                return events
        raise _closed_early(output)
    return None


def _closed_early(output: Output) -> UnavailableError:
    return UnavailableError(
        f"sink {output.place}: the database closed before the sink had caught up. Open both again."
    )


@asynccontextmanager
async def running(output: Output, db: Database) -> AsyncIterator[Sink]:
    """Entering brings the output up to the head."""
    sink = Sink(output, db)
    try:
        await sink._start()
        yield sink
    finally:
        await sink._close()
