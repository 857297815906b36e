"""What shards get of a folder, and what the journal needs of shards that have one."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any, NamedTuple, Protocol, TypeVar

from shardstore._actors.interfaces import Shards
from shardstore._core.shards.backed import Pressure
from shardstore._core.shards.ranges import Entries
from shardstore._core.structures import Counts
from shardstore._storage.base.reading import Base

T = TypeVar("T")


class Call(Protocol):
    """Runs a blocking call on the base. Calls run in the order that they were made."""

    def __call__(self, function: Callable[..., T], /, *arguments: Any) -> Awaitable[T]: ...


class Backing(NamedTuple):
    """`counts` are the base's, by store and shard. `budget` is for all shards together."""

    base: Base
    call: Call
    counts: list[list[Counts]]
    budget: int


class BackedShards(Shards, Protocol):
    def tidy(self) -> Pressure:
        """Brings memory within its budget, as far as it can."""

    def remember(self, store: int, keys: list[str], values: list[object]) -> None:
        """Takes these values at the tip, so that it need not fetch them. No job may be waiting."""

    async def warm(self) -> bool:
        """Loads a page of a store that would fit whole. False once there is none."""

    async def begin_flush(self, seq: int, aside: Call) -> list[list[Counts]]:
        """Sets aside the keys that changed up to this final step, and gives the counts after it."""

    def flushing_pages(self, pin: int, store: int) -> AsyncGenerator[Entries]:
        """Those keys in order, with their values at the pin. A deleted key has `None`."""

    def end_flush(self) -> None: ...
