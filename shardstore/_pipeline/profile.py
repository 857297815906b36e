"""Where a run's time goes. Every run times a sample of its blocks, and `--profile` has it time them all."""

import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable
from contextlib import aclosing
from dataclasses import dataclass, fields
from typing import Any, Generic, Protocol, TypeVar

from shardstore._pipeline.calling import Inputs
from shardstore._pipeline.sources import Ahead

T = TypeVar("T")

SAMPLED_ONE_IN = 17  # a prime, so that no rhythm of the chain falls in step with it


@dataclass(slots=True)
class Cost:
    """Of one module, over the blocks that were timed. `own_reads` are among `reads`.

    `cpu_seconds` grows only on workers, and while the profile has a watcher.
    """

    blocks: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    writes: int = 0
    reads: int = 0
    own_reads: int = 0

    def add(self, other: "Cost", sign: int = 1) -> None:
        for name in _COUNTS:
            setattr(self, name, getattr(self, name) + sign * getattr(other, name))

    def take(self) -> "Cost":
        """Starts over, and returns what it had."""
        taken = Cost()
        taken.add(self)
        self.add(taken, -1)
        return taken


_COUNTS = [field.name for field in fields(Cost)]
Costs = dict[str, Cost]  # by module


class Watcher(Protocol):
    """Surrounds each block's modules. The maps' results go into the inputs that `begin` returns."""

    def begin(self, ahead: Ahead, inputs: Inputs) -> Inputs: ...

    def end(self, inputs: Inputs) -> None: ...


class Profile:
    """The totals other than `costs` are kept only while it `is_exact`.

    While it has a `watcher`, every block is timed.
    """

    def __init__(self, modules: Iterable[str]) -> None:
        self.costs: Costs = {name: Cost() for name in modules}
        self.is_exact = False
        self.watcher: Watcher | None = None
        self.blocks_until_timed = self.timed_turns = 0
        self.blocks_on_workers = dict.fromkeys(self.costs, 0)
        self.source_seconds = 0.0
        self.parsing_seconds = 0.0  # on workers
        self.turn_seconds = 0.0  # of blocks, from their start until they are queued
        self.overlap_seconds = 0.0  # the part of `costs` that ran ahead in this process
        self._worker_seconds = 0.0

    def time_shares(self) -> dict[str, float]:
        """Each module's share of the time that all modules take."""
        each = {name: cost.seconds / cost.blocks for name, cost in self.costs.items() if cost.blocks}
        total = sum(each.values())
        return {name: seconds / total for name, seconds in each.items()} if total else {}

    def all_source_seconds(self) -> float:
        return max(0.0, self.source_seconds - self.overlap_seconds) + self.parsing_seconds

    def storing_seconds(self) -> float:
        """What blocks took in their turns, other than for modules."""
        modules = sum(cost.seconds for cost in self.costs.values())
        return max(0.0, self.turn_seconds - (modules - self.overlap_seconds - self._worker_seconds))

    def add_from_worker(self, costs: Costs, blocks: int) -> None:
        for name, cost in costs.items():
            self.costs[name].add(cost)
            self.blocks_on_workers[name] += blocks
            self._worker_seconds += cost.seconds

    async def timing_source(self, blocks: AsyncGenerator[T]) -> AsyncGenerator[T]:
        """With workers, earlier blocks may have their turn while the source is awaited."""
        async with aclosing(blocks):
            started = time.perf_counter() - self.turn_seconds
            async for block in blocks:
                self.source_seconds += max(0.0, time.perf_counter() - self.turn_seconds - started)
                yield block
                started = time.perf_counter() - self.turn_seconds


class Timed(Generic[T]):
    """Awaits a module that runs beside others, and counts only the time for which it has the loop."""

    def __init__(self, awaitable: Awaitable[T], profile: Profile, module: str) -> None:
        self._steps = awaitable.__await__()
        self._profile, self._cost = profile, profile.costs[module]

    def __await__(self) -> Generator[Any, Any, T]:
        self._cost.blocks += 1
        resume: Callable[[Any], Any] = self._steps.send
        given = None
        while True:
            started = time.perf_counter()
            try:
                awaited = resume(given)
            except StopIteration as end:
                result: T = end.value
                return result
            finally:
                seconds = time.perf_counter() - started
                self._cost.seconds += seconds
                self._profile.overlap_seconds += seconds
            try:
                resume, given = self._steps.send, (yield awaited)
            except BaseException as error:
                resume, given = self._steps.throw, error
