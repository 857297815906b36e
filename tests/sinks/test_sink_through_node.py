"""A sink whose database is a client of a node in another process."""

import asyncio
import subprocess
import tempfile
from contextlib import suppress

import pytest
from sink_indexers import chain_up_to, expected, forking_blocks, found_in, pipeline, source_of

import shardstore
from shardstore import UnavailableError, sinks
from support.commands import COMMAND, environment
from support.waiting import until

CONFIG = """
listen = "{address}"

[stores.balances]
policy = "add"
value_type = "bigint"

[stores.amounts]
policy = "append"
value_type = "bigint"
windows = [{{ segment = "minute", seconds = 60 }}]
"""


@pytest.fixture
async def node(tmp_path):
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        address = f"unix://{folder}/node.sock"
        (tmp_path / "node.toml").write_text(CONFIG.format(address=address))
        command = [*COMMAND, "serve", tmp_path / "node.toml"]
        with subprocess.Popen(command, env=environment()) as process:
            try:
                await started(process, address)
                yield process, address
            finally:
                process.kill()


async def started(process, address):
    async def answers():
        assert process.poll() is None, "the node did not start"
        with suppress(UnavailableError):
            async with shardstore.connect(address):
                return True

    await until(answers, 60)


async def reached(target, block_id):
    async def is_there():
        return await target.block_ids() == {block_id}

    await until(is_there, 60)


async def test_a_client_applies_resumes_and_follows(target, node):
    process, address = node
    blocks = forking_blocks(200)
    async with shardstore.connect(address) as writer:
        await pipeline.run(writer, source_of(blocks[:3]))
        async with sinks.open(target.url, writer, keep_closed=True) as sink:
            await pipeline.run(writer, source_of(blocks[3:100]), on_event=sink.apply)
        assert await found_in(target) == expected(chain_up_to(blocks, "99"))

        await pipeline.run(writer, source_of(blocks[100:130]))
        async with (
            shardstore.connect(address) as reader,
            sinks.open(target.url, reader, keep_closed=True) as sink,
        ):
            assert await found_in(target) == expected(chain_up_to(blocks, "129"))
            following = asyncio.create_task(sink.follow())
            await pipeline.run(writer, source_of(blocks[130:]))
            await reached(target, "199")
            process.kill()
            with pytest.raises(UnavailableError):
                await following
    assert await found_in(target) == expected(chain_up_to(blocks, "199"))


async def test_follow_ends_when_the_client_closes(sqlite_target, node):
    connecting = shardstore.connect(node[1])
    db = await connecting.__aenter__()
    async with sinks.open(sqlite_target.url, db, keep_closed=True) as sink:
        following = asyncio.create_task(sink.follow())
        blocks = forking_blocks(20)
        await pipeline.run(db, source_of(blocks))
        await reached(sqlite_target, "19")
        await connecting.__aexit__(None, None, None)
        await following
    assert await found_in(sqlite_target) == expected(chain_up_to(blocks, "19"))
