"""What a Python user would pick instead, each as an expert would use it.

Each `Peer` gets one sum a key and block, in one batch. None keeps deltas, ordinals or undo.
"""

import json
import shutil
import sqlite3
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

import lmdb
import redis
import rocksdict
from sortedcontainers import SortedDict

from benchmarks.servers import redis_server

Entries = Iterable[tuple[str, Any]]


class Setup(NamedTuple):
    """`native` if sums fit the 64-bit integers that SQLite and Redis can add by themselves."""

    stack: ExitStack
    folder: str
    durable: bool
    native: bool
    parse: Callable[[Any], Any]


def parser(value_type: str) -> Callable[[Any], Any]:
    return (
        int if value_type == "bigint" else lambda raw: Decimal(raw if isinstance(raw, str) else raw.decode())
    )


def _end(prefix: str) -> str:
    return prefix + "\x7f"  # the workload's keys are ASCII


class Peer(ABC):
    @abstractmethod
    def apply(self, prefixes: list[str], sums: dict[str, Any], sync: bool) -> None:
        """One block. If durable and `sync`, it and all before it are on disk afterwards."""

    @abstractmethod
    def scan(self, prefix: str) -> Entries: ...


class SortedDictPeer(Peer):
    def __init__(self, setup: Setup) -> None:
        self._values = SortedDict()

    def apply(self, prefixes: list[str], sums: dict[str, Any], sync: bool) -> None:
        values = self._values
        for prefix in prefixes:
            low, high = values.bisect_left(prefix), values.bisect_left(_end(prefix))
            if low < high:
                del values.keys()[low:high]
        for key, amount in sums.items():
            values[key] = values.get(key, 0) + amount

    def scan(self, prefix: str) -> Entries:
        return ((key, self._values[key]) for key in self._values.irange(prefix, _end(prefix)))


class SortedDictWithDeltas:
    """The nearest in what it offers: a delta for each write, kept for 128 blocks to undo them by."""

    def __init__(self) -> None:
        self.values = SortedDict()
        self._blocks: deque[list[tuple[int, str, Any, Any]]] = deque(maxlen=128)

    def begin(self) -> None:
        self._blocks.append([])

    def add_many(self, ordinal: int, keys: Iterable[str], value: Any) -> None:
        values, note = self.values, self._blocks[-1].append
        for key in keys:
            old = values.get(key)
            values[key] = new = value if old is None else old + value
            note((ordinal, key, old, new))

    def delete_prefix(self, ordinal: int, prefix: str) -> None:
        values = self.values
        low, high = values.bisect_left(prefix), values.bisect_left(_end(prefix))
        if low < high:
            self._blocks[-1] += [(ordinal, key, values[key], None) for key in values.islice(low, high)]
            del values.keys()[low:high]


class SqlitePeer(Peer):
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._db = sqlite3.connect(f"{setup.folder}/db" if setup.durable else ":memory:")
        setup.stack.callback(self._db.close)
        self._db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -500000;"
            "PRAGMA secure_delete = OFF; CREATE TABLE kv (key TEXT PRIMARY KEY, value) WITHOUT ROWID"
        )
        self._db.create_function("plus", 2, lambda old, new: str(setup.parse(old) + setup.parse(new)))

    def apply(self, prefixes: list[str], sums: dict[str, Any], sync: bool) -> None:
        native = self._setup.native
        total = "value + excluded.value" if native else "plus(value, excluded.value)"
        self._db.executemany(
            "DELETE FROM kv WHERE key >= ? AND key < ?", [(one, _end(one)) for one in prefixes]
        )
        self._db.executemany(
            f"INSERT INTO kv VALUES (?, ?) ON CONFLICT DO UPDATE SET value = {total}",
            sums.items() if native else zip(sums, map(str, sums.values()), strict=True),
        )
        if sync:
            self._db.commit()

    def scan(self, prefix: str) -> Entries:
        rows = self._db.execute("SELECT * FROM kv WHERE key >= ? AND key < ?", (prefix, _end(prefix)))
        return rows if self._setup.native else ((key, self._setup.parse(value)) for key, value in rows)


class LmdbPeer(Peer):
    def __init__(self, setup: Setup) -> None:
        self._parse = setup.parse
        lmdb_open: Any = lmdb.open
        self._env = lmdb_open(setup.folder, map_size=8 << 30, sync=setup.durable, writemap=not setup.durable)
        setup.stack.callback(self._env.close)
        self._transaction: Any = None

    def apply(self, prefixes: list[str], sums: dict[str, Any], sync: bool) -> None:
        self._transaction = self._transaction or self._env.begin(write=True)
        cursor, parse = self._transaction.cursor(), self._parse
        for prefix in map(str.encode, prefixes):
            cursor.set_range(prefix)
            while cursor.key().startswith(prefix):
                cursor.delete()
        get, put = cursor.get, cursor.put
        for text, amount in sums.items():
            key = text.encode()
            old = get(key)
            put(key, str(amount if old is None else parse(old) + amount).encode())
        if sync:
            self._transaction.commit()
            self._transaction = None

    def scan(self, prefix: str) -> Entries:
        wanted = prefix.encode()
        with self._env.begin() as transaction:
            cursor = transaction.cursor()
            for key, value in cursor if cursor.set_range(wanted) else ():
                if not key.startswith(wanted):
                    return
                yield key.decode(), self._parse(value)


class RocksPeer(Peer):
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        options, table = rocksdict.Options(raw_mode=True), rocksdict.BlockBasedOptions()
        table.set_bloom_filter(10, False)
        options.set_block_based_table_factory(table)
        options.set_write_buffer_size(256 << 20)
        self._db: Any = rocksdict.Rdict(setup.folder, options)
        setup.stack.callback(self._db.close)
        self._deleted: list[str] = []

    def apply(self, prefixes: list[str], sums: dict[str, Any], sync: bool) -> None:
        batch, parse = rocksdict.WriteBatch(raw_mode=True), self._setup.parse
        for prefix in prefixes:
            if prefix not in self._deleted:  # a tombstone in every block would slow every read
                batch.delete_range(prefix.encode(), _end(prefix).encode())
        self._deleted = prefixes
        keys = [key.encode() for key in sums]
        for key, old, amount in zip(keys, self._db.get(keys), sums.values(), strict=True):
            batch.put(key, str(amount if old is None else parse(old) + amount).encode())
        options: Any = rocksdict.WriteOptions()  # its stubs take the property for a method
        options.disable_wal = not self._setup.durable
        options.sync = sync and self._setup.durable
        self._db.write(batch, options)

    def scan(self, prefix: str) -> Entries:
        wanted = prefix.encode()
        for key, value in self._db.items(from_key=wanted):
            if not key.startswith(wanted):
                return
            yield key.decode(), self._setup.parse(value)


_LUA = """
for _, name in ipairs(KEYS) do redis.call('UNLINK', name) end
for name, sums in pairs(cjson.decode(ARGV[1])) do
    for field, amount in pairs(sums) do redis.call('HINCRBY', name, field, amount) end
end
"""


class RedisPeer(Peer):
    """A hash for each window, so that closing one is a single UNLINK. Its keys have no order."""

    def __init__(self, setup: Setup, lua: bool) -> None:
        self._setup = setup
        socket = setup.stack.enter_context(redis_server(setup.folder, setup.durable))
        self._redis: Any = setup.stack.enter_context(
            redis.Redis(unix_socket_path=socket, decode_responses=True)
        )
        self._script = self._redis.register_script(_LUA) if lua else None
        self._pipeline = self._redis.pipeline(transaction=False)

    def apply(self, prefixes: list[str], sums: dict[str, Any], sync: bool) -> None:
        hashes: dict[str, dict[str, Any]] = {}
        for key, amount in sums.items():
            hashes.setdefault(key[:-40] or key, {})[key[-40:]] = amount
        pipeline = self._pipeline
        if self._script is not None:
            self._script(prefixes, [json.dumps(hashes)], client=pipeline)
        elif self._setup.native:
            pipeline.unlink(*prefixes or ["none"])
            for name, fields in hashes.items():
                for field, amount in fields.items():
                    pipeline.hincrby(name, field, amount)
        else:
            self._add_exactly(prefixes, hashes)
        if sync or not self._setup.native:
            pipeline.execute()

    def _add_exactly(self, prefixes: list[str], hashes: dict[str, dict[str, Any]]) -> None:
        pipeline, parse = self._pipeline, self._setup.parse
        for name, fields in hashes.items():
            pipeline.hmget(name, list(fields))
        for (name, fields), olds in zip(hashes.items(), pipeline.execute(), strict=True):
            pairs = zip(fields.items(), olds, strict=True)
            pipeline.hset(
                name, mapping={key: str(parse(old or "0") + amount) for (key, amount), old in pairs}
            )
        pipeline.unlink(*prefixes or ["none"])

    def scan(self, prefix: str) -> Entries:
        for name in [prefix] if prefix else sorted(self._redis.keys()):
            for field, value in sorted(self._redis.hgetall(name).items()):
                yield (name if name == field else name + field), self._setup.parse(value)


def available(durable: bool, native: bool) -> dict[str, Callable[[Setup], Peer]]:
    peers: dict[str, Callable[[Setup], Peer]] = {} if durable else {"SortedDict": SortedDictPeer}
    peers |= {"SQLite": SqlitePeer, "LMDB": LmdbPeer, "RocksDB": RocksPeer}
    if shutil.which("redis-server"):
        peers["Redis, pipelined"] = partial(RedisPeer, lua=False)
        if native:  # Lua's numbers are floats
            peers["Redis, Lua"] = partial(RedisPeer, lua=True)
    return peers
