"""What a file and a stream of deltas share."""

import asyncio
from abc import abstractmethod
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from itertools import chain

from shardstore import Commit, Database, UnavailableError, Undo, View
from shardstore._api.json_form import DeltaForm, chunked
from shardstore._cli.deltas.bookmark import Bookmark
from shardstore._cli.output import delta_lines
from shardstore._system.log import logger
from shardstore.sinks._output import Output

log = logger(__name__)


def line_chunks(events: Sequence[Commit | Undo], form: DeltaForm) -> Iterator[str]:
    return chunked(chain.from_iterable(delta_lines(event, form, as_json=True) for event in events))


def _is_later(position: str, other: str) -> bool:
    """Both are of one folder, whose events are numbered on through openings and rebuilds."""
    seq, other_seq = (text.rpartition("-")[2] for text in (position, other))
    return (len(seq), seq) > (len(other_seq), other_seq)


class DeltaLines(Output):
    def __init__(self, name: str, db: Database, form: DeltaForm) -> None:
        self.place = name
        self.stores = form.stores
        self._db = db
        self._form = form
        self._bookmark: Bookmark | None = None

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        try:
            try:
                yield
                await self._commit()
            except BaseException:
                self._roll_back()
                raise
        except BrokenPipeError:
            raise  # the reader has had enough, as `head` does
        except OSError as error:
            raise UnavailableError(
                f"--deltas {self.place}: {error.strerror or error}. "
                "Check the path, its permissions and the free space, and run again."
            ) from None

    async def positions(self) -> set[str | None]:
        return {None if self._bookmark is None else self._bookmark.position}

    async def write(self, position: str | None, events: Sequence[Commit | Undo]) -> None:
        for chunk in line_chunks(events, self._form):
            self._put(chunk)
            await asyncio.sleep(0)
        self._move_to(events[-1])

    def _move_to(self, place: Commit | Undo | View) -> None:
        self._bookmark = Bookmark(place.position, None if place.clock is None else place.clock.number)

    def _follow_rebuild(self) -> None:
        """Whoever ran it. The bookmark then moves past it, so the warning comes once."""
        graft, bookmark = self._db._notes.get("graft"), self._bookmark
        if not (graft and bookmark) or _is_later(bookmark.position, graft[0]):
            return
        if bookmark.block is not None:
            self._warn_of_rebuild()
        if bookmark.position == graft[0]:
            self._bookmark = bookmark._replace(position=graft[1])

    def _warn_of_rebuild(self) -> None:
        log.warning(
            "the earlier deltas may lack the history of rebuilt stores. Export those, and go on from that",
            deltas=self.place,
            rebuilt_stores=list(self._db._notes.get("builds", ())),
        )

    def _warn_of_gap(self, after_block: int | None, view: View) -> None:
        log.warning(
            "deltas may be missing: the state no longer keeps those that follow the output's last, or the "
            "output is of another state. It goes on from the head. For all deltas, index into a new folder",
            deltas=self.place,
            after_block=after_block,
            head=view.clock and view.clock.number,
        )

    @abstractmethod
    def _put(self, chunk: str) -> None: ...

    @abstractmethod
    async def _commit(self) -> None: ...

    @abstractmethod
    def _roll_back(self) -> None:
        """The output is not written to again."""
