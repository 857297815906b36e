"""Rebuilds the shards and the history from a folder's log, which goes on from its base."""

from contextlib import aclosing
from typing import NamedTuple

from shardstore._actors.durable.backing import BackedShards
from shardstore._actors.durable.flushing import LogWeight
from shardstore._actors.durable.folder import HeldFolder
from shardstore._actors.status import Status
from shardstore._core.blocks.chain import Chain
from shardstore._core.blocks.history import History
from shardstore._core.blocks.jobs import BlockJob, Job, UndoJob
from shardstore._core.blocks.queue import QUEUED_BLOCKS_MAX
from shardstore._core.kept.archive import Archive
from shardstore._core.schema import schemas_of
from shardstore._core.wire.batches import Malformed, batch_from_wire
from shardstore._core.wire.olds import known_olds
from shardstore._model.catalog import Catalog
from shardstore._model.position import position_text
from shardstore._storage.events import LoggedCommit, LoggedEvent
from shardstore._storage.layout import damaged
from shardstore._storage.writer import GroupSpan
from shardstore.errors import HistoryError, LimitError

_PAGES_WARMED_FIRST = 8  # a small state is cheaper to load whole than key by key


class Recovered(NamedTuple):
    history: History
    weight: LogWeight
    groups: list[GroupSpan]


async def recover(
    catalog: Catalog, shards: BackedShards, status: Status, folder: HeldFolder, budget: int
) -> Recovered:
    reader, mark, chain = folder.reader, folder.mark, Chain()
    if mark.block is not None:
        chain.reset([mark.block], mark.first_number, False)
    archive = Archive(schemas_of(catalog.stores), reader.settings.keeping, mark.number, mark.floors)
    recovered = Recovered(History(chain, mark.seq, mark.position, archive), LogWeight(budget), [])
    shards.publish(mark.seq, [])
    for _ in range(_PAGES_WARMED_FIRST):
        if not await shards.warm():
            break
    replay = _Replay(catalog, shards, status, recovered.history)
    try:
        async with aclosing(folder.disk.iterate(reader.groups())) as groups:
            async for group in groups:
                for event, size in group.events:
                    recovered.weight.add(event.seq, size)
                    await replay.take(event)
                if group.events:
                    recovered.groups.append(GroupSpan(group.first_row, event.seq))
        await replay.until_in_flight(0)
    except (HistoryError, LimitError, Malformed, KeyError, TypeError, ValueError) as error:
        raise damaged(reader.folder, f"its log does not replay ({error})") from None
    return recovered


class _Replay:
    """Sends the logged jobs to the shards, with several in flight, and publishes what they have applied."""

    def __init__(self, catalog: Catalog, shards: BackedShards, status: Status, history: History) -> None:
        self.schemas = {schema.name: schema for schema in schemas_of(catalog.stores, limited=False)}
        self._shards = shards
        self._status = status
        self._history = history
        self._tip = history.chain.copy()
        self._sent_seq = history.seq
        self._undo_blocks: int | None = None
        self._refusal: Exception | None = None

    async def take(self, event: LoggedEvent) -> None:
        goes_on = isinstance(event, LoggedCommit) and event.undo_blocks == self._undo_blocks
        await self.until_in_flight(QUEUED_BLOCKS_MAX if goes_on else 0)
        if (
            isinstance(event, LoggedCommit)
            and self._status.is_fetching
            and any(one.olds for one in event.writes)
        ):
            await self.until_in_flight(0)
        if event.undo_blocks != self._undo_blocks:
            self._undo_blocks = event.undo_blocks
            self._tip.trim(event.undo_blocks)
            self._shards.publish(self._history.seq, self._history.trim(event.undo_blocks))
        self._sent_seq, position = event.seq, position_text(event.epoch, event.seq)
        if isinstance(event, LoggedCommit):
            self._commit(event, position)
        else:
            job = UndoJob(event.seq, position, self._tip.above(event.to))
            job.advance(self._tip, event.undo_blocks)
            self._shards.undo(job, self)

    def _commit(self, event: LoggedCommit, position: str) -> None:
        wanted = [(self.schemas[writes.store], writes) for writes in event.writes]
        link = self._tip.next_link(event.seq, position, event.clock, event.cursor)
        job = BlockJob(link, {schema.index: writes.drops for schema, writes in wanted if writes.drops})
        job.batches = {
            schema.index: batch_from_wire(writes.batch, schema, link.number) for schema, writes in wanted
        }
        for schema, writes in wanted:
            if writes.olds:
                self._shards.remember(schema.index, *known_olds(writes.olds, job.batches[schema.index]))
        job.advance(self._tip, event.undo_blocks)
        self._shards.commit(job, sorted(job.batches), self)

    async def until_in_flight(self, most: int) -> None:
        while self._sent_seq - self._history.seq > most and self._refusal is None:
            self._status.check()
            await self._status.progress.wait()
        if self._refusal is not None:
            raise self._refusal

    def applied(self, job: Job) -> None:
        if self._refusal is None:
            _, forgotten = self._history.publish(job, self._undo_blocks or 0)
            self._shards.publish(job.seq, forgotten)
            self._status.progress.fire()

    def refused(self, job: BlockJob, error: Exception) -> None:
        self._refusal = self._refusal or error
        self._status.progress.fire()
