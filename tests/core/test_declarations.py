"""Stores, clocks, windows, keys, filters and errors."""

import pickle
from collections import Counter

import numpy
import pytest

import shardstore
from shardstore import Clock, ForkError, InputError, LimitError, Store, Window, errors, key
from shardstore._core.shards.routing import shard_of
from support.blocks import commit


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (lambda: Store(""), "empty"),
        (lambda: Store("s", "sum"), "unknown policy"),
        (lambda: Store("s", "set", "int"), "unknown value type"),
        (lambda: Store("s", "add", "string"), "needs numbers"),
        (lambda: Store("s", max_bytes=-1), "max_bytes"),
        (lambda: Store("s", windows=Window("h", 1)), "list of Window"),
        (lambda: Store("s", windows=[Window("h", 1), Window("h", 2)]), "share"),
        (lambda: Window("a:b", 1), "no colon"),
        (lambda: Window("h", 0), "seconds"),
        (lambda: Window("h", 1, keep=0), "keep"),
        (lambda: Clock(-1), "number"),
        (lambda: Clock(True), "number"),
        (lambda: Clock(1, 1.5), "timestamp"),
        (lambda: Clock(1, id=b"\x01"), "text"),
        (lambda: shardstore.open(Store("s")), "list of Store"),
        (lambda: shardstore.open([Store("s"), Store("s")]), "two stores"),
        (lambda: shardstore.open([], shards=0), "shards"),
        (lambda: shardstore.open([], placement="threads"), "placement"),
        (lambda: shardstore.open([], ""), "folder"),
        (lambda: shardstore.connect("localhost:7420"), "tcp://host:port"),
        (lambda: key.segment_at("a:b", 2), "try_segment_at"),
    ],
)
def test_a_wrong_declaration_says_what_is_wrong(declare, words):
    with pytest.raises(InputError, match=words):
        declare()


def test_block_numbers_end_at_63_bits():
    assert Clock(2**63 - 1).number == 2**63 - 1
    with pytest.raises(LimitError):
        Clock(2**63)


def test_keys():
    text = key.join("Pool", 19727, "0xabc")
    assert (key.first_segment(text), key.segment_at(text, 1), key.last_segment(text)) == (
        "Pool",
        "19727",
        "0xabc",
    )
    assert [key.try_segment_at(text, at) for at in (-1, 3, -4)] == ["0xabc", None, None]
    assert key.try_segment_at(text, numpy.int64(-1)) == "0xabc"
    assert [key.try_segment_at(*odd) for odd in [(5, 0), (b"a", 0), (text, "0"), (text, 2**70)]] == [None] * 4
    assert (key.try_first_segment("a"), key.try_last_segment("a:")) == ("a", "")
    assert Window("H", 3600).key(Clock(1, 7300), "x", 5) == "H:2:x:5"


def test_errors_and_declarations_can_be_pickled():
    for name in errors.__all__:
        copy = pickle.loads(pickle.dumps(getattr(shardstore, name)("words")))
        assert (type(copy).__name__, str(copy), isinstance(copy, shardstore.ShardstoreError)) == (
            name,
            "words",
            True,
        )
    assert pickle.loads(pickle.dumps(ForkError("words", 9))).ancestor == 9
    values = [Store("s", windows=[Window("h", 1)]), Clock(1, 2, "a", "b")]
    assert pickle.loads(pickle.dumps(values)) == values


def test_routing_is_fixed_and_even():
    assert [shard_of(text, 12345, 255) for text in ("pool", "pool:x", "é:", ":")] == [209, 209, 155, 103]
    for segments in ([str(at) for at in range(8000)], [f"0x{at * 7919:040x}" for at in range(8000)]):
        counts = Counter(shard_of(segment, 1, 8) for segment in segments)
        assert all(850 < counts[shard] < 1150 for shard in range(8))


async def test_filters_chain():
    keys = ["pool:a:fee", "pool", "pool1:a", "token:a", "token:b:fee"]
    async with shardstore.open([Store("s")]) as db:
        writes = [(at, "add", text, 1) for at, text in enumerate(keys)]
        block = await commit(db, 1, *writes, (9, "delete", "pool"))
        deltas = block.deltas("s")

        def ordinals(some):
            return [delta.ordinal for delta in some]

        assert ordinals(deltas.first_segment("pool")) == [0, 1, 9]
        assert ordinals(deltas.first_segment("pool:a")) == []
        assert ordinals(deltas.prefix("pool").operation("create").segment_at(1, "a")) == [0, 2]
        assert ordinals(deltas.last_segment("fee", "pool")[1:]) == [1, 4, 9]
        assert (len(deltas), deltas[-1].operation, ordinals(reversed(deltas))[:2]) == (6, "delete", [9, 4])
        for mistake in (
            lambda: deltas.operation("insert"),
            lambda: deltas.first_segment(["pool"]),
            lambda: block.deltas("other"),
            lambda: db[Store("s", "max")],
        ):
            with pytest.raises(InputError):
                mistake()
        for attempt in (db["s"].get(5), db["s"].get_many("pool"), db["s"].has("\ud800")):
            with pytest.raises(InputError):
                await attempt
