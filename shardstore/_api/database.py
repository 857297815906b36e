"""Stores that advance together, one whole block at a time."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

from shardstore._actors.engine import Engine
from shardstore._api.block import Block
from shardstore._api.events import Subscription, Undo
from shardstore._api.table import Tables, View
from shardstore._core.shards.group import PUBLISHED
from shardstore._model.checks import plain_text, shown, whole_number
from shardstore._model.clock import Clock
from shardstore._model.store import Store
from shardstore.errors import InputError

_READS_OF_A_QUESTION = 50


class Database(Tables):
    """What `shardstore.open` and `shardstore.connect` give. `db[store]` is a store's `Table`."""

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine, PUBLISHED)

    @property
    def stores(self) -> tuple[Store[Any], ...]:
        """The stores, in the order declared."""
        return self._engine.layout.catalog.stores

    @property
    def head(self) -> Clock | None:
        """The last committed block, or `None` if there is none."""
        return self._engine.published.head

    @property
    def cursor(self) -> str | None:
        """The text that was committed with the head."""
        head = self._engine.published.chain.head
        return None if head is None else head.cursor

    @property
    def history(self) -> tuple[Clock, ...]:
        """The blocks that can be undone to or viewed, oldest first, ending with the head."""
        return tuple(link.clock for link in self._engine.published.chain.links)

    @property
    def _notes(self) -> Mapping[str, Any]:
        """For sinks, which do not know the engine."""
        return self._engine.notes

    @property
    def _undo_blocks(self) -> int:
        return self._engine.queue.undo_blocks

    def block(self, clock: Clock, *, cursor: str | None = None, wait: bool = True) -> Block:
        """A block to enter with `async with`. Entering checks that it follows the last one submitted.

        `cursor` is any text to commit with it, such as a source's place. With `wait=False` the block is
        queued when its body ends; if it then fails, `block` and `undo` raise its error until the
        writing task has had it from `drain`.
        """
        if not isinstance(clock, Clock):
            raise InputError(f"a block needs a Clock, not {shown(clock)}. Write Clock(number).")
        if cursor is not None:
            cursor = plain_text(f"the cursor of block {clock.number}", cursor)
        return Block(self._engine, clock, cursor, wait)

    def view(self, block: int | None = None) -> AbstractAsyncContextManager[View]:
        """Pin the head, or the block of this number in `history`, for the length of an `async with`.

        Stores with `keep_history` can be read at any earlier number too: after the last block at or below it.
        """
        return self._view(None if block is None else whole_number("a view's block", block, 0))

    @asynccontextmanager
    async def _view(self, block: int | None) -> AsyncIterator[View]:
        await self._engine.pace(_READS_OF_A_QUESTION)
        view = View(self._engine, await self._engine.backend.pin(block))
        try:
            yield view
        finally:
            view._close()

    def subscribe(
        self, stores: Iterable[Store[Any] | str] | None = None, *, after: str | None = None
    ) -> Subscription:
        """Every `Commit` and `Undo` from this call on, or after the event at position `after`.

        A subscriber that falls behind the kept events gets `HistoryError`; it then starts over from a
        view and that view's position.
        """
        engine = self._engine
        engine.status.check()
        named = self.stores if stores is None else stores
        if isinstance(named, str) or not isinstance(named, Iterable):
            named = [named]
        indexes = sorted({engine.schema(store).index for store in named})
        position = None if after is None else plain_text("a position", after)
        return Subscription(engine, engine.backend.feed(indexes, position), indexes)

    async def undo(self, to: int) -> Undo:
        """Go back to the last block numbered `to` or lower, after the queued blocks have been applied.

        With nothing above `to`, nothing changes and subscribers get no event. If cancelled, the undo is
        whole or absent.
        """
        job = await self._engine.submit_undo(whole_number("the block to undo to", to, -(2**63)))
        return Undo(self._engine, await self._engine.wait_for(job))

    async def drain(self) -> None:
        """Wait for all that is queued. Raises the error of a queued block that failed, once in each task."""
        await self._engine.drain()

    async def stats(self) -> dict[str, Any]:
        """Keys, bytes and writes, in all and by store and shard, as plain data. See docs/api.md."""
        await self._engine.pace(_READS_OF_A_QUESTION)
        return await self._engine.backend.stats()

    async def digest(self) -> str:
        """A hash of all keys and values at the head. Comparable within one release, whatever the sharding."""
        await self._engine.pace(_READS_OF_A_QUESTION)
        return await self._engine.backend.digest()


def engine_of(db: Database) -> Engine:
    """For the parts of shardstore that work below the public classes: the runner and the commands."""
    return db._engine
