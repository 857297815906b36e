"""What a write accepts, what it refuses, and that a refusal has no effect."""

import asyncio
import decimal
import enum
from decimal import Decimal

import anyio
import pytest

import shardstore
from shardstore import Clock, LimitError, Store, WriteError
from support.blocks import commit, contents


class Text(str):
    pass


class Level(enum.IntEnum):
    HIGH = 3


def nested(levels):
    value = []
    for _ in range(levels - 1):
        value = [value]
    return value


def doubling(levels):
    value = ["x" * 1000]
    for _ in range(levels):
        value = [value, value]
    return value


REFUSED = [
    ("int64", 2**63, LimitError),
    ("int64", -(2**63) - 1, LimitError),
    ("bigint", 10**4000, LimitError),
    ("bigint", -(10**5000), LimitError),
    ("bigint", True, WriteError),
    ("bigint", 1.0, WriteError),
    ("bigint", Decimal(1), WriteError),
    ("bigint", "1", WriteError),
    ("bigint", None, WriteError),
    ("float64", float("nan"), WriteError),
    ("float64", float("-inf"), WriteError),
    ("float64", False, WriteError),
    ("float64", 10**400, LimitError),
    ("bigdecimal", 0.1, WriteError),
    ("bigdecimal", Decimal("sNaN"), WriteError),
    ("bigdecimal", Decimal("Infinity"), WriteError),
    ("bigdecimal", Decimal("1e1000000"), LimitError),
    ("bigdecimal", Decimal("1e-1000000"), LimitError),
    ("bigdecimal", Decimal("1" * 4001), LimitError),
    ("string", b"x", WriteError),
    ("string", "\ud800", WriteError),
    ("string", "é" * (5 * 2**20 + 1), LimitError),
    ("bytes", "x", WriteError),
    ("bytes", 5, WriteError),
    ("bytes", bytes(10 * 2**20 + 1), LimitError),
    ("record", "x", WriteError),
    ("record", {1: 2}, WriteError),
    ("record", [(1, 2)], WriteError),
    ("record", [{"a": float("nan")}], WriteError),
    ("record", {"\udfff": 1}, WriteError),
    ("record", [10**4000], LimitError),
    ("record", nested(65), LimitError),
    ("record", doubling(60), LimitError),
]

ACCEPTED = [
    ("int64", -(2**63), -(2**63), 8),
    ("bigint", Level.HIGH, 3, 8),
    ("bigint", 2**64 - 1, 2**64 - 1, 8),
    ("bigint", 2**255, 2**255, 32),
    ("bigint", 10**4000 - 1, 10**4000 - 1, 1661),
    ("float64", 3, 3.0, 8),
    ("bigdecimal", 3, Decimal(3), 8),
    ("bigdecimal", Decimal("1e-40"), Decimal("1e-40"), 8),
    ("string", Text("é"), "é", 2),
    ("bytes", bytearray(b"ab"), b"ab", 2),
    ("bytes", bytes(10 * 2**20), bytes(10 * 2**20), 10 * 2**20),
    ("record", nested(64), nested(64), 64),
]


@pytest.mark.parametrize(
    ("kind", "value", "error"), REFUSED, ids=[f"{at} {row[0]}" for at, row in enumerate(REFUSED)]
)
async def test_a_wrong_value_is_refused_at_the_call(kind, value, error):
    async with shardstore.open([Store("s", "set", kind)]) as db, db.block(Clock(4)) as block:
        with pytest.raises(error, match="block 4, store 's', key 'k': ") as raised:
            block["s"].set(0, "k", value)
        assert len(str(raised.value)) < 400
        assert (await block.seal("s")).deltas == []


@pytest.mark.parametrize(("kind", "value", "stored", "size"), ACCEPTED, ids=range(len(ACCEPTED)))
async def test_a_value_comes_back_plain_and_counts_its_size(kind, value, stored, size):
    async with shardstore.open([Store("s", "set", kind)]) as db:
        await commit(db, 1, (0, "set", "é", value))
        got = await db["s"].get("é")
        assert (got == stored, type(got), (await db.stats())["bytes"]) == (True, type(stored), 2 + size)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda out: out.set(0, "k", 1), WriteError),
        (lambda out: out.append_many(0, [], 1), WriteError),
        (lambda out: out.add(-1, "k", 1), WriteError),
        (lambda out: out.add(True, "k", 1), WriteError),
        (lambda out: out.add("k", 0, 1), WriteError),
        (lambda out: out.add(2**64, "k", 1), LimitError),
        (lambda out: out.add(0, "", 1), WriteError),
        (lambda out: out.add(0, b"k", 1), WriteError),
        (lambda out: out.add(0, "\ud800", 1), WriteError),
        (lambda out: out.add(0, "k" * 32_769, 1), LimitError),
        (lambda out: out.add(0, "é" * 16_385, 1), LimitError),
        (lambda out: out.add_many(0, ["good", None], 1), WriteError),
        (lambda out: out.add_many(0, None, 1), WriteError),
        (lambda out: out.add_many(0, (f"k{1 // at}" for at in (1, 0)), 1), ZeroDivisionError),
        (lambda out: out.delete_prefix(0, None), WriteError),
    ],
)
async def test_a_wrong_call_has_no_effect(call, error):
    async with shardstore.open([Store("s", "add")]) as db:
        async with db.block(Clock(1)) as block:
            block["s"].add(3, "k" * 32_768, 1)
            with pytest.raises(error):
                call(block["s"])
            block["s"].add_many(2, iter([Text("after")] * 2), 1)
        assert [(delta.ordinal, len(delta.key)) for delta in block.deltas("s")] == [
            (2, 5),
            (2, 5),
            (3, 32_768),
        ]


async def test_decimals_are_cut_toward_zero_whatever_the_callers_context():
    stores = [Store("sum", "add", "bigdecimal"), Store("kept", "set", "bigdecimal")]
    long, cut = Decimal("-12345678." + "9" * 40), Decimal("-24691357." + "9" * 33 + "8")
    async with shardstore.open(stores) as db:
        with decimal.localcontext(prec=2, capitals=0, traps=list(decimal.getcontext().traps)):
            await commit(
                db, 1, (0, "add", "k", long), (0, "add", "k", long), (0, "add", "tiny", Decimal("9e-999999"))
            )
            await commit(db, 2, (0, "set", "k", long), store="kept")
        assert (await contents(db), await db["kept"].get("k")) == ({"k": cut, "tiny": 0}, long)


@pytest.mark.parametrize(
    ("policy", "kind", "value"),
    [
        ("add", "bigint", 9 * 10**3999),
        ("add", "float64", 1e308),
        ("add", "bigdecimal", Decimal("9e3999")),
        ("append", "bytes", bytes(6 << 20)),
    ],
    ids=range(4),
)
async def test_a_result_past_a_limit_fails_the_block(policy, kind, value):
    async with shardstore.open([Store("s", policy, kind)]) as db:
        await commit(db, 1, (0, policy, "k", value))
        before = await db.digest()
        with pytest.raises(LimitError, match="block 2, store 's', key 'k'"):
            await commit(db, 2, (0, policy, "other", value), (1, policy, "k", value))
        assert (await db.digest(), db.head.number) == (before, 1)


async def test_appending_shares_one_list_even_when_read_back():
    async with shardstore.open([Store("s", "append", "bigint")]) as db:
        lists = set()
        for number in range(5):
            async with db.block(Clock(number)) as block:
                block["s"].append(0, "k", number + 1000)
                assert (await block["s"].get("k"))[-1] == number + 1000
            lists.add(id((await db["s"].get("k"))._items))
        assert len(lists) == 1
        assert (await db["s"].get("k"))[1:3] == [1001, 1002]


async def test_the_digest_is_of_values_not_of_how_they_were_written():
    async def digest(money, record):
        async with shardstore.open([Store("m", "set", "bigdecimal"), Store("r", "set", "record")]) as db:
            await commit(db, 1, (0, "set", "k", Decimal(money)))
            await commit(db, 2, (0, "set", "k", record), store="r")
            return await db.digest()

    same = await digest("1.50", {"a": 1, "b": 2})
    assert same == await digest("1.5", {"b": 2, "a": 1})
    assert same not in (await digest("1.51", {"a": 1, "b": 2}), await digest("1.5", {"a": 1, "b": 3}))


async def test_calls_may_name_their_arguments_and_reads_are_coroutines():
    async with shardstore.open([Store("s", "set", "record")]) as db, db.block(Clock(1)) as block:
        out = block["s"]
        out.set(ordinal=1, key="k", value=[1])
        out.set_many(2, ["k", "gone"], value=[2])
        out.delete(3, key="gone")
        with pytest.raises(TypeError, match="value"):
            out.set(4, "k")
        reader = await block.seal("s")
        assert (isinstance(out, shardstore.Writer), isinstance(reader, shardstore.Reader)) == (True, True)
        reads = [
            reader.get_at(1, "k"),
            reader.get_at(key="k", ordinal=2**64 - 1),
            asyncio.create_task(reader.get_last("k", default=0)),
            asyncio.wait_for(reader.get_last("gone", default=(7, 8)), 30),
            reader.get_at(Level.HIGH, Text("gone")),
        ]
        assert await asyncio.gather(*reads) == [[1], [2], [2], (7, 8), None]
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(reader.get_last, "k")
            tasks.cancel_scope.cancel()
        with pytest.raises(TypeError):
            await reader.get_last("k", 0)
        with pytest.warns(RuntimeWarning, match="never awaited"):
            reader.get_last("k")
