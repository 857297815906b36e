"""Rebuilds a coordinator from a state file: the snapshot, then the log, through the usual path."""

from collections.abc import Callable
from contextlib import aclosing

from shardstore._actors.coordinator import Coordinator
from shardstore._actors.disk import DiskThread
from shardstore._core import shard as messages
from shardstore._core.chain import Chain
from shardstore._core.ledger import only_growth
from shardstore._core.split import rerouted
from shardstore._core.spread import entries_by_shard
from shardstore._storage.layout import damaged
from shardstore._storage.reader import Group, StateReader
from shardstore._storage.records import LoggedEvent
from shardstore.errors import HistoryError, LimitError


async def recover(
    coordinator: Coordinator, disk: DiskThread, reader: StateReader, on_group: Callable[[Group], None]
) -> None:
    """Stores in the file that the coordinator lacks are passed over."""
    manifest = reader.manifest
    indexes = {schema.name: index for index, schema in enumerate(coordinator.schemas)}
    chain = Chain()
    if manifest.block is not None:
        chain.reset([manifest.block], manifest.first_number, False)
    coordinator.restore(chain, manifest.seq, manifest.position)
    async with aclosing(disk.iterate(reader.chunks())) as chunks:
        async for name, keys, values in chunks:
            if name in indexes:
                await _load(coordinator, indexes[name], keys, values)
    epoch, undo_blocks = coordinator.epoch, coordinator.undo_blocks
    coordinator.replaying = True
    try:
        async with aclosing(disk.iterate(reader.groups())) as groups:
            async for group in groups:
                on_group(group)
                for event, _ in group.events:
                    await _replay(coordinator, indexes, event)
        await coordinator.drain()
    except (HistoryError, LimitError) as error:
        raise damaged(reader.folder, f"its log does not replay ({error})") from None
    coordinator.replaying = False
    coordinator.epoch = epoch
    coordinator.keep_history(undo_blocks)
    coordinator.ledger.forget_writes()


async def _load(coordinator: Coordinator, store: int, keys: list[str], values: list[object]) -> None:
    spread = entries_by_shard(keys, values, coordinator.schemas[store].seed, coordinator.shards)
    requests = {shard: (messages.LOAD, store, *entries) for shard, entries in enumerate(spread) if entries[0]}
    replies = await coordinator.reads.ask(requests)
    growth = {store: only_growth(dict(zip(requests, replies, strict=True)), coordinator.shards)}
    coordinator.ledger.accept(growth)
    coordinator.ledger.publish(growth)


async def _replay(coordinator: Coordinator, indexes: dict[str, int], event: LoggedEvent) -> None:
    coordinator.epoch = event.epoch
    if event.undo_blocks != coordinator.undo_blocks:
        await coordinator.drain()
        coordinator.keep_history(event.undo_blocks)
    if event.clock is None:
        await coordinator.undo(event.undo_to)
        return
    wanted = {indexes[writes.store]: writes for writes in event.writes if writes.store in indexes}
    batches = {
        index: rerouted(writes.batch, coordinator.schemas[index].seed, coordinator.shards)
        for index, writes in wanted.items()
    }
    drops = {index: writes.drops for index, writes in wanted.items()}
    await coordinator.replay_block(event.clock, event.cursor, batches, drops)
