"""The actor that makes jobs durable. Whatever queues up during one sync shares the next.

Jobs are packed on the event loop, so that the disk thread has almost no Python to run.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio

from shardstore._actors.coordinator import Coordinator
from shardstore._actors.durable import flushing
from shardstore._actors.durable.backing import BackedShards
from shardstore._actors.durable.flushing import LogWeight, flush
from shardstore._actors.durable.folder import HeldFolder
from shardstore._actors.status import Status
from shardstore._core.blocks.jobs import Job
from shardstore._core.blocks.queue import QUEUED_BLOCKS_MAX, QUEUED_WRITES_MAX
from shardstore._core.schema import Schema
from shardstore._storage.events import EventPacker
from shardstore._storage.layout import cannot_use
from shardstore._storage.records import Manifest, Settings
from shardstore._storage.writer import StateWriter, Transaction
from shardstore._system.log import logger
from shardstore._system.wakeup import Wakeup
from shardstore.errors import ShardstoreError, StateError, UnavailableError

# How long a block that nobody waits for waits for company, and how many times over if more keep coming.
LINGER_SECONDS = 0.01
_LINGERS_MAX = 5
# A group is written while the rest of the queue fills. For tiny blocks a sync costs more than that saves.
_GROUP_WRITES = QUEUED_WRITES_MAX // 4
_GROUP_WRITES_OF_HALF_A_QUEUE = 4096


class Journal:
    def __init__(
        self,
        folder: HeldFolder,
        writer: StateWriter,
        settings: Settings,
        weight: LogWeight,
        shards: BackedShards,
        status: Status,
        schemas: list[Schema],
        epoch: str,
    ) -> None:
        self.is_flushing = False
        self._folder = folder
        self._writer = writer
        self._settings = settings
        self._weight = weight
        self._shards = shards
        self._pressure = shards.tidy()
        self._status = status
        self._schemas = schemas
        self._packer = EventPacker([schema.name for schema in schemas], epoch, settings.undo_blocks)
        self._events: list[bytes] = []
        self._writes = 0
        self._last_seq = self._taken_seq = self._awaited_seq = 0
        self._manifest: Manifest | None = None
        self._closing = False
        self._linger: asyncio.TimerHandle | None = None
        self._due = asyncio.Event()
        self._written = Wakeup()
        self._flushed = Wakeup()

    @asynccontextmanager
    async def writing(self, coordinator: Coordinator) -> AsyncIterator[None]:
        async with anyio.create_task_group() as self._tasks:
            self._tasks.start_soon(self._write_forever, coordinator, name="shardstore journal")
            self._tasks.start_soon(self._warm, name="shardstore warming")
            yield
            self._closing = True
            self._due.set()
            while self._status.stopped is None:
                await self._written.wait()
                if not self.is_flushing and self._manifest is None:  # or short runs would never trim the log
                    break
            is_sound = self._status.stopped is None
            self._status.stop()
            self._tasks.cancel_scope.cancel()
        if is_sound:
            with suppress(UnavailableError):  # all that was acknowledged is on disk
                await self._folder.finish(self._writer)

    def record(self, job: Job) -> None:
        packed = self._packer.packed(job, self._pressure.cold_stores)
        self._events.append(packed)
        self._writes += job.writes
        self._last_seq = job.seq
        self._weight.add(job.seq, len(packed) + job.deflated_bytes)
        count, writes = len(self._events), self._writes
        if (
            job.seq <= self._awaited_seq
            or writes >= _GROUP_WRITES
            or count >= QUEUED_BLOCKS_MAX // (1 if writes < _GROUP_WRITES_OF_HALF_A_QUEUE else 2)
            or not LINGER_SECONDS  # the simulator has no clock
        ):
            self._due.set()
        elif self._linger is None:
            self._wait_for_company(_LINGERS_MAX, 0)

    def _wait_for_company(self, lingers_left: int, known_seq: int) -> None:
        if lingers_left and self._last_seq > known_seq:
            loop = asyncio.get_running_loop()
            self._linger = loop.call_later(
                LINGER_SECONDS, self._wait_for_company, lingers_left - 1, self._last_seq
            )
        else:
            self._due.set()

    def hurry(self, job: Job) -> None:
        self._awaited_seq = max(self._awaited_seq, job.seq)
        if self._events and job.seq > self._taken_seq:
            self._due.set()

    async def keep_notes(self, notes: dict[str, Any]) -> None:
        self._settings = self._settings._replace(notes=notes)
        try:
            await self._folder.disk.run(self._writer.write_settings, self._settings)
        except UnavailableError as error:
            self._status.stop(error)
            raise

    async def _write_forever(self, coordinator: Coordinator) -> None:
        status, history = self._status, coordinator.history
        try:
            while status.stopped is None:
                await self._due.wait()
                work = self._take_work()
                if status.stopped is None and (work.events or work.manifest):
                    is_awaited = self._awaited_seq > history.seq
                    await self._folder.disk.run_promptly(is_awaited, self._writer.write, work)
                    coordinator.publish(work.last_seq)
                await self._flush_if_due(coordinator)
                self._written.fire()
        except Exception as error:
            self._stop(error)
        finally:
            status.stop()
            self._take_work()
            self._written.fire()

    def _take_work(self) -> Transaction:
        self._due.clear()
        if self._linger is not None:
            self._linger.cancel()
        work = Transaction(self._events, self._last_seq, self._manifest)
        self._events, self._manifest, self._linger = [], None, None
        self._writes, self._taken_seq = 0, self._last_seq
        return work

    async def _flush_if_due(self, coordinator: Coordinator) -> None:
        """Writers wait if flushes fall behind, or memory and the time to recover would have no bound."""
        while self._status.stopped is None:
            self._pressure = self._shards.tidy()
            times_due = self._weight.times_due(coordinator.history, self._pressure, self._closing)
            if self.is_flushing and times_due >= flushing.TIMES_DUE_BEFORE_WAITING:
                await self._flushed.wait()
                continue
            if times_due >= 1 and not self.is_flushing:
                self.is_flushing = True
                self._weight.flush_begins()
                self._tasks.start_soon(self._flush, coordinator, name="shardstore flush")
            return

    async def _flush(self, coordinator: Coordinator) -> None:
        try:
            self._manifest = await flush(self._folder, coordinator, self._shards, self._schemas, self._status)
        except Exception as error:
            self._stop(error)
        self.is_flushing = False
        self._due.set()
        self._flushed.fire()

    async def _warm(self) -> None:
        try:
            while self._status.stopped is None and await self._shards.warm():
                await asyncio.sleep(0)
        except Exception as error:
            self._stop(error)

    def _stop(self, error: Exception) -> None:
        """Nothing is tried again: after a failed sync, a second may report success for lost data."""
        if self._status.stopped is None:
            known = error if isinstance(error, ShardstoreError) else cannot_use(self._folder.path, error)
            if isinstance(known, StateError):  # there may be no later call to raise it
                logger("shardstore").error("the database stopped", reason=str(known))
            self._status.stop(known)
        self._due.set()
