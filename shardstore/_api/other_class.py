"""Writes to a store that one block names both with a record class and without."""

from typing import Any

from shardstore._core.schema import Schema
from shardstore._core.structures import Batch
from shardstore._core.structures.hooks import PlainCall, checked_write, checked_write_many


class CheckedAs:
    """Stands in for a batch, and checks values by another schema of its store."""

    def __init__(self, batch: Batch, schema: Schema) -> None:
        self.schema = schema
        self.block_number = batch.block_number
        self.closed_periods = batch.closed_periods
        self._batch = batch

    @property
    def closed_because(self) -> str | None:
        return self._batch.closed_because

    def write(self, verb: int, ordinal: Any, key: Any, value: object) -> None:
        self._pass_on(verb, checked_write(self, verb, ordinal, key, value))

    def write_many(self, verb: int, ordinal: Any, keys: Any, value: object) -> None:
        self._pass_on(verb, checked_write_many(self, verb, ordinal, keys, value))

    def _pass_on(self, verb: int, call: PlainCall) -> None:
        ordinal, keys, operand = call
        self._batch.extend(
            (ordinal,) * len(keys), bytes([verb]) * len(keys), tuple(keys), (operand,) * len(keys)
        )
