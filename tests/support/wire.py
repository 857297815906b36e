"""A client written from docs/protocol.md alone, and a proxy that cuts connections."""

import asyncio
import struct
from contextlib import asynccontextmanager, suppress

import msgpack

from support.waiting import until

_LAST_NUMBER = 987_654


def host_and_port(address):
    host, port = address.removeprefix("tcp://").split(":")
    return host, int(port)


def frame(message):
    payload = message if isinstance(message, bytes) else msgpack.packb(message)
    return struct.pack(">I", len(payload)) + payload


def shard_of(key, seed, shards):
    for character in key.split(":")[0]:
        seed = (seed * 33 + ord(character)) % 2**32
    for _ in range(2):
        seed = ((seed ^ (seed >> 16)) * 0x45D9F3B) % 2**32
    return seed * shards >> 32


class RawClient:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    async def receive(self):
        """None once the node has closed the connection."""
        try:
            async with asyncio.timeout(20):
                (length,) = struct.unpack(">I", await self.reader.readexactly(4))
                return msgpack.unpackb(await self.reader.readexactly(length))
        except (asyncio.IncompleteReadError, ConnectionError):
            return None

    async def ask(self, *request):
        self.writer.write(frame([1, *request]))
        return (await self.receive() or [0, "closed", None])[1:]

    async def have_carried_out(self):
        """Until the node has answered every write that was sent, or has closed the connection."""
        self.writer.write(frame([_LAST_NUMBER, "claim"]))
        while (reply := await self.receive()) and reply[0] != _LAST_NUMBER:
            pass

    async def leave(self, last_bytes=b""):
        """Until the node has read all that was sent, and has closed its end."""
        with suppress(OSError):  # it may have done so already
            self.writer.write(last_bytes)
            self.writer.write_eof()
        while await self.receive():
            pass


@asynccontextmanager
async def raw_client(address, *greetings):
    client = RawClient(*await asyncio.open_connection(*host_and_port(address)))
    try:
        for name in greetings:
            assert (await client.ask(*([name, 1, None] if name == "hello" else [name])))[0] == "ok"
        yield client
    finally:
        client.writer.transport.abort()


async def until_it_has_no_writer(address):
    """The node has then noticed that its writer is gone, and has finished that one's blocks."""
    async with raw_client(address, "hello") as client:

        async def is_granted():
            return (await client.ask("claim"))[0] == "ok"

        await until(is_granted)
        assert (await client.ask("release"))[0] == "ok"


@asynccontextmanager
async def cutting_proxy(address, deliver_bytes):
    """Cuts the connection at the first commit. The node gets that many bytes of it, or with None all."""

    async def relay(client_reader, client_writer):
        node_reader, node_writer = await asyncio.open_connection(*host_and_port(address))
        committing = False

        async def replies():
            while (data := await node_reader.read(65536)) and not committing:
                client_writer.write(data)

        replying = asyncio.create_task(replies())
        while not committing and (data := await client_reader.read(65536)):
            committing = b"commit" in data
            node_writer.write(data[:deliver_bytes] if committing else data)
        if deliver_bytes is None:
            await replying  # the node has answered, so the block is committed
        node_writer.close()
        client_writer.close()
        with suppress(ConnectionError):
            await replying

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as server:
        yield f"tcp://127.0.0.1:{server.sockets[0].getsockname()[1]}"
