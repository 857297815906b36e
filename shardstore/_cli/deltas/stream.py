"""Deltas into what cannot be read back: stdout, a pipe or a device; or any output of a run in memory."""

import asyncio
import sys
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from shardstore import Database, View
from shardstore._api.json_form import DeltaForm
from shardstore._cli.deltas.bookmark import BookmarkFile
from shardstore._cli.deltas.lines import DeltaLines, log


class DeltasStream(DeltaLines):
    def __init__(self, name: str, db: Database, form: DeltaForm, state: Path | None) -> None:
        super().__init__(name, db, form)
        self._stream: TextIO = sys.stdout
        # One for all streams: a shell names a pipe anew each time.
        self._bookmarks = None if state is None else BookmarkFile(state, "-")
        self._has_failed = False

    async def prepare(self) -> None:
        if self.place != "-":
            self._stream = open(self.place, "w" if self._db.head is None else "a", encoding="utf-8")  # noqa: SIM115
        self._bookmark = self._bookmarks.read() if self._bookmarks else None
        if self._bookmark and self._bookmark.is_open and self._db.head is not None:
            log.warning(
                "the last run was cut off, so its last line of deltas may be incomplete, and the deltas "
                "after this block may come twice. Name a file instead, which resumes exactly",
                deltas=self.place,
                after_block=self._bookmark.block,
            )
        self._follow_rebuild()

    async def skip_to(self, position: str | None, view: View, is_own: bool) -> None:
        if self._bookmark is not None and view.clock is not None:
            self._warn_of_gap(self._bookmark.block, view)
        self._move_to(view)

    async def close(self) -> None:
        try:
            if not self._has_failed:
                self._save(is_open=False)
        finally:
            if self.place != "-" and self._stream is not sys.stdout:
                with suppress(OSError):  # what it still holds is of a write that has failed already
                    self._stream.close()

    def _put(self, chunk: str) -> None:
        self._stream.write(chunk)

    async def _commit(self) -> None:
        self._stream.flush()
        if self._bookmarks is not None:
            await asyncio.to_thread(self._save, is_open=True)

    def _roll_back(self) -> None:
        self._has_failed = True

    def _save(self, is_open: bool) -> None:
        if self._bookmarks is not None and self._bookmark is not None:
            self._bookmarks.write(self._bookmark._replace(is_open=is_open))
