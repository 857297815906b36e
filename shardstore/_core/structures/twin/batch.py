"""The write buffer: one block's writes to one store."""

from collections.abc import Iterator
from operator import itemgetter
from typing import Any

from shardstore._core.schema import Schema
from shardstore._core.shards.periods import Drop, is_dropped
from shardstore._core.shards.routing import EVERY_SHARD, shard_of, shard_of_prefix
from shardstore._core.structures.hooks import checked_stored_write, checked_write, checked_write_many
from shardstore._model.values.codec import pack, unpack, unpack_writes
from shardstore._model.values.limits import KEY_BYTES_MAX, ORDINAL_MAX
from shardstore._model.values.policies import DELETE_PREFIX, VERBS
from shardstore.errors import ShardstoreError

Call = tuple[int, int, list[str], Any]  # the ordinal, the verb, the keys and the operand
Split = tuple[list[int], list[int], bytes, list[str], list[bytes | None]]


class Batch:
    def __init__(self, schema: Schema, block_number: int, /) -> None:
        self.schema = schema
        self.block_number = block_number
        self.closed_because: str | None = None
        self.closed_periods: tuple[Drop, ...] | None = None
        self._calls: list[Call] = []
        self._length = 0
        self._packed: bytes | None = None

    def __len__(self) -> int:
        """How many writes it holds. A call makes one for each of its keys."""
        return self._length

    def write(self, verb: int, ordinal: Any, key: Any, value: object) -> None:
        """Checks a call, and keeps it with its operand in the stored form. If it raises, it keeps nothing."""
        if not self._take(verb, ordinal, [key], value):
            self._keep(verb, *checked_write(self, verb, ordinal, key, value))

    def write_many(self, verb: int, ordinal: Any, keys: Any, value: object) -> None:
        if type(keys) is not list or not self._take(verb, ordinal, keys.copy(), value):
            self._keep(verb, *checked_write_many(self, verb, ordinal, keys, value))

    def extend(
        self, ordinals: tuple[int, ...], verbs: bytes, keys: tuple[Any, ...], operands: tuple[Any, ...]
    ) -> None:
        """Takes writes that were packed, one from each column. It trusts none of them."""
        calls = self._calls
        last_ordinal = last_verb = last_operand = None
        for ordinal, verb, key, operand in zip(ordinals, verbs, keys, operands, strict=True):
            goes_on = ordinal is last_ordinal and verb == last_verb and operand is last_operand
            if goes_on and _is_plain(key) and not self._is_refused(verb, key):
                calls[-1][2].append(key)
                self._length += 1
            else:
                self._keep(verb, *checked_stored_write(self, verb, ordinal, key, operand))
                last_ordinal, last_verb, last_operand = ordinal, verb, operand

    def refuse_periods(self, periods: tuple[Drop, ...]) -> str | None:
        """Later writes into these periods raise, unless they delete. Returns an earlier one's key, if any."""
        self.closed_periods = periods
        return next((key for verb, key, _ in self._writes() if self._is_refused(verb, key)), None)

    def close(self, reason: str) -> int:
        """Puts the calls in the order that they apply, and refuses later ones. Returns its length."""
        self.closed_because = reason
        self._calls.sort(key=itemgetter(0))  # the sort is stable, so ties keep call order
        return self._length

    def calls(self, first: int) -> list[Call]:
        """From call number `first` on."""
        return self._calls[first:]

    def route(self, shards: int) -> bytes:
        """The shard of each write of a closed batch."""
        seed = self.schema.seed
        return bytes(
            [
                shard_of_prefix(key, seed, shards) if verb == DELETE_PREFIX else shard_of(key, seed, shards)
                for _, verb, keys, _ in self._calls
                for key in keys
            ]
        )

    def split(self, shards: int) -> Split:
        """A closed batch as docs/format.md describes it, with a packed part for each shard."""
        route = self.route(shards)
        parts: list[list[tuple[int, str, object]]] = [[] for _ in range(shards)]
        spanning = []
        for shard, write in zip(route, self._writes(), strict=True):
            if shard == EVERY_SHARD:
                spanning.append(write[1])
                for part in parts:
                    part.append(write)
            else:
                parts[shard].append(write)
        packed = [_packed_part(*zip(*part, strict=True)) if part else None for part in parts]
        return *self._ordinals_and_counts(), route, spanning, packed

    def packed(self) -> bytes:
        """The same as bytes, with all writes in one part, which is cheapest."""
        if self._packed is not None:
            return self._packed
        verbs, all_keys, operands = bytearray(), [], []
        for _, verb, keys, operand in self._calls:
            verbs += bytes([verb]) * len(keys)
            all_keys += keys
            operands += [operand] * len(keys)
        part = _packed_part(verbs, all_keys, operands)
        return pack([*self._ordinals_and_counts(), bytes(self._length), [], [part]])

    @staticmethod
    def unpacked(schema: Schema, block_number: int, packed: bytes, reason: str, /) -> "Batch":
        """The batch whose `packed` gave these bytes in a worker, closed for that reason.

        It is not for what comes from a client or a disk: it does not check limits again.
        """
        ordinals, counts, _, _, (part,) = unpack(packed)
        batch = Batch(schema, block_number)
        (verbs, keys, operands), at = unpack_writes(part), 0
        for ordinal, count in zip(ordinals, counts, strict=True):
            batch._keep(verbs[at], ordinal, list(keys[at : at + count]), operands[at])
            at += count
        batch._packed = packed
        batch.close(reason)
        return batch

    def _take(self, verb: int, ordinal: object, keys: list[Any], value: object) -> bool:
        """Takes a call that is plainly right."""
        if type(ordinal) is not int or not 0 <= ordinal <= ORDINAL_MAX or verb not in self.schema.verbs:
            return False
        for key in keys:
            if type(key) is not str or not key.isascii() or not 0 < len(key) <= KEY_BYTES_MAX:
                return False
        if self.closed_periods and any(self._is_refused(verb, key) for key in keys):
            return False
        try:
            operand = self.schema.checked(value) if VERBS[verb].takes_operand else None
        except ShardstoreError:
            return False
        if self.closed_because is not None:
            return False
        self._keep(verb, ordinal, keys, operand)
        return True

    def _is_refused(self, verb: int, key: str) -> bool:
        periods = self.closed_periods
        return periods is not None and VERBS[verb].takes_operand and is_dropped(key, periods)

    def _keep(self, verb: int, ordinal: int, keys: list[str], operand: object) -> None:
        if keys:
            self._calls.append((ordinal, verb, keys, operand))
            self._length += len(keys)

    def _writes(self) -> Iterator[tuple[int, str, object]]:
        return ((verb, key, operand) for _, verb, keys, operand in self._calls for key in keys)

    def _ordinals_and_counts(self) -> tuple[list[int], list[int]]:
        return [ordinal for ordinal, *_ in self._calls], [len(keys) for _, _, keys, _ in self._calls]


def _is_plain(key: object) -> bool:
    return type(key) is str and key.isascii() and 0 < len(key) <= KEY_BYTES_MAX


def _packed_part(verbs: Any, keys: object, operands: object) -> bytes:
    return pack([bytes(verbs), keys, operands])
