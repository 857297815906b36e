"""The block under way: its buffers, its seals, and reads through both."""

from shardstore._actors.engine import Engine
from shardstore._core.blocks.jobs import Applied, BlockJob
from shardstore._core.blocks.own_writes import OwnWrites
from shardstore._core.schema import Schema
from shardstore._core.shards.group import TIP
from shardstore._core.shards.periods import is_dropped
from shardstore._core.structures import ELSEWHERE, Batch, Changes
from shardstore._core.structures.hooks import located, period_closed
from shardstore.errors import BlockError

SEALED = "the store is sealed for this block. Make all its writes before sealing it."
ENDED = "the block has ended. Write inside its `async with`."
NO_CHANGES = Changes([], [], [], [])


class OpenBlock:
    """`buffers` holds each store's batch."""

    __slots__ = ("_own_writes", "buffers", "engine", "job", "number")

    def __init__(self, engine: Engine, job: BlockJob) -> None:
        self.engine = engine
        self.job = job
        self.number = job.link.number
        self.buffers: dict[int, Batch] = {}
        self._own_writes: dict[int, OwnWrites] = {}

    def buffer(self, store: int, schema: Schema | None = None) -> Batch:
        batch = self.buffers.get(store)
        if batch is None:
            batch = self.buffers[store] = Batch(schema or self.engine.layout.schemas[store], self.number)
            if store in self.job.closed:
                batch.refuse_periods(self.job.closed[store])
        return batch

    def adopt(self, store: int, batch: Batch) -> None:
        """Takes a batch that was filled elsewhere."""
        if store in self.job.closed and (key := batch.refuse_periods(self.job.closed[store])) is not None:
            raise located(batch, period_closed(), key)
        self.buffers[store] = batch

    def seal(self, store: int) -> Applied | None:
        """Ends writing to a store, and applies it. `None` if `applied` must be awaited for the result."""
        job = self.job
        if store in job.batches or not job.is_open:
            return job.applied.get(store) if job.is_open else None
        batch = self.buffers[store] if store in self.buffers else self.buffer(store)
        if not batch.close(SEALED) and store not in job.drops:
            return NO_CHANGES
        job.batches[store] = batch
        return self.engine.backend.seal(job, store, batch)

    async def applied(self, store: int) -> Applied:
        """The result of an earlier `seal`, even if the block has been submitted since."""
        job = self.job
        while job.error is None and store not in job.applied and (self.buffers[store] or store in job.drops):
            await self.engine.status.progress.wait()
        job.check()
        return job.applied.get(store, NO_CHANGES)

    async def sealed(self, store: int) -> Changes:
        self.check_open(store)
        self.seal(store)
        applied = await self.applied(store)
        self.check_open(store)
        return applied.merged()

    def submit(self, left_by: object) -> None:
        """`left_by` is the task that goes on without waiting for the block, or `None` if it will wait."""
        job, buffers = self.job, self.buffers
        batches, drops = job.batches, job.drops
        try:
            for store in drops:
                if store not in buffers:
                    self.buffer(store)
            unsealed = []
            for store, batch in buffers.items():
                if (batch.close(ENDED) or store in drops) and store not in batches:
                    batches[store] = batch
                    unsealed.append(store)
            unsealed.sort()
            self.engine.submit(job, unsealed, left_by)
        except BaseException:
            self.abandon()
            raise

    def abandon(self) -> None:
        for batch in self.buffers.values():
            batch.close(ENDED)
        self.engine.abandon(self.job)

    def check_open(self, store: int) -> None:
        if not self.job.is_open:
            self.job.check()
            name = self.engine.layout.schemas[store].name
            raise BlockError(
                f"block {self.number}, store {name!r}: the block has ended. Read db[store] instead."
            )

    async def read_tip(self, store: int, keys: list[str]) -> list[object]:
        """The values after all submitted blocks, and after this one too if it has sealed the store."""
        self.check_open(store)
        values = await self.engine.reads.read(TIP, store, keys)
        self.check_open(store)
        return values

    async def read_through(self, store: int, key: str) -> object:
        """The key's value with this block's writes so far."""
        batch = self.buffers[store]
        before = self.engine.tip_lookups[store](key)
        if batch.closed_because is None and before is ELSEWHERE:
            (before,) = await self.read_tip(store, [key])
        self.check_open(store)
        if (
            batch.closed_because is not None
        ):  # perhaps only since the read began, which then saw this block too
            await self.sealed(store)
            return (await self.read_tip(store, [key]))[0]
        if store in self.job.drops and is_dropped(key, self.job.drops[store]):
            before = None
        if not batch:
            return before
        if store not in self._own_writes:
            self._own_writes[store] = OwnWrites(batch)
        return self._own_writes[store].value(key, before)
