"""Commits and undos, as subscribers see them."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar, overload

from shardstore._actors.engine import Engine
from shardstore._actors.interfaces import Feed
from shardstore._actors.open_block import NO_CHANGES
from shardstore._api.deltas import Deltas
from shardstore._core.blocks.jobs import Event
from shardstore._core.presenting import presented
from shardstore._core.structures import Changes
from shardstore._model.clock import Clock
from shardstore._model.store import Store
from shardstore._model.values.codec import unpack_records
from shardstore.errors import InputError

V = TypeVar("V")


class _Event:
    __slots__ = ("_engine", "_event", "_stores")

    def __init__(self, engine: Engine, event: Event, stores: list[int] | None = None) -> None:
        self._engine = engine
        self._event = event
        self._stores = stores

    @property
    def position(self) -> str:
        """Opaque text. `subscribe(after=position)` yields exactly the events that followed this one."""
        return self._event.position

    @overload
    def deltas(self, store: Store[V]) -> Deltas[V]: ...
    @overload
    def deltas(self, store: str) -> Deltas[Any]: ...
    def deltas(self, store: Store[Any] | str) -> Deltas[Any]:
        """The changes to one store. Those of an undo are the inverse changes, newest first."""
        schema = self._engine.schema(store)
        index = schema.index
        if self._stores is not None and index not in self._stores:
            raise InputError(f"this subscription leaves out store {schema.name!r}. Name it in subscribe().")
        blocks = [block.by_store[index] for block in self._event.blocks if index in block.by_store]
        if self._event.is_undo:
            return Deltas(schema, Changes.inverse([applied.merged() for applied in blocks]))
        return Deltas(schema, blocks[0] if blocks else NO_CHANGES)

    @staticmethod
    def _stored(events: Sequence[_Event], store: str) -> StoredChanges:
        """Of events of one database, whose subscription has this store. It makes no object for a delta."""
        schema = events[0]._engine.schema(store)
        index, present = schema.index, schema.present_once
        read = partial(presented, present) if present is None or schema.appends else unpack_records
        keys, olds, news, _ = changes = StoredChanges([], [], [], read)
        for event in events:
            own = event._event
            applied = event.deltas(store)._applied if own.is_undo else own.blocks[0].by_store.get(index)
            if applied is not None:
                _, more_keys, more_olds, more_news = applied.merged().columns()
                keys += more_keys
                olds += more_olds
                news += more_news
        return changes

    def __repr__(self) -> str:
        return f"<{type(self).__name__} clock={self._event.head} position={self.position!r}>"


class Commit(_Event):
    """A block was committed."""

    __slots__ = ()

    @property
    def clock(self) -> Clock:
        """The block, which is the head afterwards."""
        return self._event.blocks[0].clock


class Undo(_Event):
    """Blocks were undone."""

    __slots__ = ()

    @property
    def clock(self) -> Clock | None:
        """The head afterwards, or `None` if the database is empty again."""
        return self._event.head

    def _by_block(self) -> list[tuple[Clock, Undo]]:
        """Each undone block, newest first, with its share of this event."""
        event = self._event
        return [
            (one.clock, Undo(self._engine, event._replace(blocks=[one]), self._stores))
            for one in event.blocks
        ]


def public_event(engine: Engine, event: Event, stores: list[int] | None = None) -> Commit | Undo:
    return Undo(engine, event, stores) if event.is_undo else Commit(engine, event, stores)


class StoredChanges(NamedTuple):
    """For sinks: a store's changes in a run of events, as columns. A value is `None` where a key is absent.

    `read` gives stored values as a caller gets them, except that a typed record may stay a dict.
    """

    keys: list[str]
    olds: list[Any]
    news: list[Any]
    read: Callable[[list[Any]], list[Any]]


class Subscription(AsyncIterator[Commit | Undo]):
    """Yields each event until the database closes. Cancelling the wait for an event loses none."""

    def __init__(self, engine: Engine, feed: Feed, stores: list[int]) -> None:
        self._engine = engine
        self._feed = feed
        self._stores = stores

    async def __anext__(self) -> Commit | Undo:
        event = await self._feed.next()
        if event is None:
            raise StopAsyncIteration
        return public_event(self._engine, event, self._stores)

    async def aclose(self) -> None:
        """End the subscription. Dropping the last reference to it does so too."""
        self._feed.close()

    def __del__(self) -> None:
        self._feed.abandon()
