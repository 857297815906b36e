"""The protocol as documented, and frames that break it."""

import asyncio
import random
import struct
import zlib

import msgpack
import pytest

import shardstore
from shardstore import InputError, Store
from support.blocks import whole_state
from support.nodes import node_process
from support.wire import frame, raw_client, shard_of, until_it_has_no_writer

STORES = [
    Store("counts", "add", "int64"),
    Store("records", "set", "record"),
    Store("money", "add", "bigdecimal"),
]
ADD, SET, PREFIX = 2, 0, 7


def batch(store, verb, key, operand, shard=None):
    shard = shard_of(key, zlib.crc32(STORES[store].name.encode()), 2) if shard is None else shard
    parts = [msgpack.packb([bytes([verb]), [key], [operand]]) if at == shard else None for at in range(2)]
    return [store, [[1], [1], bytes([shard]), [], parts]]


def block(number, *batches):
    return ["commit", [number, None, None, None], None, list(batches)]


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with node_process(tmp_path_factory.mktemp("node"), STORES) as node:
        yield node


async def state_of(node):
    async with shardstore.connect(node.address) as db:
        return db.head, await whole_state(db)


async def test_a_client_written_from_the_specification_works(tmp_path):
    with node_process(tmp_path, STORES) as node:
        async with raw_client(node.address, "hello", "claim") as client:
            record = batch(1, SET, "é:1", msgpack.packb({"a": 1}))
            assert (await client.ask(*block(1, batch(0, ADD, "pool:x", 5), record)))[0] == "ok"
            assert await client.ask("get", 0, 0, ["pool:x", "y"]) == ["ok", [5, None]]
            assert await client.ask("scan", 0, 0, "", None, False, None) == ["ok", [["pool:x"], [5], 0]]
            assert (await client.ask(*block(1)))[1][0] == "DuplicateBlockError"
        assert (await state_of(node))[1]["records"] == {"é:1": {"a": 1}}


def spanning(first, second):
    return [
        0,
        [
            [1],
            [1],
            b"\xff",
            [first],
            [msgpack.packb([bytes([PREFIX]), [one], [None]]) for one in (first, second)],
        ],
    ]


@pytest.mark.parametrize(
    "bad",
    [
        batch(0, SET, "k", 1),
        batch(0, 9, "k", 1),
        batch(0, ADD, "", 1),
        batch(0, ADD, "k" * 40_000, 1),
        batch(0, ADD, "k", True),
        batch(0, ADD, "k", 1.5),
        batch(0, ADD, "k", None),
        batch(0, ADD, "k", 2**63),
        batch(0, ADD, "k", msgpack.ExtType(3, msgpack.packb([0, []]))),
        batch(0, ADD, "k", 1, shard=1 - shard_of("k", zlib.crc32(b"counts"), 2)),
        batch(0, PREFIX, "k", None),
        batch(1, SET, "k", b"\xc1"),
        batch(1, SET, "k", msgpack.packb("text")),
        batch(1, SET, "k", msgpack.packb([float("nan")])),
        batch(1, SET, "k", b"\x91" * 5000 + b"\x01"),
        batch(2, ADD, "k", msgpack.ExtType(2, b"NaN")),
        batch(2, ADD, "k", msgpack.ExtType(2, b"1e-40")),
        batch(2, ADD, "k", msgpack.ExtType(2, b"1e999999999999999999")),
        batch(2, ADD, "k", msgpack.ExtType(2, b"junk")),
        batch(2, ADD, "k", 1),
        spanning("a", "b"),
        [0, [[2, 1], [0, 0], b"", [], [None, None]]],
        [0, [[1], [2**60], b"", [], [None, None]]],
        [0, [[1], [1], b"\x05", [], [None, None]]],
        [0, [[1], [1], b"\x00", [], [b"\x93\xc4", None]]],
    ],
    ids=lambda bad: "",
)
async def test_a_batch_that_no_writer_could_make_fails_its_block(node, bad):
    before = await state_of(node)
    async with raw_client(node.address, "hello", "claim") as client:
        good = batch(2 if bad[0] != 2 else 0, 6, "other", None)
        kind, error = await client.ask(*block(10**9, good, bad))
        assert (kind, error[0] in ("WriteError", "LimitError")) == ("error", True)
        await client.ask("release")
    assert await state_of(node) == before
    assert not node.logged("recovering from disk")


@pytest.mark.parametrize(
    ("greetings", "length"), [((), 5000), (("hello",), 2 << 20), (("hello", "claim"), 2**32 - 1)]
)
async def test_an_oversized_frame_is_refused_by_its_header(node, greetings, length):
    async with raw_client(node.address, *greetings) as client:
        client.writer.write(struct.pack(">I", length))
        assert (await client.receive())[2][0] == "LimitError"
        assert await client.receive() is None


async def test_another_version_and_requests_out_of_turn_are_refused(node):
    for greetings, request in [((), ["hello", 2, None]), ((), ["stats"]), (("hello",), block(1))]:
        async with raw_client(node.address, *greetings) as client:
            assert (await client.ask(*request))[1][0] == "InputError"
            assert await client.receive() is None


def mutated(rng, value):
    if isinstance(value, list) and value and rng.random() < 0.85:
        at = rng.randrange(len(value))
        return [*value[:at], *([mutated(rng, value[at])] * rng.choice([1, 1, 1, 1, 0, 2])), *value[at + 1 :]]
    if isinstance(value, bytes) and value and rng.random() < 0.7:
        at = rng.randrange(len(value))
        return value[:at] + rng.randbytes(1) + value[at + 1 :]
    return rng.choice(
        [None, True, -1, 0, 1, 2**64 - 1, 1.5, "", "x", b"", [], [[]], {"a": 1}, msgpack.Timestamp(1)]
    )


async def test_seeded_garbage_never_harms_the_node(tmp_path):
    rng = random.Random(0)
    with node_process(tmp_path, STORES) as node:
        for number in range(1, 800):
            commit = block(number, batch(0, ADD, "a:1", 1), batch(1, SET, "b", msgpack.packb([1])))
            requests = [
                *[commit, ["seal", *commit[1:]], block(number, spanning("a", "a"))] * 2,
                *[
                    ["get", 0, 0, ["a:1"]],
                    ["tip", 0, ["a:1"]],
                    ["view", None],
                    ["undo", number - 2],
                    ["page", 1],
                ],
                *[["scan", 0, 1, "", "z", True, 5], ["subscribe", [0], None], ["events", 1], ["end", 1]],
            ]
            frames = []
            for request in rng.sample(requests, 3):
                message = [1, *request]
                frames.append(
                    frame(rng.choice([message, mutated(rng, message), mutated(rng, msgpack.packb(message))]))
                )
            cut_short = b""
            if number % 5 == 0:
                *frames, last = frames[: rng.randint(1, 3)]
                cut_short = last[: rng.randrange(len(last))]
            async with raw_client(node.address, "hello", "claim") as client:
                client.writer.write(b"".join(frames))
                await client.have_carried_out()
                await client.leave(cut_short)
        await until_it_has_no_writer(node.address)
        before = await state_of(node)
        assert before[0] is not None
        assert not node.logged("recovering from disk")
        assert not node.logged("a request failed unexpectedly")
        node.kill()
        node.start()
        assert await state_of(node) == before


async def test_a_client_says_so_if_the_port_is_another_services():
    def greet(reader, writer):
        writer.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(greet, "127.0.0.1", 0) as server:
        with pytest.raises(InputError, match="does not answer as a shardstore node"):
            await shardstore.connect(f"tcp://127.0.0.1:{server.sockets[0].getsockname()[1]}").__aenter__()
