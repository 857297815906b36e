"""Collects and checks the writes that one block makes to one store."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, cast

from shardstore._core.batch import Batch
from shardstore._core.schema import BIGINT, DELETE, DELETE_PREFIX, KEY_BYTES_MAX, VERB_NAMES, Schema
from shardstore._core.split import Calls, split
from shardstore._core.values import SMALL, checked_key, checked_ordinal, checked_prefix, checked_value
from shardstore._model.checks import shown
from shardstore.errors import BlockError, LimitError, ShardstoreError, WriteError


class WriteBuffer:
    def __init__(self, schema: Schema, block_number: int) -> None:
        self.schema = schema
        self.block_number = block_number
        self.calls = Calls()
        self.closed_because = ""
        self._highest = 0
        self._in_order = True

    def write(self, verb: int, ordinal: object, key: object, value: object) -> None:
        try:
            number = self._checked_call(verb, ordinal)
            if not _is_plain(key):
                key = checked_prefix(key) if verb == DELETE_PREFIX else checked_key(key)
            operand = None if verb >= DELETE else self._operand(value)
        except (WriteError, LimitError) as error:
            raise self.located(error, key) from None
        self.calls.keys.append(cast(str, key))
        self._note_call(verb, number, operand, 1)

    def write_many(self, verb: int, ordinal: object, keys: Any, value: object) -> None:
        # Drawn first: an iterator is the caller's code, which may fail or write here itself.
        listed: list[object] = keys if type(keys) is list else self._listed(keys)
        key: object = listed[0] if listed else None
        try:
            number = self._checked_call(verb, ordinal)
            operand = self._operand(value)
            if not _are_plain(listed):
                given, listed = listed, []
                for key in given:
                    listed.append(checked_key(key))
        except (WriteError, LimitError) as error:
            raise self.located(error, key) from None
        self.calls.keys.extend(cast(Any, listed))
        self._note_call(verb, number, operand, len(listed))

    def located(self, error: ShardstoreError, key: object) -> ShardstoreError:
        place = f"block {self.block_number}, store {self.schema.name!r}"
        return type(error)(f"{place}: {error}" if key is None else f"{place}, key {shown(key)}: {error}")

    def to_batch(self, shards: int) -> Batch:
        return split(self.calls if self._in_order else self.calls.by_ordinal(), self.schema.seed, shards)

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

    def _note_call(self, verb: int, ordinal: int, operand: object, count: int) -> None:
        if ordinal < self._highest:
            self._in_order = False
        else:
            self._highest = ordinal
        self.calls.note(ordinal, verb, operand, count)


def _is_plain(key: object) -> bool:
    return type(key) is str and key.isascii() and 0 < len(key) <= KEY_BYTES_MAX


def _are_plain(keys: list[object]) -> bool:
    for key in keys:  # noqa: SIM110 - a generator is slow where this is interpreted
        if not _is_plain(key):
            return False
    return True
