"""The verbs that write one store within a block."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Generic, TypeVar, overload

from shardstore._actors.open_block import OpenBlock
from shardstore._api.arguments import key_to_read
from shardstore._core.schema import Schema
from shardstore._core.structures import Batch, WriterFront
from shardstore._model.values.policies import (
    ADD,
    APPEND,
    DELETE,
    DELETE_PREFIX,
    MAX,
    MIN,
    SET,
    SET_IF_NOT_EXISTS,
)

V = TypeVar("V")
D = TypeVar("D")
Item = TypeVar("Item")


class Writer(Generic[V]):
    """Writes one store. The verbs are not awaited.

    Writes apply by ordinal, and in call order where ordinals tie. A `_many` call applies key by key.
    A call that raises `WriteError` or `LimitError` has no effect.
    """

    __slots__ = ()
    _block: OpenBlock
    _schema: Schema
    _batch: Batch
    _reads: int

    def set(self, ordinal: int, key: str, value: V | int) -> None:
        """Replace the value. For the policies `set` and `set_sum`."""
        self._batch.write(SET, ordinal, key, value)

    def set_many(self, ordinal: int, keys: Iterable[str], value: V | int) -> None:
        """`set` each key."""
        self._batch.write_many(SET, ordinal, keys, value)

    def set_if_not_exists(self, ordinal: int, key: str, value: V | int) -> None:
        """Set the value only if the key is missing."""
        self._batch.write(SET_IF_NOT_EXISTS, ordinal, key, value)

    def set_if_not_exists_many(self, ordinal: int, keys: Iterable[str], value: V | int) -> None:
        """`set_if_not_exists` each key."""
        self._batch.write_many(SET_IF_NOT_EXISTS, ordinal, keys, value)

    def add(self, ordinal: int, key: str, value: V | int) -> None:
        """Add to the value; a missing key counts as zero. For the policies `add` and `set_sum`."""
        self._batch.write(ADD, ordinal, key, value)

    def add_many(self, ordinal: int, keys: Iterable[str], value: V | int) -> None:
        """`add` to each key."""
        self._batch.write_many(ADD, ordinal, keys, value)

    def min(self, ordinal: int, key: str, value: V | int) -> None:
        """Keep the lower of the value and `value`."""
        self._batch.write(MIN, ordinal, key, value)

    def min_many(self, ordinal: int, keys: Iterable[str], value: V | int) -> None:
        """`min` each key."""
        self._batch.write_many(MIN, ordinal, keys, value)

    def max(self, ordinal: int, key: str, value: V | int) -> None:
        """Keep the higher of the value and `value`."""
        self._batch.write(MAX, ordinal, key, value)

    def max_many(self, ordinal: int, keys: Iterable[str], value: V | int) -> None:
        """`max` each key."""
        self._batch.write_many(MAX, ordinal, keys, value)

    def append(self: Writer[Sequence[Item]], ordinal: int, key: str, value: Item) -> None:
        """Add one item to the end of the key's sequence."""
        self._batch.write(APPEND, ordinal, key, value)

    def append_many(self: Writer[Sequence[Item]], ordinal: int, keys: Iterable[str], value: Item) -> None:
        """`append` to each key."""
        self._batch.write_many(APPEND, ordinal, keys, value)

    def delete(self, ordinal: int, key: str) -> None:
        """Remove the key, if it is present."""
        self._batch.write(DELETE, ordinal, key, None)

    def delete_prefix(self, ordinal: int, prefix: str) -> None:
        """Remove every key that starts with `prefix`. It is plain text: `"D:1"` takes `"D:10"` too."""
        self._batch.write(DELETE_PREFIX, ordinal, prefix, None)

    @overload
    async def get(self, key: str) -> V | None: ...
    @overload
    async def get(self, key: str, *, default: D) -> V | D: ...
    async def get(self, key: str, *, default: Any = None) -> Any:
        """The value after all earlier blocks, queued ones too, and this block's writes so far."""
        if type(key) is not str or not key.isascii():
            key = key_to_read(self._schema, key)
        self._reads += 1  # type: ignore[misc]
        value, present = await self._block.read_through(self._schema.index, key), self._schema.present
        return default if value is None else value if present is None else present(value)


class BatchWriter(WriterFront, Writer[Any]):
    """The `Writer` that callers get."""

    __slots__ = ()
