"""A state folder that this process holds as its one writer."""

import shutil
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, ExitStack, closing
from pathlib import Path
from typing import Any, TypeVar

from shardstore._core.schema import schemas_of
from shardstore._storage.base.counting import counted
from shardstore._storage.base.rows import Mark
from shardstore._storage.base.writing import BaseWriter
from shardstore._storage.layout import BASE_PREFIX, FILE_NAME, FORMAT_VERSION, explained
from shardstore._storage.lock import FolderLock
from shardstore._storage.migration import migrate
from shardstore._storage.reader import StateReader
from shardstore._storage.records import Manifest, Settings
from shardstore._storage.writer import GroupSpan, StateWriter, create_file
from shardstore._system.disk import DiskThread
from shardstore._system.log import logger
from shardstore.errors import StateError

T = TypeVar("T")

_KEYS_WORTH_A_NOTICE = 1_000_000


class HeldFolder:
    """Entering locks and checks it, before any shard is started for it.

    Apart from a migration, nothing is written until asked. The log has the thread `disk`. Reads of the base
    have another, so that they wait for no sync, and a flush prepares its file on a third.
    """

    reader: StateReader
    base: BaseWriter
    mark: Mark  # with counts for as many shards as are wanted
    manifest: Manifest

    def __init__(self, path: Path, wanted: Settings, first_position: str) -> None:
        self.path = path
        self.disk, self.flusher, self._of_the_base = DiskThread(), DiskThread(), DiskThread()
        self._wanted = wanted
        self._first_position = first_position
        self._resources = ExitStack()
        self._is_untouched = True

    async def __aenter__(self) -> "HeldFolder":
        try:
            await self.disk.run(self._open)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self.disk.close, self._resources.close)
            stack.push_async_callback(self._of_the_base.close)
            stack.push_async_callback(self.flusher.close)

    def call(self, function: Callable[..., T], /, *arguments: Any) -> Awaitable[T]:
        return self._of_the_base.run_promptly(True, function, *arguments)

    async def start_writing(self, settings: Settings, groups: list[GroupSpan]) -> StateWriter:
        writer = await self.disk.run(self._open_writer, settings, groups)
        if self.manifest.base:
            await self._of_the_base.run(self._open_base)
        return writer

    async def make_base(self) -> None:
        """A folder has none until its first flush, so a small state costs no RocksDB."""
        if not self.base.is_writable:
            await self._of_the_base.run(self.base.open_to_write, True)

    async def manifest_at(self, mark: Mark) -> Manifest:
        checksums = await self.flusher.run(self.base.checksums, self.manifest.checksums)
        self.manifest = Manifest(mark.seq, mark.position, self.manifest.base or 1, checksums=checksums)
        return self.manifest

    async def finish(self, writer: StateWriter) -> None:
        """Before a clean close: files that compaction has made since the last flush get their checksums."""
        manifest = None
        if self.manifest.base:
            await self.flusher.run(self.base.stop_compacting)
            checksums = await self.flusher.run(self.base.checksums, self.manifest.checksums)
            if checksums != self.manifest.checksums:
                manifest = self.manifest._replace(checksums=checksums)
        await self.disk.run(writer.finish, manifest)

    # These run on a thread.

    def _open(self) -> None:
        with explained(self.path):
            lock = FolderLock(self.path)
            self._resources.callback(lambda: lock.release(untouched=self._is_untouched))
            if not (self.path / FILE_NAME).exists():
                self._create()
        reader = self._read()
        if differences := reader.settings.differences(self._wanted.catalog):
            raise StateError(
                f"{self.path} was made for other stores: {'; '.join(differences)}. "
                "Declare the stores as they were, or rebuild: add --rebuild, or call pipeline.rebuild."
            )
        reader.check_pages()
        if reader.version < FORMAT_VERSION:
            migrate(reader, self._wanted.shards)
            self._is_untouched = False
            reader = self._read()
        self.mark = self._counted_mark()
        self.manifest = reader.manifest._replace(seq=self.mark.seq, position=self.mark.position)
        self.base = self._resources.enter_context(closing(BaseWriter(reader.base.path, reader.settings.ids)))
        self.base.rocks = reader.base.rocks

    def _create(self) -> None:
        if found := next(self.path.glob(BASE_PREFIX + "*"), None):
            raise StateError(
                f"{self.path} has {found.name}, but {FILE_NAME} is missing. "
                "Restore a backup, or remove the folder to index again."
            )
        create_file(self.path, self._wanted, Manifest(0, self._first_position))

    def _read(self) -> StateReader:
        self.reader = self._resources.enter_context(closing(StateReader(self.path)))
        return self.reader

    def _counted_mark(self) -> Mark:
        mark, shards = self.reader.mark, self._wanted.shards
        if self.reader.manifest.base and all(len(own) == shards for own in mark.counts.values()):
            return mark
        keys = sum(own.keys for by_shard in mark.counts.values() for own in by_shard)
        if keys >= _KEYS_WORTH_A_NOTICE:
            logger("shardstore").warning(
                "the number of shards changed, so every key is counted once", keys=keys
            )
        schemas = schemas_of(self.reader.settings.catalog.stores)
        return mark._replace(counts=counted(self.reader.base, schemas, shards))

    def _open_writer(self, settings: Settings, groups: list[GroupSpan]) -> StateWriter:
        self.reader.close()
        writer = StateWriter(self.path, self.reader.log_end, groups)
        self._is_untouched = False
        self._resources.callback(writer.close)
        writer.start(settings)
        for left_by_crash in self.path.glob(BASE_PREFIX + "*"):
            if not self.manifest.base or left_by_crash != self.base.path:
                shutil.rmtree(left_by_crash, ignore_errors=True)
        return writer

    def _open_base(self) -> None:
        self.base.open_to_write(False)
        if self.mark.counts != self.reader.mark.counts:
            self.base.write([self.mark.rows()])
