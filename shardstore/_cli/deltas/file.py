"""Deltas into a file, which resumes exactly.

Lines are synced before the bookmark that counts them. So after a crash the file may be ahead of its
bookmark, never behind. The same events give the same bytes, and those that are there already are passed
over, so that a reader who follows the file sees each line once.
"""

import asyncio
import fcntl
import mmap
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from shardstore import Clock, Database, StateError, View
from shardstore._api.json_form import DeltaForm, delta_start
from shardstore._cli.deltas.bookmark import BookmarkFile, sync, sync_name
from shardstore._cli.deltas.lines import DeltaLines, line_chunks, log
from shardstore.sinks._sink import events_between

LINE_START = b'{"block": '

_BLOCK = re.compile(re.escape(LINE_START) + rb"(\d{1,19}),")
_CHECKED_BYTES = 4096


class DeltasFile(DeltaLines):
    def __init__(self, name: str, db: Database, form: DeltaForm, state: Path) -> None:
        super().__init__(name, db, form)
        self._path = Path(name).resolve()
        self._bookmarks = BookmarkFile(state, os.path.relpath(self._path, state.resolve()))
        self._file = -1
        self._unconfirmed: int | None = None  # where the bytes start that a former run left past the bookmark
        self._size_before: int | None = None  # this transaction's first append

    async def prepare(self) -> None:
        self._file = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o666)
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StateError(f"another run is writing {self.place}. Stop it, or name another file.") from None
        sync_name(self._path)
        found = self._bookmarks.read()
        if found is None:
            return
        if found.size <= self._size() and found.checksum == self._checksum(found.size):
            self._bookmark, self._unconfirmed = found, found.size
        elif not self._size():
            self._bookmark = found
            self._warn_of_late_start(found.block)
        self._follow_rebuild()

    async def skip_to(self, position: str | None, view: View, is_own: bool) -> None:
        self._unconfirmed = None
        if view.clock is None:
            os.ftruncate(self._file, 0)
        elif position is None and not self._size():
            self._warn_of_late_start(view.clock.number)
        else:
            if position is None and "graft" in self._db._notes:
                self._warn_of_rebuild()
            await self._resume_by_content(view)
        self._move_to(view)

    async def close(self) -> None:
        if self._file >= 0:
            os.close(self._file)

    async def _resume_by_content(self, view: View) -> None:
        """Without a usable bookmark, the last block's lines show where the file stands, if it is kept."""
        was_cut = self._drop_half_line()
        last = next(self._lines_backwards(), None)
        if last is None:
            self._warn_of_gap(None, view)
            return
        last_start, last_block = last
        earlier = [clock.number for clock in self._db.history if clock.number < last_block]
        if earlier:
            is_whole = await self._resume_after(earlier[-1], view)
        else:  # there is nothing to compare it with
            is_whole = not was_cut and view.clock is not None and self._is_line_of(view.clock, last_start)
        if not is_whole:
            self._warn_of_gap(last_block, view)

    async def _resume_after(self, block: int, view: View) -> bool:
        """Whether the lines of later blocks are the start of what followed it. If so, adds the rest."""
        async with self._db.view(block) as then:
            events = await events_between(self._db, self, then.position, view.position)
        start = self._size()
        for line_start, number in self._lines_backwards():
            if number <= block:
                break
            start = line_start
        forms = [self._form, replace(self._form, new_items=not self._form.new_items)]
        if not events or not any(self._ends_as(start, line_chunks(events, form)) for form in forms):
            return False
        self._unconfirmed = start
        await self.write(then.position, events)
        return True

    def _put(self, chunk: str) -> None:
        data = chunk.encode()
        if self._unconfirmed is not None:
            found = os.pread(self._file, len(data), self._unconfirmed)
            same = len(found)
            if not data.startswith(found):
                same = next(at for at, byte in enumerate(found) if byte != data[at])
            self._unconfirmed += same
            if not (data := data[same:]):
                return
            self._drop_unconfirmed()
        if self._size_before is None:
            self._size_before = self._size()
        while data:
            data = data[os.write(self._file, data) :]

    async def _commit(self) -> None:
        self._drop_unconfirmed()
        await asyncio.to_thread(self._save)
        self._size_before = None

    def _save(self) -> None:
        assert self._bookmark is not None
        sync(self._file)
        size = self._size()
        self._bookmarks.write(self._bookmark._replace(size=size, checksum=self._checksum(size)))

    def _roll_back(self) -> None:
        if self._size_before is not None:
            with suppress(OSError):  # the next run mends it then
                os.ftruncate(self._file, self._size_before)

    def _drop_unconfirmed(self) -> None:
        start, self._unconfirmed = self._unconfirmed, None
        if start is not None and start < self._size():
            self._drop_half_line(start)
            if start < self._size():
                log.warning(
                    "rewriting the end of the deltas file: its lines are not those that the state gives. "
                    "Let nothing else write to it",
                    deltas=self.place,
                    from_byte=start,
                )
                os.ftruncate(self._file, start)

    def _warn_of_late_start(self, block: int | None) -> None:
        if block is not None:
            log.warning(
                "the deltas file is new or was emptied, so it lacks the deltas up to this block. "
                "For all deltas, index into a new folder",
                deltas=self.place,
                block=block,
            )

    def _size(self) -> int:
        return os.fstat(self._file).st_size

    def _checksum(self, end: int) -> int:
        return zlib.crc32(os.pread(self._file, min(end, _CHECKED_BYTES), max(end - _CHECKED_BYTES, 0)))

    def _drop_half_line(self, keep: int = 0) -> bool:
        """The first `keep` bytes stay in any case."""
        size = self._size()
        if size == keep:
            return False
        with mmap.mmap(self._file, 0, access=mmap.ACCESS_READ) as content:
            end = max(content.rfind(b"\n", keep) + 1, keep)
        os.ftruncate(self._file, end)
        return end < size

    def _lines_backwards(self) -> Iterator[tuple[int, int]]:
        """Each line's offset and block, as far back as they are deltas."""
        if start := self._size():
            with mmap.mmap(self._file, 0, access=mmap.ACCESS_READ) as content:
                while start:
                    start = content.rfind(b"\n", 0, start - 1) + 1
                    if (match := _BLOCK.match(content[start : start + 32])) is None:
                        return
                    yield start, int(match[1])

    def _is_line_of(self, clock: Clock, start: int) -> bool:
        fields = delta_start(clock, is_undo=False).encode()
        return os.pread(self._file, len(fields), start) == fields

    def _ends_as(self, start: int, chunks: Iterable[str]) -> bool:
        """Whether all from `start` on is how the chunks begin."""
        for chunk in chunks:
            found = os.pread(self._file, len(chunk), start)
            if not found or not chunk.encode().startswith(found):
                break
            start += len(found)
        return start == self._size()
