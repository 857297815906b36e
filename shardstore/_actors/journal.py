"""The actor that makes jobs durable. Whatever queues up during one sync shares the next."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from pathlib import Path

import anyio

from shardstore._actors.coordinator import Coordinator
from shardstore._actors.disk import DiskThread
from shardstore._actors.jobs import Job
from shardstore._actors.recovery import recover
from shardstore._actors.snapshots import LogWeight, read_snapshot
from shardstore._actors.wakeup import Wakeup
from shardstore._storage.layout import FILE_NAME, cannot_use, explained
from shardstore._storage.lock import FolderLock
from shardstore._storage.reader import Group, StateReader
from shardstore._storage.records import LoggedEvent, LoggedWrites, Manifest, Settings
from shardstore._storage.writer import StateWriter, Transaction, create_file
from shardstore.errors import StateError, UnavailableError

LINGER_SECONDS = 0.01  # how long a block that nobody waits for may wait for company
_GROUP_EVENTS = 24
_QUEUED_CHUNKS_MAX = 16


class Journal:
    def __init__(self, coordinator: Coordinator, folder: Path) -> None:
        self._coordinator = coordinator
        self._folder = folder
        self._settings = Settings(coordinator.catalog, coordinator.shards, coordinator.undo_blocks)
        self._disk = DiskThread()
        self._resources = ExitStack()
        self._writer: StateWriter | None = None
        self._weight = LogWeight()
        self._events: list[bytes] = []
        self._last_seq = 0
        self._awaited_seq = 0
        self._chunks: list[bytes] = []
        self._manifest: Manifest | None = None
        self._snapshotting = False
        self._closing = False
        self._linger: asyncio.TimerHandle | None = None
        self._due = asyncio.Event()
        self._written = Wakeup()

    async def __aenter__(self) -> "Journal":
        """Locks and checks the folder, before any shard is started for it."""
        try:
            self._reader = await self._disk.run(self._open_folder)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._disk.close(self._resources.close)

    @asynccontextmanager
    async def recovered(self) -> AsyncIterator[None]:
        groups: list[tuple[int, int]] = []

        def note(group: Group) -> None:
            for event, size in group.events:
                self._weight.add(event.seq, size)
            if group.events:
                groups.append((group.first_row, group.events[-1][0].seq))

        await recover(self._coordinator, self._disk, self._reader, note)
        writer = await self._disk.run(self._open_writer, groups)
        self._coordinator.recorder = self
        async with anyio.create_task_group() as self._tasks:
            self._tasks.start_soon(self._write_forever, writer, name="shardstore journal")
            yield
            self._closing = True
            self._due.set()
            while self._coordinator.stopped is None:
                await self._written.wait()
                if not self._snapshotting:  # or short runs would never trim the log
                    break
            self._coordinator.stop()
            self._tasks.cancel_scope.cancel()

    def record(self, job: Job) -> None:
        packed = self._logged(job).packed()
        self._events.append(packed)
        self._last_seq = job.seq
        self._weight.add(job.seq, len(packed))
        if job.seq <= self._awaited_seq or len(self._events) >= _GROUP_EVENTS:
            self._due.set()
        else:
            self._write_soon()

    def hurry(self) -> None:
        if self._coordinator.pending:
            self._awaited_seq = self._coordinator.pending[-1].seq
            if self._events:
                self._due.set()

    def _write_soon(self) -> None:
        if not LINGER_SECONDS:  # the simulator has no clock
            self._due.set()
        elif self._linger is None:
            self._linger = asyncio.get_running_loop().call_later(LINGER_SECONDS, self._due.set)

    def _logged(self, job: Job) -> LoggedEvent:
        coordinator = self._coordinator
        event = LoggedEvent(job.seq, coordinator.epoch, coordinator.undo_blocks)
        if job.link is None:
            return event._replace(undo_to=job.undone[0].number - 1)
        writes = tuple(
            LoggedWrites(coordinator.schemas[store].name, job.drops.get(store, []), batch)
            for store, batch in job.batches.items()
        )
        return event._replace(clock=job.link.clock, cursor=job.link.cursor, writes=writes)

    async def _write_forever(self, writer: StateWriter) -> None:
        coordinator = self._coordinator
        try:
            while coordinator.stopped is None:
                await self._due.wait()
                work = self._take_work()
                if coordinator.stopped is None and (work.events or work.chunks or work.manifest):
                    await self._disk.run(writer.write, work)
                    coordinator.publish(work.last_seq)
                self._snapshotting = self._snapshotting and work.manifest is None
                if not self._snapshotting and self._weight.is_due(coordinator, self._closing):
                    self._snapshotting = True
                    self._weight.snapshot_begins()
                    self._tasks.start_soon(self._snapshot, name="shardstore snapshot")
                self._written.fire()
        except Exception as error:
            # Never retried: after a failed sync, a second one may report success for data that is lost.
            coordinator.stop(
                error if isinstance(error, UnavailableError) else cannot_use(self._folder, error)
            )
        finally:
            coordinator.stop()
            self._take_work()
            self._written.fire()

    def _take_work(self) -> Transaction:
        self._due.clear()
        if self._linger is not None:
            self._linger.cancel()
        work = Transaction(self._events, self._last_seq, self._chunks, self._manifest)
        self._events, self._chunks, self._manifest, self._linger = [], [], None, None
        return work

    async def _snapshot(self) -> None:
        with suppress(UnavailableError):  # the writers hear why
            self._manifest = await read_snapshot(self._coordinator, self._keep_chunk)
        self._due.set()

    async def _keep_chunk(self, chunk: bytes) -> None:
        self._chunks.append(chunk)
        if len(self._chunks) * 2 >= _QUEUED_CHUNKS_MAX:
            self._due.set()
        while len(self._chunks) >= _QUEUED_CHUNKS_MAX:
            self._coordinator.check_running()
            await self._written.wait()

    # These run on the disk thread.

    def _open_folder(self) -> StateReader:
        folder = self._folder
        with explained(folder):
            lock = FolderLock(folder)
            self._resources.callback(lambda: lock.release(untouched=self._writer is None))
            if not (folder / FILE_NAME).exists():
                create_file(folder, self._settings, Manifest(0, self._coordinator.position))
        reader = self._resources.enter_context(closing(StateReader(folder)))
        if differences := reader.settings.differences(self._settings.catalog):
            raise StateError(
                f"{folder} was made for other stores: {'; '.join(differences)}. "
                "Declare the stores as they were, or use a new folder."
            )
        reader.check_pages()
        return reader

    def _open_writer(self, groups: list[tuple[int, int]]) -> StateWriter:
        self._reader.close()
        self._writer = StateWriter(self._folder, self._reader.manifest, self._reader.log_end, groups)
        self._resources.callback(self._writer.close)
        self._writer.start(self._settings)
        return self._writer
