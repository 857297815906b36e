"""The actor that makes jobs durable. Whatever queues up during one sync shares the next.

Jobs are packed on the event loop, so that the disk thread has almost no Python to run.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio

from shardstore._actors.coordinator import Coordinator
from shardstore._actors.durable.folder import HeldFolder
from shardstore._actors.durable.snapshots import LogWeight, read_snapshot
from shardstore._actors.status import Status
from shardstore._core.blocks.jobs import Job
from shardstore._core.blocks.queue import QUEUED_BLOCKS_MAX, QUEUED_WRITES_MAX
from shardstore._core.schema import Schema
from shardstore._storage.events import EventPacker
from shardstore._storage.layout import cannot_use
from shardstore._storage.records import Manifest, Settings
from shardstore._storage.writer import StateWriter, Transaction
from shardstore._system.wakeup import Wakeup
from shardstore.errors import UnavailableError

# How long a block that nobody waits for waits for company, and how many times over if more keep coming.
LINGER_SECONDS = 0.01
_LINGERS_MAX = 5
# A group is written while the rest of the queue fills. For tiny blocks a sync costs more than that saves.
_GROUP_WRITES = QUEUED_WRITES_MAX // 4
_GROUP_WRITES_OF_HALF_A_QUEUE = 4096
_QUEUED_CHUNKS_MAX = 16


class Journal:
    def __init__(
        self,
        folder: HeldFolder,
        writer: StateWriter,
        settings: Settings,
        weight: LogWeight,
        status: Status,
        schemas: list[Schema],
        epoch: str,
    ) -> None:
        self.is_snapshotting = False
        self._folder = folder
        self._writer = writer
        self._settings = settings
        self._weight = weight
        self._status = status
        self._schemas = schemas
        self._packer = EventPacker([schema.name for schema in schemas], epoch, settings.undo_blocks)
        self._events: list[bytes] = []
        self._writes = 0
        self._last_seq = self._taken_seq = self._awaited_seq = 0
        self._chunks: list[bytes] = []
        self._manifest: Manifest | None = None
        self._closing = False
        self._linger: asyncio.TimerHandle | None = None
        self._due = asyncio.Event()
        self._written = Wakeup()

    @asynccontextmanager
    async def writing(self, coordinator: Coordinator) -> AsyncIterator[None]:
        async with anyio.create_task_group() as self._tasks:
            self._tasks.start_soon(self._write_forever, coordinator, name="shardstore journal")
            yield
            self._closing = True
            self._due.set()
            while self._status.stopped is None:
                await self._written.wait()
                if not self.is_snapshotting:  # or short runs would never trim the log
                    break
            self._status.stop()
            self._tasks.cancel_scope.cancel()

    def record(self, job: Job) -> None:
        packed = self._packer.packed(job)
        self._events.append(packed)
        self._writes += job.writes
        self._last_seq = job.seq
        self._weight.add(job.seq, len(packed))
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
                if status.stopped is None and (work.events or work.chunks or work.manifest):
                    is_awaited = self._awaited_seq > history.seq
                    await self._folder.disk.run_promptly(is_awaited, self._writer.write, work)
                    coordinator.publish(work.last_seq)
                self.is_snapshotting = self.is_snapshotting and work.manifest is None
                if not self.is_snapshotting and self._weight.is_due(coordinator, self._closing):
                    self.is_snapshotting = True
                    self._weight.snapshot_begins()
                    self._tasks.start_soon(self._snapshot, coordinator, name="shardstore snapshot")
                self._written.fire()
        except Exception as error:
            # Never retried: after a failed sync, a second one may report success for data that is lost.
            status.stop(
                error if isinstance(error, UnavailableError) else cannot_use(self._folder.path, error)
            )
        finally:
            status.stop()
            self._take_work()
            self._written.fire()

    def _take_work(self) -> Transaction:
        self._due.clear()
        if self._linger is not None:
            self._linger.cancel()
        work = Transaction(self._events, self._last_seq, self._chunks, self._manifest)
        self._events, self._chunks, self._manifest, self._linger = [], [], None, None
        self._writes, self._taken_seq = 0, self._last_seq
        return work

    async def _snapshot(self, coordinator: Coordinator) -> None:
        with suppress(UnavailableError):  # the writers hear why
            self._manifest = await read_snapshot(coordinator, self._schemas, self._keep_chunk)
        self._due.set()

    async def _keep_chunk(self, chunk: bytes) -> None:
        self._chunks.append(chunk)
        if len(self._chunks) * 2 >= _QUEUED_CHUNKS_MAX:
            self._due.set()
        while len(self._chunks) >= _QUEUED_CHUNKS_MAX:
            self._status.check()
            await self._written.wait()
