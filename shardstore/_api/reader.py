"""Reads of a store that the block under way has sealed."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Generic, TypeVar, overload

from shardstore._actors.open_block import OpenBlock
from shardstore._api.arguments import keys_to_read
from shardstore._api.deltas import Deltas
from shardstore._core.blocks.jobs import BlockJob
from shardstore._core.presenting import Presenter, presented
from shardstore._core.schema import Schema
from shardstore._core.shards.group import Lookup
from shardstore._core.structures import ELSEWHERE, Changes, ReaderFront
from shardstore._core.structures.hooks import ordinal_to_read
from shardstore._model.values.limits import ORDINAL_MAX

V = TypeVar("V")
D = TypeVar("D")


class Reader(Generic[V]):
    """One sealed store, at any point of the block under way. `deltas` stays valid after the block."""

    __slots__ = ()
    _block: OpenBlock
    _schema: Schema
    _changes: Changes
    _lookup: Lookup
    _present: Presenter | None
    _job: BlockJob
    _reads: int

    @property
    def deltas(self) -> Deltas[V]:
        """What this block did to the store."""
        return Deltas(self._schema, self._changes)

    @overload
    async def get_first(self, key: str) -> V | None: ...
    @overload
    async def get_first(self, key: str, *, default: D) -> V | D: ...
    async def get_first(self, key: str, *, default: Any = None) -> Any:
        """The value before the block."""
        return presented(self._present, [await self._stored(None, key)], default)[0]

    @overload
    async def get_last(self, key: str) -> V | None: ...
    @overload
    async def get_last(self, key: str, *, default: D) -> V | D: ...
    async def get_last(self, key: str, *, default: Any = None) -> Any:
        """The value after the block."""
        self._reads += 1  # type: ignore[misc]
        value = self._lookup(key)
        if value is ELSEWHERE or not self._job.is_open:
            (value,) = await self._read(ORDINAL_MAX, [key])
        return default if value is None else value if self._present is None else self._present(value)

    @overload
    async def get_at(self, ordinal: int, key: str) -> V | None: ...
    @overload
    async def get_at(self, ordinal: int, key: str, *, default: D) -> V | D: ...
    async def get_at(self, ordinal: int, key: str, *, default: Any = None) -> Any:
        """The value once all writes up to and including `ordinal` are applied."""
        self._reads += 1  # type: ignore[misc]
        value = self._changes.value_at(ordinal, key)
        if value is ELSEWHERE:
            value = self._lookup(key)
        if value is ELSEWHERE or not self._job.is_open:
            (value,) = await self._read(ordinal, [key])
        return default if value is None else value if self._present is None else self._present(value)

    async def has_first(self, key: str) -> bool:
        """Whether the key was present before the block."""
        return await self._stored(None, key) is not None

    async def has_last(self, key: str) -> bool:
        """Whether the key is present after the block."""
        return await self._stored(ORDINAL_MAX, key) is not None

    async def has_at(self, ordinal: int, key: str) -> bool:
        """Whether the key is present once all writes up to and including `ordinal` are applied."""
        return await self._stored(ordinal_to_read(ordinal), key) is not None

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
        values = await self._read(ORDINAL_MAX if ordinal is None else ordinal_to_read(ordinal), keys)
        self._reads += len(values)  # type: ignore[misc]
        return presented(self._present, values, default)

    # In these, no ordinal means before the block.

    async def _stored(self, ordinal: int | None, key: str) -> object:
        self._reads += 1  # type: ignore[misc]
        value = self._at_hand(ordinal, key)
        if value is ELSEWHERE or not self._job.is_open:
            (value,) = await self._read(ordinal, [key])
        return value

    async def _read(self, ordinal: int | None, keys: object) -> list[object]:
        listed, store = keys_to_read(self._schema, keys), self._schema.index
        self._block.check_open(store)
        values = [self._at_hand(ordinal, key) for key in listed]
        if missing := [at for at, value in enumerate(values) if value is ELSEWHERE]:
            fetched = await self._block.read_tip(store, [listed[at] for at in missing])
            for at, value in zip(missing, fetched, strict=True):
                values[at] = value
        return values

    def _at_hand(self, ordinal: int | None, key: str) -> object:
        value = (
            Changes.value_before([self._changes], key)
            if ordinal is None
            else self._changes.value_at(ordinal, key)
        )
        return self._lookup(key) if value is ELSEWHERE else value


class SealedReader(ReaderFront, Reader[Any]):
    """The `Reader` that callers get."""

    __slots__ = ()
