"""A state folder that this process holds as its one writer."""

from contextlib import ExitStack, closing
from pathlib import Path

from shardstore._storage.layout import FILE_NAME, explained
from shardstore._storage.lock import FolderLock
from shardstore._storage.reader import StateReader
from shardstore._storage.records import Manifest, Settings
from shardstore._storage.writer import GroupSpan, StateWriter, create_file
from shardstore._system.disk import DiskThread
from shardstore.errors import StateError


class HeldFolder:
    """Entering locks and checks it, before any shard is started for it. Nothing is written until asked."""

    reader: StateReader

    def __init__(self, path: Path, wanted: Settings, first_position: str) -> None:
        self.path = path
        self.disk = DiskThread()
        self._wanted = wanted
        self._first_position = first_position
        self._resources = ExitStack()
        self._is_untouched = True

    async def __aenter__(self) -> "HeldFolder":
        try:
            self.reader = await self.disk.run(self._open)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.disk.close(self._resources.close)

    async def start_writing(self, settings: Settings, groups: list[GroupSpan]) -> StateWriter:
        return await self.disk.run(self._open_writer, settings, groups)

    # These run on the disk thread.

    def _open(self) -> StateReader:
        with explained(self.path):
            lock = FolderLock(self.path)
            self._resources.callback(lambda: lock.release(untouched=self._is_untouched))
            if not (self.path / FILE_NAME).exists():
                create_file(self.path, self._wanted, Manifest(0, self._first_position))
        reader = self._resources.enter_context(closing(StateReader(self.path)))
        if differences := reader.settings.differences(self._wanted.catalog):
            raise StateError(
                f"{self.path} was made for other stores: {'; '.join(differences)}. "
                "Declare the stores as they were, or use a new folder."
            )
        reader.check_pages()
        return reader

    def _open_writer(self, settings: Settings, groups: list[GroupSpan]) -> StateWriter:
        self.reader.close()
        writer = StateWriter(self.path, self.reader.manifest, self.reader.log_end, groups)
        self._is_untouched = False
        self._resources.callback(writer.close)
        writer.start(settings)
        return writer
