"""Sums up, in a worker, what a run of blocks does to a store."""

from shardstore._actors.bundling import Net, net_schema
from shardstore._actors.open_block import ENDED
from shardstore._core.blocks.jobs import BlockJob
from shardstore._core.schema import Schema
from shardstore._core.shards.windows import closed_by
from shardstore._core.structures import ELSEWHERE, Batch, Settled, ShardMaps
from shardstore._model.values.codec import pack
from shardstore._model.values.policies import DELETE, SET
from shardstore._system.compression import Deflater


class Netting:
    """Of one run, on the maps of the store's copy."""

    def __init__(self, schema: Schema, maps: ShardMaps, deflater: Deflater) -> None:
        self._schema, self._maps, self._deflater = schema, maps, deflater
        self._size_before, self._counts_before = maps.size, maps.counts([])
        self._peak_growth = 0
        self._writes: list[int] = []
        self._sizes: list[int] = []
        self._closed: dict[int, bytes] = {}

    def parcel(self, job: BlockJob, batch: Batch) -> bytes | None:
        """For each block, once it is applied. It has none if it neither wrote nor changed anything."""
        store = self._schema.index
        changes = job.applied[store].merged()
        if changes.dropped and store in job.closed:
            self._closed[len(self._writes)] = pack(closed_by(changes, job.drops[store]))
        packed = batch.packed() if batch or changes else b""
        self._peak_growth = max(self._peak_growth, self._maps.size - self._size_before)
        self._writes.append(len(batch))
        self._sizes.append(len(packed))
        return self._deflater.deflated(packed) if packed else None

    def net(self, changed: Settled) -> Net:
        changed.sort()
        keys = changed.keys_from("", len(changed))
        values = [None if value is ELSEWHERE else value for value in map(self._maps.get, keys)]
        verbs = bytes([DELETE if value is None else SET for value in values])
        batch = Batch(net_schema(self._schema), 0)
        batch.extend((0,) * len(keys), verbs, tuple(keys), tuple(values))
        batch.close(ENDED)
        counts = zip(self._maps.counts([]), self._counts_before, strict=True)
        writes_by_shard = [now.writes - before.writes for now, before in counts]
        return Net(
            batch.packed(), self._peak_growth, writes_by_shard, self._writes, self._sizes, self._closed
        )
