"""Length-prefixed frames on a socket: for shard processes, workers and the node.

This is an asyncio protocol rather than an anyio stream because senders must not wait: the order of
their messages is the order of their calls.
"""

import asyncio
import struct
from abc import abstractmethod
from typing import cast

LENGTH = struct.Struct(">I")
FRAME_BYTES_MAX = 2**32 - 1


class FrameProtocol(asyncio.Protocol):
    def __init__(self) -> None:
        self.frame_bytes_max = FRAME_BYTES_MAX
        self.transport: asyncio.Transport | None = None
        self._buffer = bytearray()
        self._holding = False
        self._hung_up = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def is_open(self) -> bool:
        return self.transport is not None and not self.transport.is_closing() and not self._hung_up

    def send_frame(self, payload: bytes) -> None:
        """Does nothing once the connection is closing; `connection_lost` tells of that."""
        if self.transport is not None and self.is_open():
            self.transport.write(LENGTH.pack(len(payload)) + payload)

    def hang_up(self) -> None:
        """Send nothing more, and discard what comes until the peer closes.

        Closing a socket that has unread bytes resets it, and the peer may then lose our last frames.
        """
        if self.transport is not None and self.is_open():
            self.hold_frames(False)
            self._hung_up = True
            self._buffer.clear()
            if self.transport.can_write_eof():
                self.transport.write_eof()

    def hold_frames(self, hold: bool) -> None:
        """While held, frames stay in the socket, so the peer's own buffer fills instead of ours."""
        if hold != self._holding and self.transport is not None and self.is_open():
            self._holding = hold
            if hold:
                self.transport.pause_reading()
            else:
                self.transport.resume_reading()
                asyncio.get_running_loop().call_soon(self.data_received, b"")

    def data_received(self, data: bytes) -> None:
        if self._hung_up:
            return
        buffer = self._buffer
        buffer += data
        while len(buffer) >= LENGTH.size and not self._holding and self.is_open():
            (length,) = LENGTH.unpack_from(buffer)
            end = LENGTH.size + length
            if length > self.frame_bytes_max:
                buffer.clear()
                self.frame_too_large(length)
            if len(buffer) < end:
                return
            with memoryview(buffer) as view:
                payload = bytes(view[LENGTH.size : end])
            del buffer[:end]
            self.frame_received(payload)

    @abstractmethod
    def frame_received(self, payload: bytes) -> None: ...

    def frame_too_large(self, length: int) -> None:
        """Only called where `frame_bytes_max` was lowered."""
