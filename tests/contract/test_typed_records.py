"""Stores whose value type is a class."""

import collections
import dataclasses
import json
import pickle
import sqlite3
from contextlib import closing
from decimal import Decimal
from typing import NamedTuple, Optional

import pytest

import shardstore
from shardstore import Clock, InputError, Int64, LimitError, Pipeline, StateError, Store, WriteError, sinks
from support.blocks import commit, contents
from support.commands import cli
from support.nodes import node_process
from support.wire import raw_client


@dataclasses.dataclass(frozen=True, slots=True, kw_only=True)
class Token:
    symbol: str
    decimals: Int64 = 18


class Pool(NamedTuple):
    tokens: tuple[Token, ...]
    liquidity: int
    tick: "Int64"
    price: Decimal
    share: float
    salt: bytes
    is_open: bool
    parent: Token | None = None


POOLS = Store("pools", "set", Pool)
POOL = Pool(
    (Token(symbol="é"), Token(symbol="B", decimals=6)), 5, -(2**63), Decimal("1.50"), 0.5, b"\xff", True
)
AS_DICT = {
    **POOL._asdict(),
    "tokens": [{"symbol": "é", "decimals": 18}, {"symbol": "B", "decimals": 6}],
}
AS_JSON = {**AS_DICT, "liquidity": "5", "price": "1.50", "salt": "0xff"}


def test_the_declaration():
    assert (POOLS.value_type, POOLS.record_type, Store("s").record_type) == ("record", Pool, None)
    assert POOLS == pickle.loads(pickle.dumps(POOLS)) != Store("pools", "set", "record")
    assert (
        dataclasses.replace(POOLS, max_bytes=None).record_type
        is Store(**dataclasses.asdict(POOLS)).record_type
        is Pool
    )
    with pytest.raises(InputError, match="needs numbers"):
        Store("pools", "add", Pool)


async def test_every_read_gives_the_class(open_db):
    log = Store("log", "append", Token)
    later = POOL._replace(liquidity=2**200, price=3, share=1, parent=Token(symbol=""))
    async with open_db([POOLS, log]) as db:
        events = db.subscribe()
        await commit(db, 1, (0, "set", "k", POOL), store=POOLS)
        async with db.block(Clock(2)) as block:
            block[POOLS].set(1, "k", later)
            block[log].append_many(0, ["k"] * 2, POOL.tokens[0])
            reads = [await block[POOLS].get("k")]
            reader = await block.seal(POOLS)
            reads += [await reader.get_last("k"), await reader.get_at(1, "k"), *await reader.get_many(["k"])]
            assert await reader.get_first("k") == reader.deltas[0].old_value == POOL
        await anext(events)
        reads += [await db[POOLS].get("k"), (await contents(db, POOLS))["k"]]
        reads += [block.deltas(POOLS)[0].new_value, (await anext(events)).deltas(POOLS)[0].new_value]
        for read in reads:
            assert (read, type(read), type(read.price), type(read.share)) == (later, Pool, Decimal, float)
        assert pickle.loads(pickle.dumps(await db[log].get("k"))) == [POOL.tokens[0]] * 2
        assert (await db.undo(1)).deltas(POOLS)[0].new_value == POOL


@pytest.mark.parametrize(
    ("value", "error", "words"),
    [
        (AS_DICT, WriteError, "Give Pool"),
        (tuple(POOL), WriteError, "Give Pool"),
        (POOL._replace(tick=2**63), LimitError, "field tick: .* 64 bits"),
        (POOL._replace(liquidity=True), WriteError, "field liquidity .* Give int"),
        (POOL._replace(liquidity=None), WriteError, "field liquidity"),
        (POOL._replace(liquidity=10**4000), LimitError, "digits"),
        (POOL._replace(price=1.5), WriteError, "field price .* Give Decimal"),
        (POOL._replace(price=Decimal("NaN")), WriteError, "field price: .* finite"),
        (POOL._replace(share=float("inf")), WriteError, "field share: .* finite"),
        (POOL._replace(is_open=1), WriteError, "field is_open"),
        (POOL._replace(salt="ff"), WriteError, "field salt"),
        (POOL._replace(tokens="ab"), WriteError, "field tokens"),
        (POOL._replace(tokens=(Token(symbol=b"A"),)), WriteError, r"field tokens\[\].symbol"),
        (POOL._replace(parent=Token(symbol="\ud800")), WriteError, "surrogate"),
    ],
)
async def test_a_wrong_value_is_refused_at_the_call(value, error, words):
    async with shardstore.open([POOLS]) as db, db.block(Clock(4)) as block:
        for write, keys in ((block[POOLS].set, "k"), (block[POOLS].set_many, ["k"])):
            with pytest.raises(error, match=f"block 4, store 'pools', key 'k': .*{words}"):
                write(0, keys, value)
        assert (await block.seal(POOLS)).deltas == []


@dataclasses.dataclass
class Mutable:
    count: int


class Node(NamedTuple):
    parent: Optional["Node"]


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        (int, "not a NamedTuple or a frozen dataclass"),
        (Mutable, "frozen=True"),
        (Node, "holds itself"),
        (collections.namedtuple("Bare", "count"), "Bare.count has no type"),
        *[
            (NamedTuple("Odd", [("count", hint)]), "field Odd.count: a record cannot hold")
            for hint in (list[int], dict, tuple, tuple[int, str], int | str, object)
        ],
        (NamedTuple("Odd", [("count", "Missing")]), "annotations of Odd cannot be read"),  # noqa: F821
    ],
)
def test_a_class_that_cannot_be_stored_is_refused(kind, words):
    with pytest.raises(InputError, match=f"store 's'.*{words}"):
        Store("s", "set", kind)


async def test_a_client_without_the_class_has_dicts_which_the_node_checks(tmp_path):
    pipeline = Pipeline()
    pipeline.store("set", Pool, name="pools")(lambda out: out.set(0, "b", POOL))
    async with shardstore.open([POOLS]) as direct:
        await commit(direct, 1, (0, "set_many", ["a", "b"], POOL))
        digest = await direct.digest()
    async with shardstore.open([POOLS], tmp_path):
        pass
    with node_process(tmp_path, [POOLS], path=".", placement="tasks") as node:
        address = node.address
        async with shardstore.connect(address) as db:
            await commit(db, 1, (0, "set", "a", dict(reversed(AS_DICT.items()))), store="pools")
            await pipeline.run(db, [(Clock(2), [])])
            assert (await db["pools"].get("b"), await db[POOLS].get("a")) == (AS_DICT, POOL)
            assert await db.digest() == digest
            with pytest.raises(WriteError, match="a dict with the fields"):
                await commit(db, 3, (0, "set", "a", {"tick": 1}), store="pools")
            with pytest.raises(InputError, match="symbol: str"):
                db[Store("pools", "set", Token)]
        async with raw_client(address) as raw:
            _, welcome = await raw.ask("hello", 1, None)
            assert welcome["stores"] == [["pools", "set", "record", [], 2**30]]
            await raw.ask("claim")
            shards, part = welcome["shards"], b"\x93\xc4\x01\x00\x91\xa1a\x91\xc4\x01\x80"  # sets a to {}
            for shard in range(shards):
                parts = [part if at == shard else None for at in range(shards)]
                kind, error = await raw.ask(
                    "commit", [9, None, None, None], None, [[0, [[0], [1], bytes([shard]), [], parts]]]
                )
                assert (kind, error[0]) == ("error", "WriteError")
                await raw.ask("resume")


async def test_a_class_over_plain_records_is_checked_when_read():
    async with shardstore.open([Store("s", "set", "record")]) as db:
        await commit(
            db, 1, (0, "set", "fits", {"decimals": 6, "symbol": "A"}), (0, "set", "short", {"symbol": "A"})
        )
        assert await db[Store("s", "set", Token)].get("fits") == Token(symbol="A", decimals=6)
        with pytest.raises(InputError, match="does not fit its class"):
            await db[Store("s", "set", Token)].get("short")


@pytest.mark.parametrize("first", [0, 1])
async def test_each_writer_checks_values_as_it_named_the_store(first):
    names, values = ["s", Store("s", "set", Token)], [{"symbol": "A", "decimals": 18}, Token(symbol="A")]
    async with shardstore.open([Store("s", "set", "record")]) as db, db.block(Clock(1)) as block:
        for at in (first, 1 - first):
            block[names[at]].set_many(0, [f"k{at}"], values[at])
            with pytest.raises(WriteError):
                block[names[at]].set(0, "wrong", values[1 - at])
        assert [await block[names[at]].get(f"k{1 - at}") for at in (0, 1)] == values


async def test_a_folder_keeps_the_fields_and_no_code(tmp_path):
    async with shardstore.open([POOLS], tmp_path) as db:
        await commit(db, 1, (0, "set", "k", POOL), (0, "set", "wide", POOL._replace(liquidity=2**70)))
    exported = [json.loads(line)["value"] for line in cli("export", tmp_path).stdout.splitlines()]
    assert exported == [AS_JSON, {**AS_JSON, "liquidity": str(2**70)}]
    async with shardstore.open([Store("pools", "set", "record")], tmp_path) as db:
        assert await db["pools"].get("k") == AS_DICT
        with pytest.raises(WriteError):
            await commit(db, 2, (0, "set", "k", {}))
    renamed = NamedTuple("Renamed", [*Pool.__annotations__.items()])
    async with shardstore.open([Store("pools", "set", renamed)], tmp_path) as db:
        assert type(await db["pools"].get("k")) is renamed
    with pytest.raises(StateError, match=r"tick: Int64.* on disk, but set/record\(symbol: str"):
        await shardstore.open([Store("pools", "set", Token)], tmp_path).__aenter__()


async def test_a_folder_of_plain_records_does_not_open_as_typed(tmp_path):
    async with shardstore.open([Store("pools", "set", "record")], tmp_path):
        pass
    with pytest.raises(StateError, match="other stores"):
        await shardstore.open([POOLS], tmp_path).__aenter__()


async def test_in_a_sink_a_field_has_one_type(tmp_path):
    file = tmp_path / "sink.db"
    async with shardstore.open([POOLS]) as db, sinks.open(f"sqlite:///{file}", db) as sink:
        block = await commit(db, 1, (0, "set", "a", POOL), (0, "set", "b", POOL._replace(liquidity=2**70)))
        await sink.apply(await block.committed())
    with closing(sqlite3.connect(file)) as connection:
        rows = [json.loads(value) for (value,) in connection.execute("SELECT value FROM pools ORDER BY key")]
    assert rows == [AS_JSON, {**AS_JSON, "liquidity": str(2**70)}]


async def test_a_plain_record_is_a_new_copy_at_every_read():
    async with shardstore.open([Store("s", "set", "record")]) as db:
        await commit(db, 1, (0, "set", "k", {"a": [{"b": 1}], "c": 2}))
        for _ in range(4):
            record = await db["s"].get("k")
            assert record == {"a": [{"b": 1}], "c": 2}
            record["a"][0]["b"] = record["c"] = None
            record["a"].append(1)
