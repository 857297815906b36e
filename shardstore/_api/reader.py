"""Reads of a store that the block under way has sealed."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Generic, TypeVar, overload

from shardstore._actors.engine import Engine
from shardstore._actors.jobs import Job
from shardstore._api.deltas import Deltas
from shardstore._api.presenting import keys_to_read, presented, presenter
from shardstore._core.quick_reads import SLOW, QuickReads
from shardstore._core.schema import ORDINAL_MAX
from shardstore._core.shard import TIP
from shardstore._core.timeline import BEFORE_BLOCK, UNTOUCHED, Timeline
from shardstore._model.checks import whole_number
from shardstore.errors import BlockError

V = TypeVar("V")
D = TypeVar("D")


class Reader(Generic[V]):
    """One sealed store, at any point of the block under way. `deltas` stays valid after the block."""

    __slots__ = ("_deltas", "_engine", "_index", "_job", "_present", "_quick")

    def __init__(self, engine: Engine, job: Job, index: int) -> None:
        schema = engine.schemas[index]
        self._engine = engine
        self._job = job
        self._index = index
        self._deltas: Deltas[V] = Deltas(schema, [job.applied[index]])
        self._present = presenter(schema)
        self._quick = QuickReads(engine.gate, TIP, index, schema.seed)
        job.reads.append(self._quick)

    @property
    def deltas(self) -> Deltas[V]:
        """What this block did to the store."""
        return self._deltas

    @overload
    async def get_first(self, key: str) -> V | None: ...
    @overload
    async def get_first(self, key: str, *, default: D) -> V | D: ...
    async def get_first(self, key: str, *, default: Any = None) -> Any:
        """The value before the block."""
        return self._result(await self._stored(BEFORE_BLOCK, key), default)

    @overload
    async def get_last(self, key: str) -> V | None: ...
    @overload
    async def get_last(self, key: str, *, default: D) -> V | D: ...
    async def get_last(self, key: str, *, default: Any = None) -> Any:
        """The value after the block."""
        value = self._quick.get(key)
        return self._result(await self._stored(ORDINAL_MAX, key) if value is SLOW else value, default)

    @overload
    async def get_at(self, ordinal: int, key: str) -> V | None: ...
    @overload
    async def get_at(self, ordinal: int, key: str, *, default: D) -> V | D: ...
    async def get_at(self, ordinal: int, key: str, *, default: Any = None) -> Any:
        """The value once all writes up to and including `ordinal` are applied."""
        value = self._quick.get_at(ordinal, key)
        if value is SLOW:
            (value,) = await self._read(_checked(ordinal), [key])
        if value is None:
            return default
        return value if self._present is None else self._present(value)

    async def has_first(self, key: str) -> bool:
        """Whether the key was present before the block."""
        return await self._stored(BEFORE_BLOCK, key) is not None

    async def has_last(self, key: str) -> bool:
        """Whether the key is present after the block."""
        return await self._stored(ORDINAL_MAX, key) is not None

    async def has_at(self, ordinal: int, key: str) -> bool:
        """Whether the key is present once all writes up to and including `ordinal` are applied."""
        return await self._stored(_checked(ordinal), key) is not None

    @overload
    async def get_many(self, keys: Iterable[str], *, ordinal: int | None = None) -> list[V | None]: ...
    @overload
    async def get_many(
        self, keys: Iterable[str], *, ordinal: int | None = None, default: D
    ) -> list[V | D]: ...
    async def get_many(
        self, keys: Iterable[str], *, ordinal: int | None = None, default: Any = None
    ) -> list[Any]:
        """`get_at` for each key, or `get_last` without an ordinal. Remote shards are asked once for all."""
        values = await self._read(ORDINAL_MAX if ordinal is None else _checked(ordinal), keys)
        return presented(self._present, values, default)

    def _result(self, value: object, default: object) -> object:
        if value is None:
            return default
        return value if self._present is None else self._present(value)

    async def _stored(self, ordinal: int, key: str) -> object:
        value = self._quick.get_in_block(ordinal, key)
        return (await self._read(ordinal, [key]))[0] if value is SLOW else value

    async def _read(self, ordinal: int, keys: object) -> list[object]:
        listed = keys_to_read(self._engine.schemas[self._index], keys)
        self._check_usable()
        if self._quick.timeline is None:
            self._quick.timeline = Timeline(self._deltas._rows())
        values = [self._quick.timeline.value_at(ordinal, key) for key in listed]
        untouched = [at for at, value in enumerate(values) if value is UNTOUCHED]
        fetched = await self._engine.read_tip(self._job, self._index, [listed[at] for at in untouched])
        self._check_usable()
        for at, value in zip(untouched, fetched, strict=True):
            values[at] = value
        return values

    def _check_usable(self) -> None:
        if not self._quick.usable:
            self._job.check()
            raise block_ended(self._job, self._engine.schemas[self._index].name)


def block_ended(job: Job, store: str) -> BlockError:
    return BlockError(f"{job.name()}, store {store!r}: the block has ended. Read db[store] instead.")


def _checked(ordinal: object) -> int:
    return whole_number("an ordinal", ordinal, 0, ORDINAL_MAX)
