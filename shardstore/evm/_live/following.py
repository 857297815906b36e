"""The source that `follow` returns."""

from collections.abc import AsyncGenerator, Coroutine
from typing import Any, Self

from shardstore import Clock
from shardstore._model.sources import ResumingSource
from shardstore.evm._live.follower import Follower
from shardstore.evm._log import Log

Block = tuple[Clock, list[Log]]


class Following(AsyncGenerator[Block, None], ResumingSource):
    """A follower's generator of blocks, through which a run can reach the follower."""

    def __init__(self, follower: Follower) -> None:
        self.follower = follower
        self._blocks = follower.blocks()

    def resuming(self, applied: range) -> Self:
        """A run tells which blocks its state spans, since the history may not reach back to the first."""
        self.follower.resume_state_from(applied[0])
        return self

    def last_number(self) -> int | None:
        return self.follower.target

    def __anext__(self) -> Coroutine[Any, Any, Block]:
        return self._blocks.__anext__()

    def asend(self, value: None) -> Coroutine[Any, Any, Block]:
        return self._blocks.asend(value)

    def athrow(self, *error: Any) -> Coroutine[Any, Any, Block]:
        return self._blocks.athrow(*error)

    def aclose(self) -> Coroutine[Any, Any, None]:
        return self._blocks.aclose()
