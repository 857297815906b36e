"""Cuts a source down to the blocks that the live state spans."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from shardstore._model.clock import Clock, is_same_block
from shardstore._pipeline.sources import Drawn
from shardstore._system.log import logger
from shardstore.errors import StateError

_PATIENCE_SECONDS = 2.0


class Stretch:
    """`first` is the live state's first block. If `keeps_stores`, the rebuilt ones must start there too."""

    def __init__(self, first: int, head: Clock, depth: int, *, keeps_stores: bool, is_begun: bool) -> None:
        self.has_reached_head = False
        self.skips_head = False
        self._first = first
        self._head = head
        self._depth = depth
        self._keeps_stores = keeps_stores
        self._is_begun = is_begun
        self._has_warned = False

    async def of(self, blocks: AsyncGenerator[Drawn]) -> AsyncGenerator[Drawn]:
        """A source that replays its reorgs may pass the head on another branch, and then come back to it."""
        head, beyond = self._head, 0
        lowest = self._first if self._keeps_stores else 0
        async with aclosing(blocks):
            while drawn := await (_soon(blocks) if self.has_reached_head else anext(blocks, None)):
                clock = drawn.clock
                if not self._is_begun:
                    self._check_start(clock.number)
                if clock.number < lowest:
                    self._leave_out(drawn)
                elif clock.number <= head.number:
                    yield drawn
                    if is_same_block(clock, head):
                        return
                    beyond = 0
                elif not self.has_reached_head and (head.id is None or clock.parent_id in (None, head.id)):
                    self.has_reached_head = self.skips_head = True
                    return
                elif (beyond := beyond + 1) > self._depth:
                    self.has_reached_head = True
                    return
                self.has_reached_head = clock.number >= head.number

    def _check_start(self, number: int) -> None:
        self._is_begun = True
        if number > self._first and self._keeps_stores:
            raise StateError(
                f"the source starts at block {number}, but the stores that are kept start at block "
                f"{self._first}. Give a source that has all of the state's blocks."
            )
        if number > self._first:
            logger("shardstore").warning(
                "the source starts later than the state did, and so will the rebuilt state",
                first_block=number,
                before=self._first,
            )

    def _leave_out(self, drawn: Drawn) -> None:
        if not self._has_warned and drawn.events != []:
            self._has_warned = True
            logger("shardstore").warning(
                "the source starts before the stores that are kept, so its earlier blocks are left out",
                first_block=self._first,
                remedy="To have those too, index into a new folder.",
            )


async def _soon(blocks: AsyncGenerator[Drawn]) -> Drawn | None:
    """A live source has nothing more to say about the head, and its next block may be far off."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_PATIENCE_SECONDS):
            return await anext(blocks, None)
    return None
