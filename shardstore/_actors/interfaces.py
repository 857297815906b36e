"""What the parts need of each other. All values are in their stored form."""

from collections.abc import AsyncGenerator
from typing import Any, NamedTuple, Protocol

from shardstore._core.blocks.jobs import Applied, BlockJob, Event, Job, UndoJob
from shardstore._core.shards.group import Lookup
from shardstore._core.shards.ranges import Entries, KeyRange
from shardstore._core.structures import Batch, Counts
from shardstore._model.clock import Clock
from shardstore.errors import HistoryError


class Pin(NamedTuple):
    number: int
    clock: Clock | None
    position: str


class Versions(NamedTuple):
    """A page of a key's history. `rest` is the block to go on from, or `None` at the end."""

    clocks: list[Clock]
    values: list[object]
    rest: int | None


class Feed(Protocol):
    """The events after a position. Cancelling `next` loses none."""

    async def next(self) -> Event | None:
        """`None` once the database has closed."""

    def close(self) -> None: ...

    def abandon(self) -> None:
        """Nobody refers to the feed any more. Called by the garbage collector, perhaps on another thread."""


class Backend(Protocol):
    """Carries out the queue's jobs: the coordinator here, or the client of a node.

    It answers by completing or failing them in the queue, and then fires `Status.progress`.
    """

    is_writer: bool
    notes: dict[str, Any]

    async def keep_note(self, name: str, value: object) -> None: ...

    async def claim(self) -> None:
        """Becomes the writer."""

    def seal(self, job: BlockJob, store: int, batch: Batch) -> Applied | None:
        """Applies a batch of the open block. The result goes into `job.applied`, and is returned if ready."""

    def commit(self, job: BlockJob, unsealed: list[int]) -> None: ...

    def abort(self, job: BlockJob) -> None: ...

    def undo(self, job: UndoJob) -> None: ...

    def hurry(self, job: Job) -> None:
        """Someone waits for this job, so do not hold it back to share a sync."""

    def lend_memory(self, size: int) -> None:
        """That much of the memory budget is now in use elsewhere."""

    async def pin(self, block: int | None) -> Pin: ...

    def feed(self, stores: list[int], after: str | None) -> Feed: ...

    async def stats(self) -> dict[str, Any]: ...

    async def digest(self) -> str: ...


class LiveReads(Protocol):
    """`pin` is a pin's number, `PUBLISHED` or `TIP`."""

    def lookup(self, pin: int, store: int) -> Lookup:
        """A function that answers at once, or with `ELSEWHERE` if it would have to wait."""

    async def read(self, pin: int, store: int, keys: list[str]) -> list[object]:
        """The keys' values, all at one block."""

    def pages(self, pin: int, store: int, wanted: KeyRange) -> AsyncGenerator[Entries]:
        """The entries at one block, in order. A page may be empty."""

    def unpin(self, pin: int) -> None: ...


class Reads(LiveReads, Protocol):
    """Closed keys and versions need a pin's number, and a store that keeps them."""

    async def read(self, pin: int, store: int, keys: list[str], closed: bool = False) -> list[object]: ...

    def pages(
        self, pin: int, store: int, wanted: KeyRange, closed: bool = False
    ) -> AsyncGenerator[Entries]: ...

    async def closing_blocks(self, pin: int, store: int, keys: list[str]) -> list[Any]:
        """The number of the block that closed each key, or `None` if it is not closed."""

    async def versions(
        self, pin: int, store: int, key: str, start: int | None, stop: int | None
    ) -> Versions: ...


class ShardReads(LiveReads, Protocol):
    async def make_room(self) -> None:
        """Pins get no reply to wait for, so a loop that only makes them is held back here."""

    def pin(self, later_blocks: list[int]) -> int: ...


class Listener(Protocol):
    """Hears what the shards made of each job, in order."""

    def applied(self, job: Job) -> None: ...

    def refused(self, job: BlockJob, error: Exception) -> None: ...


class Shards(Protocol):
    """All shards of a database, wherever they are. They take messages in the order of these calls."""

    @property
    def reads(self) -> ShardReads: ...

    def seal(self, job: BlockJob, store: int, batch: Batch, listener: Listener) -> Applied | None: ...

    def commit(self, job: BlockJob, unsealed: list[int], listener: Listener) -> None: ...

    def undo(self, job: UndoJob, listener: Listener) -> None: ...

    def roll_back(self, job: BlockJob) -> None:
        """Takes back this job and all later ones."""

    def publish(self, seq: int, forgotten: list[int]) -> None: ...

    def counts(self) -> list[list[Counts]]:
        """As published, by store and shard."""

    def mailbox_depths(self) -> list[int]: ...

    def lend_memory(self, size: int) -> None: ...


def view_closed() -> HistoryError:
    return HistoryError("the view is closed. Read inside its `async with`.")


def no_history(store: str, asked: str) -> HistoryError:
    return HistoryError(
        f"store {store!r} keeps no history, so it has no {asked}. Declare it with keep_history=True."
    )
