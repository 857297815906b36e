"""How far a sink is, and whether it works, through all its openings."""

import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from shardstore._actors.engine import Engine
from shardstore._node.health.reasons import error_text
from shardstore.sinks._sink import Sink


class SinkReport:
    """`name` and `error` hold no password."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._sink: Sink | None = None
        self._error: str | None = None
        self._waiting: tuple[str | None, float] | None = None  # its position, and since when

    @asynccontextmanager
    async def watching(self, opening: AbstractAsyncContextManager[Sink]) -> AsyncIterator[Sink]:
        is_open = False
        try:
            async with opening as self._sink:
                is_open, self._error = True, None
                yield self._sink
        except Exception as error:
            if not is_open:
                self._error = error_text(error)
            raise

    @property
    def error(self) -> str | None:
        failure = self._sink._failure if self._sink else None
        return self._error or (None if failure is None else error_text(failure))

    def lag_blocks(self, engine: Engine) -> int | None:
        """`None` until it has been opened, since only its tables know where it stands."""
        if self._sink is None:
            return None
        head, reached = engine.published.head, self._sink._head
        if head is None:
            return 0
        last = engine.published.chain.first_number - 1 if reached is None else reached.number
        return max(0, head.number - last)

    @property
    def has_opened(self) -> bool:
        return self._sink is not None

    def waiting_seconds(self, engine: Engine) -> float:
        """How long it has been behind without a step, as far as calls of this can tell."""
        position = self._sink.position if self._sink else None
        if position == engine.published.position:
            self._waiting = None
            return 0.0
        if self._waiting is None or self._waiting[0] != position:
            self._waiting = position, time.monotonic()
        return time.monotonic() - self._waiting[1]
