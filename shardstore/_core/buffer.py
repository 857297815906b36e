"""Collects and checks the writes that one block makes to one store."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from shardstore._core.batch import Batch, Router
from shardstore._core.schema import BIGINT, DELETE, DELETE_PREFIX, KEY_BYTES_MAX, VERB_NAMES, Schema
from shardstore._core.values import SMALL, checked_key, checked_ordinal, checked_prefix, checked_value
from shardstore._model.checks import shown
from shardstore.errors import BlockError, LimitError, ShardstoreError, WriteError

if TYPE_CHECKING:
    from mypy_extensions import i64


class WriteBuffer:
    """Call n wrote `operands[n]` with `verbs[n]` at `ordinals[n]` to `keys[starts[n]:starts[n + 1]]`."""

    def __init__(self, schema: Schema, block_number: int) -> None:
        self.schema = schema
        self.block_number = block_number
        self.ordinals: list[int] = []
        self.verbs: list[int] = []
        self.operands: list[object] = []
        self.starts: list[int] = [0]
        self.keys: list[str] = []
        self.closed_because = ""
        self._highest = 0
        self._in_order = True

    def write(self, verb: int, ordinal: object, key: object, value: object) -> None:
        try:
            number = self._checked_call(verb, ordinal)
            text = checked_prefix(key) if verb == DELETE_PREFIX else _plain_key(key)
            operand = None if verb >= DELETE else self._operand(value)
        except (WriteError, LimitError) as error:
            raise self.located(error, key) from None
        self.keys.append(text)
        self._note_call(verb, number, operand)

    def write_many(self, verb: int, ordinal: object, keys: Any, value: object) -> None:
        # Drawn first: an iterator is the caller's code, which may fail or write here itself.
        listed: list[object] = keys if type(keys) is list else self._listed(keys)
        key: object = listed[0] if listed else None
        try:
            number = self._checked_call(verb, ordinal)
            operand = self._operand(value)
            for key in listed:
                self.keys.append(_plain_key(key))
        except (WriteError, LimitError) as error:
            del self.keys[self.starts[-1] :]
            raise self.located(error, key) from None
        self._note_call(verb, number, operand)

    def located(self, error: ShardstoreError, key: object) -> ShardstoreError:
        place = f"block {self.block_number}, store {self.schema.name!r}"
        return type(error)(f"{place}: {error}" if key is None else f"{place}, key {shown(key)}: {error}")

    def to_batch(self, shards: int) -> Batch:
        calls = list(range(len(self.ordinals)))
        if not self._in_order:
            calls.sort(key=self.ordinals.__getitem__)  # stable, so ties keep call order
        router = Router(self.schema.seed, shards)
        keys = self.keys
        counts: list[int] = []
        for call in calls:
            verb = self.verbs[call]
            operand = self.operands[call]
            start: i64 = self.starts[call]
            end: i64 = self.starts[call + 1]
            counts.append(end - start)
            for at in range(start, end):
                router.add(verb, keys[at], operand)
        return router.finish(self.ordinals if self._in_order else sorted(self.ordinals), counts)

    def _listed(self, keys: object) -> list[object]:
        if isinstance(keys, str | bytes) or not isinstance(keys, Iterable):
            error = WriteError(f"a _many call takes a list of keys, not {shown(keys)}. Put it in a list.")
            raise self.located(error, None)
        return list(keys)

    def _checked_call(self, verb: int, ordinal: object) -> int:
        if self.closed_because:
            raise self.located(BlockError(self.closed_because), None)
        if not self.schema.allows[verb]:
            raise WriteError(
                f"a store with policy {self.schema.policy!r} has no {VERB_NAMES[verb]}. "
                f"Use {' or '.join(self.schema.verbs)}, or declare another policy."
            )
        if type(ordinal) is int and 0 <= ordinal <= SMALL:
            return ordinal
        return checked_ordinal(ordinal)

    def _operand(self, value: object) -> object:
        if type(value) is int and self.schema.kind <= BIGINT and -SMALL <= value <= SMALL:
            return value
        return checked_value(self.schema, value)

    def _note_call(self, verb: int, ordinal: int, operand: object) -> None:
        if ordinal < self._highest:
            self._in_order = False
        else:
            self._highest = ordinal
        self.ordinals.append(ordinal)
        self.verbs.append(verb)
        self.operands.append(operand)
        self.starts.append(len(self.keys))


def _plain_key(key: object) -> str:
    if type(key) is str and key.isascii() and 0 < len(key) <= KEY_BYTES_MAX:
        return key
    return checked_key(key)
