"""The base, as a shard in another process reads it."""

from typing import Any

from shardstore._core.schema import Schema
from shardstore._core.shards.ranges import KeyRange, Page
from shardstore._core.structures import shards_of
from shardstore._storage.base.reading import Base


class ShardBase(Base):
    """It stays as it was when it was opened, which happens only once a cold key is wanted."""

    def share(self, schema: Schema, shard: int, shards: int) -> "Share":
        return Share(self, schema, shard, shards)

    def opened(self) -> Base:
        if self.rocks is None:
            self.open_to_read()
        return self


class Share:
    """One shard's keys of a store."""

    def __init__(self, base: ShardBase, schema: Schema, shard: int, shards: int) -> None:
        self._base = base
        self._schema = schema
        self._shard = shard
        self._shards = shards

    def get_many(self, keys: list[str]) -> list[Any]:
        return self._base.opened().shelf(self._schema.name).get_many(keys)

    def page(self, wanted: KeyRange, count: int) -> Page:
        keys, values, rest = self._base.opened().shelf(self._schema.name).page(wanted, count)
        owners = shards_of(keys, self._schema.seed, self._shards)
        if rest is not None and owners[-1] != self._shard and ":" in keys[-1]:
            segment = keys[-1].partition(":")[0]  # the rest of it is another shard's too
            rest = rest._replace(stop=segment + ":") if wanted.reverse else rest._replace(start=segment + ";")
            rest = None if rest.stop is not None and rest.start >= rest.stop else rest
        own = [at for at, owner in enumerate(owners) if owner == self._shard]
        return Page([keys[at] for at in own], [values[at] for at in own], rest)
