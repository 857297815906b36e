"""Lets a run apply the net changes that workers made of many blocks, where the shards are in this process.

The blocks still go through the queue and into the log one by one, but their batches are not looked into.
They are published together, so that no reader needs the state between two of them.
"""

import asyncio
from functools import partial
from typing import NamedTuple, cast

import msgpack

from shardstore._actors.coordinator import Coordinator
from shardstore._actors.engine import Engine
from shardstore._actors.local_shards import LocalShards
from shardstore._actors.open_block import ENDED, NO_CHANGES, OpenBlock
from shardstore._actors.status import shard_lost
from shardstore._core.schema import Schema
from shardstore._core.shards.group import ShardGroup
from shardstore._core.structures import Batch
from shardstore._core.wire.batches import RECEIVED
from shardstore._model.store import Store
from shardstore._model.values.codec import unpack
from shardstore._model.values.policies import APPEND, SET_IF_NOT_EXISTS
from shardstore._system.compression import inflated, is_deflated

KEYS_MAX = 100_000  # a worker needs a copy of the store
_WRITES_SAMPLED = 50_000


class Net(NamedTuple):
    """What a run of blocks did to a store.

    `packed` is a batch that sets or deletes each key that they changed. `peak_growth` is in bytes, after any
    of the blocks. `writes` and `sizes` are those of each block's batch before it was deflated. With
    `keep_closed`, `closed` has a packed dict of what each block dropped, by its place in the run.
    """

    packed: bytes
    peak_growth: int
    writes_by_shard: list[int]
    writes: list[int]
    sizes: list[int]
    closed: dict[int, bytes]

    def size(self) -> int:
        return len(self.packed) + sum(map(len, self.closed.values()))


def net_schema(schema: Schema) -> Schema:
    """That of the batch in a `Net`."""
    return Schema(Store(schema.name, "set", schema.store.value_type), schema.index)


def batch_of_parcel(schema: Schema, block_number: int, parcel: bytes) -> Batch:
    return Batch.unpacked(schema, block_number, inflated(parcel), RECEIVED)


class _Unopened:
    """A batch, as far as the queue and the log need one."""

    __slots__ = ("_parcel", "_writes")

    def __init__(self, parcel: bytes, writes: int) -> None:
        self._parcel, self._writes = parcel, writes

    def __len__(self) -> int:
        return self._writes

    def packed(self) -> bytes:
        return bytes(msgpack.packb(self._parcel)) if is_deflated(self._parcel) else self._parcel


class Bundler:
    """It serves one run of blocks at a time, from `open` until `close`."""

    def __init__(self, engine: Engine, coordinator: Coordinator, group: ShardGroup) -> None:
        self._engine, self._coordinator, self._group = engine, coordinator, group
        self._net_schemas: dict[int, Schema] = {}
        self._nets: dict[int, Net] = {}
        self._blocks = 0

    @classmethod
    def of(cls, engine: Engine) -> "Bundler | None":
        backend = engine.backend
        if isinstance(backend, Coordinator) and isinstance(backend.shards, LocalShards):
            return cls(engine, backend, backend.shards.group)
        return None

    def net_share(self, schema: Schema) -> float | None:
        """The keys that the latest blocks changed, for each change. `None` if the store cannot be bundled."""
        store, maps = schema.store, self._group.maps[schema.index]
        # An ignored write leaves no change to work it out from, and a list's last value holds all its items.
        if store.keep_history or schema.verbs & {APPEND, SET_IF_NOT_EXISTS}:
            return None
        if not self._may_open(schema.index) or maps.inside()[0] > KEYS_MAX:
            return None
        keys, count = set[str](), 0
        for changes in self._group.latest_changes(schema.index):
            keys.update(changes.columns()[1])
            if (count := count + len(changes)) >= _WRITES_SAMPLED:
                break
        return len(keys) / count if count else None

    async def open(self, nets: dict[int, Net], blocks: int) -> None:
        """The blocks of a store that may not fit are applied one by one, so that the right one fails."""
        engine, group, task = self._engine, self._group, asyncio.current_task()
        await engine.make_room()
        self._nets, self._blocks = nets, blocks
        for store, net in nets.items():
            schema = engine.layout.schemas[store]
            fits = schema.max_bytes is None or group.maps[store].size + net.peak_growth <= schema.max_bytes
            if fits and self._may_open(store) and engine.queue.open is None:
                group.open_bundle(schema)
        if group.bundles:
            self._coordinator.hold_back()
            engine.queue.is_stretched = True
            self._coordinator.before_waiting = self.close
            engine.before_block = lambda: None if asyncio.current_task() is task else self.close()

    def adopt(self, at: int, parcels: dict[int, bytes], block: OpenBlock) -> None:
        """Gives the run's block number `at` its writes to the stores that have a `Net`."""
        job, group, schemas = block.job, self._group, self._engine.layout.schemas
        job.link.is_inside_bundle = bool(group.bundles) and at + 1 < self._blocks
        for store, net in self._nets.items():
            parcel = parcels.get(store)
            if store not in group.bundles:
                if parcel is not None:
                    block.buffers[store] = batch_of_parcel(schemas[store], block.number, parcel)
            elif parcel is not None:
                batch = partial(batch_of_parcel, schemas[store], block.number, parcel)
                job.applied[store] = share = group.defer(job.seq, store, batch, job.drops.get(store))
                if store in job.closed:
                    share.closed = unpack(net.closed[at]) if at in net.closed else {}
                job.batches[store] = cast(Batch, _Unopened(parcel, net.writes[at]))
                job.deflated_bytes += net.sizes[at] - len(parcel)
            elif store in job.drops:  # which remove nothing
                job.batches[store], job.applied[store] = block.buffer(store), NO_CHANGES
                job.batches[store].close(ENDED)

    def close(self, is_complete: bool = False) -> None:
        """Unless all of the run's blocks are queued, those that are get applied one by one.

        That is also what happens as soon as anyone else writes, or waits for the queue.
        """
        engine, group = self._engine, self._group
        if not engine.queue.is_stretched:
            return
        engine.queue.is_stretched, engine.before_block, self._coordinator.before_waiting = False, None, None
        try:
            for store in list(group.bundles) if is_complete else ():
                if store not in self._net_schemas:
                    self._net_schemas[store] = net_schema(engine.layout.schemas[store])
                net = self._nets[store]
                batch = Batch.unpacked(self._net_schemas[store], 0, net.packed, RECEIVED)
                group.close_bundle(store, batch, net.writes_by_shard)
            group.catch_up()
        except BaseException as error:  # the maps lack blocks that the log has
            engine.status.stop(shard_lost(f"a shard failed ({error!r})", error))
            raise
        finally:
            self._coordinator.let_through(together=is_complete)

    def _may_open(self, store: int) -> bool:
        """A subscriber would have each block's changes worked out, which costs more than was saved."""
        is_settled = not self._engine.status.is_fetching and not self._group.maps[store].outside_keys
        return is_settled and not self._coordinator.has_had_subscribers
