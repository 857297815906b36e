"""What the public classes need of a database, whether it runs here or on a node."""

import asyncio
from abc import abstractmethod
from collections.abc import AsyncGenerator
from typing import Any, NamedTuple, Protocol

from shardstore._actors.jobs import Event, Job
from shardstore._actors.sequencer import Sequencer
from shardstore._core.read_cache import UNKNOWN
from shardstore._core.shard import TIP
from shardstore._model.clock import Clock

Entries = tuple[list[str], list[object]]


class Pin(NamedTuple):
    number: int
    clock: Clock | None
    position: str


class KeyRange(NamedTuple):
    start: str = ""
    stop: str | None = None
    reverse: bool = False
    limit: int | None = None


class Feed(Protocol):
    """The events after a position. Cancelling `next` loses none."""

    async def next(self) -> Event | None:
        """`None` once the database has closed."""

    def close(self) -> None: ...

    def abandon(self) -> None:
        """Nobody refers to the feed any more. Called by the garbage collector, perhaps on another thread."""


class Engine(Sequencer):
    """The sequencer's writing, with reading added. All values are in their stored form."""

    async def read(self, pin: int, store: int, keys: list[str]) -> list[object]:
        """The values at one block: that of a pin's number, or `PUBLISHED`."""
        if self.gate.must_yield(len(keys) + 1):
            await asyncio.sleep(0)
        self.check_running()
        return await self._fetch(pin, store, keys)

    async def read_tip(self, job: Job | None, store: int, keys: list[str]) -> list[object]:
        """The values after all submitted blocks, and after this one too if it has sealed the store."""
        if self.gate.must_yield(len(keys) + 1):
            await asyncio.sleep(0)
        while not self.gate.tip_settled and self.stopped is None:
            await self._wait_for_tip()
        self._check_tip(job)
        if self.gate.shards:
            return self.gate.get_many(TIP, store, self.schemas[store].seed, keys)
        cache, version = self.tip_caches[store], self.tip_version
        values = [cache.get(key) for key in keys]
        missing = [at for at, value in enumerate(values) if value is UNKNOWN]
        if missing:
            fetched = await self._fetch(TIP, store, [keys[at] for at in missing])
            self._check_tip(job)
            for at, value in zip(missing, fetched, strict=True):
                values[at] = value
                if version == self.tip_version:
                    cache.put(keys[at], value)
        return values

    async def _wait_for_tip(self) -> None:
        await self.progress.wait()

    def _check_tip(self, job: Job | None) -> None:
        self.check_running()
        if job is not None:
            job.check()

    @abstractmethod
    async def _fetch(self, pin: int, store: int, keys: list[str]) -> list[object]: ...

    @abstractmethod
    async def pin(self, block: int | None) -> Pin: ...

    @abstractmethod
    def unpin(self, number: int) -> None: ...

    @abstractmethod
    def pages(self, pin: int, store: int, wanted: KeyRange) -> AsyncGenerator[Entries]:
        """The entries at one block, in order. A page may be empty."""

    @abstractmethod
    def feed(self, stores: list[int], after: str | None) -> Feed: ...

    @abstractmethod
    async def stats(self) -> dict[str, Any]: ...

    @abstractmethod
    async def digest(self) -> str: ...
