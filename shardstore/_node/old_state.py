"""What a node serves while it rebuilds: the folder as it was, read without its lock."""

import asyncio
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

from shardstore._actors.coordinator import Coordinator
from shardstore._actors.durable.inspecting import inspecting
from shardstore._actors.engine import Engine
from shardstore._actors.feed import RingFeed
from shardstore._actors.startup import Running
from shardstore._core.blocks.history import EventRing

_LAST_REQUESTS_SECONDS = 5.0


class _Unchanging:
    """Stands in for a coordinator, over the backend of a folder that is only read."""

    def __init__(self, engine: Engine, stats: dict[str, Any]) -> None:
        self._position = engine.published.position
        self.history = SimpleNamespace(events=EventRing(engine.published.seq, self._position), undos=())
        self._backend = engine.backend
        self._status = engine.status
        self._stats = stats

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    def feed(self, stores: list[int], after: str | None) -> RingFeed:
        return RingFeed(self._status, self.history.events, self._position if after is None else after)

    async def stats(self) -> dict[str, Any]:
        return self._stats


class OldState:
    def __init__(self, folder: Path) -> None:
        self._held = ExitStack()
        self.engine = self._held.enter_context(inspecting(folder))

    async def served(self) -> Running:
        """Taking the stats replays the log, so no request waits for that."""
        coordinator = cast(Coordinator, _Unchanging(self.engine, await self.engine.backend.stats()))
        self.engine.backend = coordinator
        return Running(self.engine, coordinator)

    def close_soon(self) -> None:
        """HTTP requests that are under way may still read it."""
        asyncio.get_running_loop().call_later(_LAST_REQUESTS_SECONDS, self.close)

    def close(self) -> None:
        self._held.close()
