"""The node's end of one connection. Whatever a peer sends, at worst its own connection ends."""

import asyncio
import time
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from shardstore._core.blocks.history import Published
from shardstore._core.wire.lists import ListSender, WholeLists
from shardstore._model.values.codec import pack
from shardstore._node import protocol
from shardstore._node.address import keep_alive
from shardstore._node.hub import Hub
from shardstore._node.read_lane import ReadLane
from shardstore._node.requests import WRITES, Malformed, Request, parse_request
from shardstore._node.write_lane import Answer, WriteLane
from shardstore._system.frames import FrameProtocol
from shardstore._system.log import logger
from shardstore.errors import InputError, LimitError, ShardstoreError, UnavailableError

HELLO_SECONDS = 10
_STRANGERS_MAX = 128
_FRAMES_BETWEEN_YIELDS = 256
_FAREWELL_SECONDS = 5

log = logger(__name__)


class Session(FrameProtocol):
    _published: Published
    _reads: ReadLane
    _writes: WriteLane

    def __init__(self, hub: Hub) -> None:
        super().__init__()
        self.frame_bytes_max = protocol.HELLO_BYTES_MAX
        self._hub = hub
        self._loop = asyncio.get_running_loop()
        self._peer = "a Unix socket"
        self._greeted = False
        self._new_lists: type[WholeLists] = WholeLists
        self._pushed_seq: int | None = None  # None until the client watches
        self._tasks: set[asyncio.Task[None]] = set()
        self._reads_in_flight = 0
        self._burst = 0
        self._finishing = False
        self._unread_since: float | None = None  # since when the peer has not taken what we send
        self._heard_at = time.monotonic()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        if isinstance(peer := transport.get_extra_info("peername"), tuple):
            self._peer = f"{peer[0]}:{peer[1]}"
        with suppress(OSError):
            keep_alive(transport.get_extra_info("socket"))
        late = UnavailableError(f"the node got no hello within {HELLO_SECONDS} seconds.")
        self._timer = self._loop.call_later(HELLO_SECONDS, self.end, late)
        strangers = self._hub.strangers
        strangers[self] = None
        if len(strangers) > _STRANGERS_MAX:  # silent peers make way, so they cannot lock others out
            next(iter(strangers)).end(UnavailableError("too many connections are waiting to say hello."))

    def connection_lost(self, error: Exception | None) -> None:
        self._timer.cancel()
        self._hub.departing.discard(self)
        self._hub.departed.fire()
        self._leave()

    def end(self, error: ShardstoreError) -> None:
        if self.transport is not None and self.is_open():
            self.send_frame(pack([0, "error", protocol.error_to_wire(error)]))
            self.hang_up()
            self._hub.departing.add(self)
            self._timer.cancel()
            self._timer = self._loop.call_later(_FAREWELL_SECONDS, self.transport.abort)
            if len(self._hub.departing) > self._hub.limits.connections + _STRANGERS_MAX:
                self.transport.close()
        self._leave()

    def _leave(self) -> None:
        self._hub.strangers.pop(self, None)
        if self in self._hub.peers:
            self._hub.peers.remove(self)
            for task in self._tasks:
                task.cancel()
            self._reads.close()
            self._writes.disconnect()
            self._spawn(self._writes.release())

    async def finish_writes(self) -> None:
        self._finishing = True
        self._pace()
        await self._writes.idle()

    # Flow control.

    def pause_writing(self) -> None:
        self._unread_since = time.monotonic()
        self._pace()

    def resume_writing(self) -> None:
        self._unread_since = None
        self._pace()
        self.push_head()

    def _pace(self) -> None:
        if self._greeted:
            limits = self._hub.limits
            self.frame_bytes_max = (
                limits.frame_bytes if self._writes.is_writer else protocol.READ_FRAME_BYTES_MAX
            )
            self.hold_frames(
                self._finishing
                or self._unread_since is not None
                or self._burst >= _FRAMES_BETWEEN_YIELDS
                or self._reads_in_flight >= protocol.READS_IN_FLIGHT_MAX
                or self._writes.queued_bytes >= (limits.queued_bytes if self._writes.is_writer else 4096)
            )

    def _end_burst(self) -> None:
        self._burst = 0
        self._pace()

    def _sweep(self) -> None:
        seconds = self._hub.limits.idle_seconds
        cutoff = time.monotonic() - seconds
        self._timer = self._loop.call_later(seconds / 4, self._sweep)
        self._reads.end_idle(cutoff)
        if self._heard_at < cutoff:
            self._writes.end_idle_block(seconds)
        if self._unread_since is not None and self._unread_since < cutoff:
            log.warning("dropped a client that does not read", peer=self._peer)
            self.end(UnavailableError(f"this client took no replies for {seconds:g} seconds."))

    # Requests.

    def frame_too_large(self, length: int) -> None:
        log.warning("refused an oversized frame", peer=self._peer, bytes=length)
        self.end(
            LimitError(f"a frame of {length:,} bytes is over this connection's {self.frame_bytes_max:,}.")
        )

    def frame_received(self, payload: bytes) -> None:
        self._heard_at = time.monotonic()
        try:
            self._take(parse_request(payload))
        except Exception as error:
            self._refuse(error)
        self._burst += 1
        if self._burst == _FRAMES_BETWEEN_YIELDS:
            self._loop.call_soon(self._end_burst)
        self._pace()

    def _take(self, request: Request) -> None:
        if self._greeted == (request.name == "hello"):
            raise Malformed("hello comes first, and once")
        if request.name == "hello":
            self._send(request.number, "ok", self._greet(*request.arguments))
        elif request.name in WRITES:
            self._writes.take(request)
        elif request.name == "list_ends":
            self._new_lists = ListSender
            self._writes.lists = ListSender()
        elif request.name == "end":
            self._reads.end(*request.arguments)
        elif request.name == "subscribe":  # at once, so that it precedes every later commit
            stores, after = request.arguments
            try:
                self._send(request.number, "ok", self._reads.subscribe(stores, after, self._new_lists()))
            except ShardstoreError as error:
                self._send(request.number, "error", protocol.error_to_wire(error))
        else:
            if request.name == "watch":
                self._pushed_seq = -1
            # A wait for events can last for ever, and each subscription has only one.
            counted = request.name != "events"
            self._reads_in_flight += counted
            self._spawn(self._read(request, counted))

    def _greet(self, version: int, token: str | None) -> dict[str, object]:
        hub = self._hub
        if version != protocol.VERSION:
            raise InputError(
                f"the node speaks protocol {protocol.VERSION}, not {version}. Upgrade the older side."
            )
        right = hub.access.right_of(token)
        if right is None and not token:
            raise InputError("the node needs a token. Pass token=, or in a shell set SHARDSTORE_TOKEN.")
        if right is None:
            raise InputError("the node refused the token. Give the one that it was started with.")
        if len(hub.peers) >= hub.limits.connections:
            raise UnavailableError(
                f"the node has its {hub.limits.connections} connections. "
                "Close some, or raise limits.connections."
            )
        database = hub.serving()
        engine, self._published = database.engine, database.engine.published
        self._reads = ReadLane(database, hub.limits, self._spawn)
        self._writes = WriteLane(hub, engine, self._peer, right == "write")
        self._greeted = True
        del hub.strangers[self]
        hub.peers.add(self)
        self._timer.cancel()
        self._sweep()
        self._spawn(self._writes.carry_out(self._pace))
        self._spawn(self._writes.answer(self._reply, self._pace))
        return {
            **engine.layout.catalog.to_wire(),
            "shards": engine.layout.shards,
            "undo_blocks": engine.queue.undo_blocks,
            "resized": engine.layout.resized,
            "closed_floors": dict(engine.layout.closed_floors),
            "notes": engine.backend.notes,
            "list_ends": True,
            "frame_bytes": hub.limits.frame_bytes,
        }

    async def _read(self, request: Request, counted: bool) -> None:
        await self._reply(request, partial(getattr(self._reads, request.name), *request.arguments))
        self._reads_in_flight -= counted
        self._pace()

    async def _reply(self, request: Request, answer: Answer) -> None:
        try:
            kind, content = "ok", await answer()
        except ShardstoreError as error:
            kind, content = "error", protocol.error_to_wire(error)
        self._push_head()  # first, so that no reply is ahead of the client's db.head
        self._send(request.number, kind, content)

    def push_head(self) -> None:
        if self._unread_since is None:
            self._push_head()

    def _push_head(self) -> None:
        if self._pushed_seq is not None and self._pushed_seq != self._published.seq:
            self._send(0, "head", protocol.head_to_wire(self._published, self._pushed_seq))
            self._pushed_seq = self._published.seq

    def _send(self, number: int, kind: str, content: object) -> None:
        self.send_frame(pack([number, kind, content]))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        task = self._loop.create_task(work)
        self._tasks.add(task)
        self._hub.tasks.add(task)
        task.add_done_callback(self._on_task_done)
        return task

    def _on_task_done(self, task: "asyncio.Task[None]") -> None:
        self._tasks.discard(task)
        self._hub.tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) is not None:
            self._refuse(error)

    def _refuse(self, error: BaseException) -> None:
        if isinstance(error, Malformed):
            error = error.error()
        if not isinstance(error, ShardstoreError):
            log.error("a request failed unexpectedly", peer=self._peer, exc_info=error)
            error = UnavailableError("the node failed on this request; its log says why.")
        elif not isinstance(error, UnavailableError):
            log.warning("ended a connection", peer=self._peer, reason=str(error))
        self.end(error)
