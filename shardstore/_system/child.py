"""A child process that exchanges frames with its parent, and ends when that does."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from queue import SimpleQueue

import anyio

from shardstore._system.frames import LENGTH, FrameProtocol

_PARENT_CHECK_SECONDS = 0.25
FROZEN_SECONDS_MAX = 15
_FROZEN_CHECK_SECONDS = 1


class ChildConnection(FrameProtocol):
    def __init__(self, on_frame: Callable[[bytes], None], on_end: Callable[[], None]) -> None:
        super().__init__()
        self._on_frame = on_frame
        self._on_end = on_end
        self.pid = 0
        self.fate = "died"  # in words, once the connection has ended

    def frame_received(self, payload: bytes) -> None:
        self._on_frame(payload)

    def connection_lost(self, error: Exception | None) -> None:
        self._on_end()


@asynccontextmanager
async def child_process(module: str, connection: ChildConnection) -> AsyncIterator[None]:
    """Runs `python -m module`: forking under a loop is unsafe, and `spawn` would rerun the user's script."""
    ours, theirs = socket.socketpair()
    process: subprocess.Popen[bytes] | None = None
    try:
        with theirs:
            # Popen returns without suspending, so a cancellation cannot lose the child.
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(theirs.fileno()), str(os.getpid())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                start_new_session=True,  # Ctrl-C is the parent's, which needs its children to drain
            )
        connection.pid = process.pid
        await asyncio.get_running_loop().create_unix_connection(lambda: connection, sock=ours)
        watching = asyncio.create_task(_end_if_frozen(process, connection), name="shardstore child")
        try:
            yield
        finally:
            watching.cancel()
    finally:
        if connection.transport is None:
            ours.close()
        else:
            connection.transport.abort()
        if process is not None:
            process.kill()  # a child holds nothing that is not the parent's to keep
            with anyio.CancelScope(shield=True), suppress(asyncio.CancelledError):
                while process.poll() is None:
                    await asyncio.sleep(0.002)


async def _end_if_frozen(process: "subprocess.Popen[bytes]", connection: ChildConnection) -> None:
    """A handler may take as long as it likes, so only the system can tell that its process is stopped."""
    frozen = 0.0
    with suppress(ChildProcessError):
        while hasattr(os, "waitid"):  # macOS lacks it before Python 3.13
            await asyncio.sleep(_FROZEN_CHECK_SECONDS)
            is_stopped = os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT) is not None
            frozen = frozen + _FROZEN_CHECK_SECONDS if is_stopped else 0
            if frozen >= FROZEN_SECONDS_MAX:
                connection.fate = f"was frozen for {frozen:g} seconds"
                process.kill()
                return


def serve_parent(answer: Callable[[bytes], bytes]) -> None:
    """The side of a child that answers each frame with a frame."""
    import uvloop

    uvloop.run(_answer_frames(_parents_socket(), answer))


class ParentConnection:
    """The side of a child that computes for long. Threads carry its frames meanwhile, without the GIL."""

    def __init__(self) -> None:
        self._socket = _parents_socket()
        self._unsent: SimpleQueue[bytes] = SimpleQueue()
        self.send = self._unsent.put

    def start(self, on_frame: Callable[[bytes], None]) -> None:
        for work in (self._send_forever, partial(self._receive_forever, on_frame)):
            threading.Thread(target=_end_after, args=(work,), daemon=True).start()

    def _send_forever(self) -> None:
        while True:
            frame = self._unsent.get()
            head = LENGTH.pack(len(frame))
            sent = self._socket.sendmsg([head, frame])
            if sent < len(head) + len(frame):
                self._socket.sendall(memoryview(head + frame)[sent:])

    def _receive_forever(self, on_frame: Callable[[bytes], None]) -> None:
        while True:
            (length,) = LENGTH.unpack(self._received(LENGTH.size))
            on_frame(self._received(length))

    def _received(self, count: int) -> bytes:
        received = b""
        while len(received) < count:
            if not (more := self._socket.recv(count - len(received), socket.MSG_WAITALL)):
                raise ConnectionResetError
            received += more
        return received


def _end_after(work: Callable[[], None]) -> None:
    try:
        work()
    except OSError:  # the parent is gone
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def _parents_socket() -> socket.socket:
    descriptor, parent = int(sys.argv[1]), int(sys.argv[2])
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # service managers signal the whole group at once
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    return socket.socket(fileno=descriptor)


def _end_with(parent: int) -> None:
    """The socket's end tells sooner, but not while a handler runs or a fork of the parent holds it open."""
    while os.getppid() == parent:
        time.sleep(_PARENT_CHECK_SECONDS)
    os._exit(0)


class _Answering(FrameProtocol):
    """Sends each answer whole before it starts on the next, which would keep the loop from sending."""

    def __init__(self, answer: Callable[[bytes], bytes]) -> None:
        super().__init__()
        self._answer = answer
        self.ended = asyncio.Event()

    def frame_received(self, payload: bytes) -> None:
        self.send_frame(self._answer(payload))

    def pause_writing(self) -> None:
        self.hold_frames(True)

    def resume_writing(self) -> None:
        self.hold_frames(False)

    def connection_lost(self, error: Exception | None) -> None:
        self.ended.set()


async def _answer_frames(parent: socket.socket, answer: Callable[[bytes], bytes]) -> None:
    loop = asyncio.get_running_loop()
    transport, connection = await loop.create_unix_connection(lambda: _Answering(answer), sock=parent)
    transport.set_write_buffer_limits(0)
    await connection.ended.wait()
