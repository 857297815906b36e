"""Substreams' snapshots of a store: the protobuf `{ map<string, bytes> kv = 1; ... }`, perhaps under zstd."""

import io
import re
from collections.abc import Iterator
from contextlib import ExitStack
from decimal import Decimal
from pathlib import Path
from typing import Any

from shardstore._core.schema import Schema
from shardstore._core.shards.ranges import Entries
from shardstore._model.checks import shown
from shardstore._model.store import Store
from shardstore._model.values.appended import utf8_size, value_size
from shardstore._model.values.limits import KEY_BYTES_MAX, VALUE_BYTES_MAX
from shardstore._model.values.policies import APPEND
from shardstore._model.values.scalars import checked_key
from shardstore._system.compression import zstd
from shardstore.errors import InputError, LimitError, ShardstoreError

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_ENTRY = _KEY = 0x0A  # field 1 of the snapshot, and of an entry
_DELETED_PREFIX = _VALUE = 0x12  # field 2
_FIELD_BYTES_MAX = KEY_BYTES_MAX + 2 * VALUE_BYTES_MAX
_PAGE_BYTES = 1 << 18
_INTEGER = re.compile(rb"[-+]?[0-9]{1,4000}")
_NUMBER = re.compile(rb"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,9})?")


def blocks_in_name(file: Path) -> tuple[int, int] | None:
    """The first and the last block, from a name of the form `<end, exclusive>-<first>.kv`."""
    match = re.match(r"([0-9]{1,18})-([0-9]{1,18})\.", file.name)
    return (int(match[2]), int(match[1]) - 1) if match and int(match[1]) > int(match[2]) else None


def name_for(first: int, last: int) -> str:
    return f"{last + 1:010d}-{first:010d}.kv"


def read_store(file: Path, store: Store[Any]) -> Iterator[Entries]:
    """Keys and stored values, a page at a time. Of two with one key, the later holds."""
    if ".partial" in file.suffixes:
        raise InputError(f"{file} covers one range of blocks, not a whole store. Use a .kv or .kv.zst file.")
    schema = Schema(store, 0)
    _check_exchangeable(store)
    keys: list[str] = []
    values: list[object] = []
    size = given = 0
    for number, (raw_key, raw_value) in enumerate(_entries(file), 1):
        try:
            keys.append(checked_key(raw_key.decode()))
            values.append(_stored(schema, raw_value))
        except (ValueError, ShardstoreError) as error:
            raise InputError(
                f"{file}, entry {number}, key {shown(raw_key.decode(errors='replace'))}: {error} "
                f"Check that the store is {store.policy}/{store.value_type}."
            ) from None
        size += utf8_size(keys[-1]) + value_size(values[-1])
        if store.max_bytes is not None and size > store.max_bytes:
            raise LimitError(
                f"{file} holds more than store {store.name!r} may. Raise its max_bytes, in a --pipeline."
            )
        if size - given > _PAGE_BYTES:
            yield keys, values
            keys, values, given = [], [], size
    yield keys, values


def entry_bytes(store: Store[Any], key: str, value: Any) -> bytes:
    """Entries, one after another, make a snapshot."""
    _check_exchangeable(store)
    if store.policy == "append":
        items = [_text(item) for item in value]
        if any(b";" in item for item in items):
            raise InputError(
                f"store {store.name!r}, key {shown(key)}: an item holds a ';', where Substreams "
                "would split it. Export JSON Lines instead."
            )
        raw = b"".join(item + b";" for item in items)
    else:
        raw = (b"sum:" if store.policy == "set_sum" else b"") + _text(value)
    return _field(_ENTRY, _field(_KEY, key.encode()) + _field(_VALUE, raw))


def _check_exchangeable(store: Store[Any]) -> None:
    if store.value_type == "record":
        raise InputError(
            f"store {store.name!r} holds records, which Substreams has no form for. "
            "Export JSON Lines, or import protobuf values into a bytes store."
        )


def _text(value: object) -> bytes:
    return (
        value
        if isinstance(value, bytes)
        else format(value, "f" if isinstance(value, Decimal) else "").encode()
    )


def _stored(schema: Schema, raw: bytes) -> object:
    if schema.appends:
        if not raw.endswith(b";"):
            raise ValueError("its items do not end with ';'.")
        items = None
        for item in raw[:-1].split(b";"):
            items = schema.updated(APPEND, items, _item(schema, item))
        return items
    return _item(
        schema, raw[4:] if schema.policy.name == "set_sum" and raw[:4] in (b"set:", b"sum:") else raw
    )


def _item(schema: Schema, raw: bytes) -> object:
    kind = schema.value_type.name
    if kind in ("bytes", "string"):
        return schema.checked(raw if kind == "bytes" else raw.decode())
    is_integer = kind in ("int64", "bigint")
    if not (_INTEGER if is_integer else _NUMBER).fullmatch(raw):
        raise ValueError(f"{shown(raw)} is not a {kind} in decimal text.")
    return schema.checked((int if is_integer else float if kind == "float64" else Decimal)(raw.decode()))


def _entries(file: Path) -> Iterator[tuple[bytes, bytes]]:
    try:
        with ExitStack() as stack:
            raw = stack.enter_context(file.open("rb"))
            is_compressed = raw.peek(4)[:4] == _ZSTD_MAGIC
            if not is_compressed and file.suffix == ".zst":
                raise ValueError("it is not zstd")
            stream = stack.enter_context(zstd.open(raw)) if is_compressed else raw
            for tag, content in _fields(stream):
                if tag == _ENTRY:  # a whole store's deleted prefixes are already applied
                    entry = dict(_fields(io.BytesIO(content)))
                    yield entry.get(_KEY, b""), entry.get(_VALUE, b"")
    except OSError as error:
        raise InputError(f"{file}: {error.strerror or error}. Name a .kv or .kv.zst file.") from None
    except (ValueError, EOFError, zstd.ZstdError) as error:
        raise InputError(f"{file} is not a whole Substreams snapshot: {error}. Copy it again.") from None


def _fields(stream: io.BufferedIOBase) -> Iterator[tuple[int, bytes]]:
    while tag := stream.read(1):
        if tag[0] not in (_ENTRY, _DELETED_PREFIX):
            raise ValueError("it has a field that snapshots do not")
        length, shift, byte = 0, 0, b"\x80"
        while byte and byte[0] & 0x80 and shift < 35:
            byte = stream.read(1)
            length |= (byte[0] & 0x7F) << shift if byte else 0
            shift += 7
        if length > _FIELD_BYTES_MAX:
            raise ValueError(f"an entry claims {length:,} bytes")
        content = stream.read(length)
        if not byte or len(content) < length:
            raise ValueError("it is cut off")
        yield tag[0], content


def _field(tag: int, content: bytes) -> bytes:
    head, length = bytearray([tag]), len(content)
    while length > 0x7F:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*head, length]) + content
