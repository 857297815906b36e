"""What nodes answered about final blocks, kept in a folder. Without a folder, everything is a miss.

Entries belong to a *history* of the chain, whose top block the node must confirm before any is used.
That block's hash stands for all below it.
"""

import asyncio
import logging
import math
import sqlite3
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import anyio

from shardstore import Clock
from shardstore._system.source_report import SourceReport, current_report
from shardstore.errors import InputError
from shardstore.evm._live.cache_file import CacheFile, History, is_damage
from shardstore.evm._live.node import Node
from shardstore.evm._live.pool import Identity
from shardstore.evm._logging import report

T = TypeVar("T")

FINAL_DEPTH = 256
BLOCKS_BETWEEN_LOOKS = 32
POLLS_BETWEEN_LOOKS = 60
WAITING_ITEMS_MAX = 200_000
_RACES_MAX = 5
_FAILURES = (sqlite3.Error, UnicodeError, OSError)


class Cache:
    """Keys start with a letter for their kind. Nothing above the block `final` is read or written."""

    def __init__(self, folder: Path | None) -> None:
        self.final = -1
        self._folder = folder
        self._report = current_report() or SourceReport()
        self._file = None if folder is None else CacheFile(folder)
        self._thread = ThreadPoolExecutor(1, "shardstore-cache")
        self._chain = ""
        self._history: History | None = None
        self._looking = asyncio.Lock()
        self._looked: tuple[int, float] | None = None
        self._has_tag = False
        self._is_off = folder is None
        self._waiting: deque[tuple[int, bytes, bytes]] = deque(maxlen=WAITING_ITEMS_MAX)

    @property
    def is_on(self) -> bool:
        return not self._is_off

    @property
    def edition(self) -> bytes | None:
        """Changes when the cache starts again."""
        return self._history.name if self._history else None

    async def aclose(self) -> None:
        if self._file:
            with anyio.CancelScope(shield=True):
                closing = self._thread.submit(self._file.close)
                self._thread.shutdown(wait=False)
                await asyncio.shield(asyncio.wrap_future(closing))

    def turn_off(self) -> None:
        self._is_off, self.final = True, -1

    async def _do(self, step: Callable[..., T], *arguments: Any) -> T | None:
        """A cache that fails costs time, and never the run."""
        if self._is_off:
            return None
        loop, history = asyncio.get_running_loop(), self._history
        try:
            try:
                # Callers let go of what they write or delete, so a step must outlive one that is cancelled.
                return await asyncio.shield(loop.run_in_executor(self._thread, step, self._file, *arguments))
            except _FAILURES as error:
                if not is_damage(error):
                    raise
                facts = {"folder": str(self._folder), "problem": ascii(str(error))}
            # Steps that were under way together meet the same damage.
            if history is self._history:
                report(logging.WARNING, "the cache is damaged, and starts again", **facts)
                self._history = None
                self._history = await loop.run_in_executor(self._thread, self._start_again, history)
                self.final = self._history.number if self._history else -1
        except _FAILURES as error:
            if self._looked is None:
                raise InputError(
                    f"The cache {self._folder} cannot be used: {error}. Name a folder that can be written."
                ) from None
            if self.is_on:
                self.turn_off()
                facts = {
                    "folder": str(self._folder),
                    "problem": ascii(str(error)),
                    "remedy": "Check its disk.",
                }
                report(logging.WARNING, "going on without the cache", **facts)
        return None

    def _start_again(self, history: History | None) -> History | None:
        assert self._file
        self._file.discard()
        return history and self._file.extend(self._chain, [], None, history.number, history.id)

    def is_due(self, node: Node, head: int | None) -> bool:
        """Whether to look for a new final block."""
        if self._is_off or self._looked is None:
            return self.is_on
        number, moment = self._looked
        is_late = time.monotonic() > moment + POLLS_BETWEEN_LOOKS * node.rpc.manners.poll_seconds
        return is_late or (head or 0) >= number + BLOCKS_BETWEEN_LOOKS

    def look_soon(self) -> None:
        self._looked = 0, -math.inf

    async def advance(self, node: Node, identity: Identity, head: Clock) -> None:
        """Moves `final` up to the node's final block, in the history that the node confirms."""
        async with self._looking:
            if not self.is_due(node, head.number):
                return
            self._chain = self._chain or str(identity)
            final = await self._final_block(node, head)
            for _ in range(_RACES_MAX):
                if final is None or self._is_off or await self._adopt(node, head, final):
                    break
            self._looked = head.number, time.monotonic()
        ripe = [item for item in self._waiting if item[0] <= self.final]
        self._waiting = deque((item for item in self._waiting if item[0] > self.final), WAITING_ITEMS_MAX)
        await self.put(ripe)

    async def _final_block(self, node: Node, head: Clock) -> Clock | None:
        final = await node.headers.tagged("finalized")
        self._has_tag |= final is not None
        if self._has_tag or head.number < FINAL_DEPTH:
            return final
        (header,) = (await node.headers.numbered([head.number - FINAL_DEPTH])).values()
        return header.clock if header else None

    async def _adopt(self, node: Node, head: Clock, final: Clock) -> bool:
        """False if it must be tried again."""
        if (seen := await self._do(CacheFile.histories, self._chain)) is None:
            return False
        mine = self._history
        if any(one.number > head.number for one in seen):
            # Another process may have looked after this one did.
            head = (await node.headers.latest()).clock
        candidates = [
            one for one in seen if one.number <= head.number and (not mine or one.name == mine.name)
        ]
        ids = {final.number: final.id}
        headers = await node.headers.numbered(sorted({one.number for one in candidates} - {final.number}))
        ids |= {number: header and header.clock.id for number, header in headers.items()}
        # The oldest has the most. A younger one of the same chain was begun at a node that lagged.
        match = min((one for one in candidates if ids[one.number] == one.id), default=None)
        if mine and not match:
            # Unless this node only lags, the history has become another chain's.
            if candidates:
                self.turn_off()
                report(logging.WARNING, "a final block was replaced, so the run goes on without the cache")
            elif mine.number > head.number:
                self.final = -1
            return True
        top = (match.number, match.id) if match and match.number >= final.number else (final.number, final.id)
        history = await self._do(CacheFile.extend, self._chain, seen, match and match.name, *top)
        if history:
            self._history, self.final = history, history.number
        return history is not None

    async def keys(self, prefix: bytes) -> list[bytes]:
        if not (history := self._history):
            return []
        return [
            key[len(history.name) :] for key in await self._do(CacheFile.keys, history.name + prefix) or ()
        ]

    async def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        history = self._history
        values = history and keys and await self._do(CacheFile.read, [history.name + key for key in keys])
        found: list[bytes | None] = list(values or [None] * len(keys))
        self._report.cache_hits += len(found) - found.count(None)
        return found

    async def put(self, items: Iterable[tuple[int, bytes, bytes]]) -> None:
        """Each item is its block's number, a key and a value. One that is not final yet waits until it is."""
        ripe = []
        for item in items if self.is_on else ():
            if self._history and item[0] <= self.final:
                ripe.append((self._history.name + item[1], item[2]))
            else:
                self._waiting.append(item)
        if ripe:
            self._report.cache_misses += len(ripe)  # each was fetched because the cache lacked it
            await self._do(CacheFile.write, ripe)

    async def delete(self, keys: Sequence[bytes]) -> None:
        if keys and (history := self._history):
            await self._do(CacheFile.delete, [history.name + key for key in keys])
