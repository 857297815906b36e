"""The client's end of a connection: numbered requests, and their replies."""

import asyncio
import itertools
from collections.abc import Callable
from ssl import SSLContext
from typing import Any

from shardstore._model.values.codec import pack, unpack
from shardstore._node import protocol
from shardstore._node.address import Address, keep_alive
from shardstore._system.frames import FrameProtocol
from shardstore.errors import InputError, LimitError, ShardstoreError, UnavailableError

CONNECT_SECONDS = 10

# Called with a result, or with the error in its place.
OnReply = Callable[[Any, ShardstoreError | None], None]


class Channel(FrameProtocol):
    def __init__(self, address: Address) -> None:
        super().__init__()
        self.address = address
        self.request_bytes_max = protocol.HELLO_BYTES_MAX
        self.on_head: Callable[[Any], None] = lambda update: None
        self.on_lost: Callable[[UnavailableError], None] = lambda error: None
        self.lost: ShardstoreError | None = None
        self.frame_bytes_max = 1 << 30  # the first bytes of most other protocols read as more than this
        self._numbers = itertools.count(1)
        self._repliers: dict[int, OnReply] = {}

    async def open(self, ssl: SSLContext | bool | None) -> None:
        loop, address = asyncio.get_running_loop(), self.address
        if address.path:
            name = "localhost" if ssl else None
            await loop.create_unix_connection(lambda: self, address.path, ssl=ssl, server_hostname=name)
        else:
            transport, _ = await loop.create_connection(lambda: self, address.host, address.port, ssl=ssl)
            keep_alive(transport.get_extra_info("socket"))

    def close(self) -> None:
        if self.transport is not None:
            self.transport.abort()
        self._lose(UnavailableError("the connection is closed. Use it inside its `async with`."))

    def next_number(self) -> int:
        return next(self._numbers)

    def frame(self, number: int, request: tuple[object, ...]) -> bytes:
        frame = pack([number, *request])
        if len(frame) > self.request_bytes_max:
            raise LimitError(
                f"the {request[0]} takes {len(frame):,} bytes, and the node at {self.address} accepts "
                f"{self.request_bytes_max:,}. Send less at once, or raise its limits.frame_bytes."
            )
        return frame

    def send(self, number: int, frame: bytes, on_reply: OnReply) -> None:
        if self.lost is not None:
            on_reply(None, self.lost)
        else:
            self._repliers[number] = on_reply
            self.send_frame(frame)

    def tell(self, *request: object) -> None:
        """For a request that has no reply."""
        self.send_frame(pack([0, *request]))

    def ask(self, *request: object) -> "asyncio.Future[Any]":
        future = asyncio.get_running_loop().create_future()

        def on_reply(result: Any, error: ShardstoreError | None) -> None:
            if future.done():
                return
            if error is None:
                future.set_result(result)
            else:
                future.set_exception(error)
                future.exception()  # an abandoned request is no cause for a warning

        number = self.next_number()
        self.send(number, self.frame(number, request), on_reply)
        return future

    def frame_received(self, payload: bytes) -> None:
        try:
            number, kind, content = unpack(payload)
            if kind == "head":
                self.on_head(content)
            elif kind == "ok":
                self._repliers.pop(number)(content, None)
            elif number:
                self._repliers.pop(number)(None, protocol.error_from_wire(content))
            else:
                self._lose(protocol.error_from_wire(content))
        except (ValueError, TypeError, LookupError, ArithmeticError):
            self.frame_too_large(len(payload))

    def frame_too_large(self, length: int) -> None:
        self._lose(
            InputError(f"{self.address} does not answer as a shardstore node. Check the port, and TLS.")
        )

    def connection_lost(self, error: Exception | None) -> None:
        self._lose(
            UnavailableError(
                f"the connection to {self.address} was lost. Check that the node runs and whether it wants "
                "TLS. Then connect again, and read db.head to see what was committed."
            )
        )

    def _lose(self, error: ShardstoreError) -> None:
        if self.lost is None:
            self.lost = error
            if self.transport is not None:
                self.transport.abort()
            self.on_lost(error if isinstance(error, UnavailableError) else UnavailableError(str(error)))
            repliers, self._repliers = self._repliers, {}
            for on_reply in repliers.values():
                on_reply(None, error)
