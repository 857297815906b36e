"""A Substreams snapshot is refused, or gives values that are written and read back unchanged."""

import tempfile
from pathlib import Path
from typing import Any

from shardstore import ShardstoreError, Store
from shardstore._storage.substreams import entry_bytes, read_store
from shardstore._system.compression import zstd

# The input's first byte picks a store, and whether the rest is compressed.
_SAMPLES: list[tuple[Store[Any], object]] = [
    (Store("s", "set", "string"), "text"),
    (Store("s", "set", "bytes"), b"\xff"),
    (Store("s", "add", "int64"), -7),
    (Store("s", "set_sum", "bigint"), 2**70),
    (Store("s", "max", "float64"), 1.5e300),
    (Store("s", "add", "bigdecimal"), "-1.25e-3"),
    (Store("s", "append", "string"), ["a", "b"]),
]


def seeds() -> list[bytes]:
    return [
        bytes([at + packed]) + entry_bytes(store, "a:b", value) + entry_bytes(store, "c", value) + b"\x12\1a"
        for at, (store, value) in enumerate(_SAMPLES)
        for packed in (0, 128)
    ]


def _read(content: bytes, store: Store[Any]) -> dict[str, object]:
    with tempfile.NamedTemporaryFile(suffix=".kv") as file:
        Path(file.name).write_bytes(content)
        pages = read_store(Path(file.name), store)
        return {key: value for keys, values in pages for key, value in zip(keys, values, strict=True)}


def check(data: bytes) -> None:
    choice, content = data[0] if data else 0, data[1:]
    store = _SAMPLES[choice % 128 % len(_SAMPLES)][0]
    try:
        values = _read(zstd.compress(content) if choice >= 128 else content, store)
    except ShardstoreError:
        return
    if store.policy != "append":  # whose items are read in their stored form
        again = _read(b"".join(entry_bytes(store, key, value) for key, value in values.items()), store)
        if again != values:
            raise AssertionError(f"{values} came back as {again}")
