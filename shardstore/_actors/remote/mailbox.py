"""How the coordinator reaches a shard in another process, and notices when it is gone."""

import asyncio
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from typing import Any

from shardstore._actors.status import Status, shard_lost
from shardstore._model.values.codec import pack, unpack
from shardstore.errors import StateError, UnavailableError

SILENT_SECONDS_MAX = 20
_TICK_SECONDS = 1
_BYTES_FOR_ANOTHER_SECOND = 1 << 20
_UNSENT_FORGOTTEN_MAX = 64

OnReply = Callable[[int, Any], None]  # with the shard's number


class Mailbox(ABC):
    """Delivers messages in order, and calls back with each reply in order.

    A message names a method of `ShardHost`. Each also tells the shard what was published since the last.
    Sending never waits. A mailbox is bounded because its senders are: blocks by the queue, and reads and
    pins by `RemoteReads`.
    """

    def __init__(self, number: int, status: Status) -> None:
        self.number = number
        self.pressure: Any = None  # on the shard's memory, as of its last reply
        self.silent_seconds = 0.0
        self._status = status
        self._unanswered: deque[tuple[OnReply | None, int]] = deque()
        self._published = 0
        self._forgotten: list[int] = []
        self._has_replied = False

    @property
    def depth(self) -> int:
        return len(self._unanswered)

    def send(self, on_reply: OnReply | None, method: str, *arguments: object) -> None:
        if self._status.stopped is None:
            message = pack([self._published, self._forgotten, method, *arguments])
            self._forgotten = []
            self._unanswered.append((on_reply, len(message)))
            self._transmit(message)

    def publish(self, seq: int, forgotten: list[int]) -> None:
        self._published = seq
        self._forgotten += forgotten
        if len(self._forgotten) > _UNSENT_FORGOTTEN_MAX:
            self.send(None, "ping")

    async def watch(self) -> None:
        """Ticks are counted rather than time, so a pause of this process is not held against the shard."""
        silent = 0.0
        while self._status.stopped is None:
            await asyncio.sleep(_TICK_SECONDS)
            silent = 0 if self._has_replied or not self._unanswered else silent + _TICK_SECONDS
            self.silent_seconds, self._has_replied = silent, False
            if not self._unanswered:
                self.send(None, "ping")
            elif silent >= SILENT_SECONDS_MAX + self._unanswered[0][1] // _BYTES_FOR_ANOTHER_SECOND:
                self._lose(f"has not answered for {silent:g} seconds")

    @abstractmethod
    def _transmit(self, message: bytes) -> None: ...

    def _deliver(self, reply: bytes) -> None:
        self._has_replied = True
        try:
            on_reply, _ = self._unanswered.popleft()
            pressure, result, failure = unpack(reply)
            self.pressure = pressure or self.pressure
            if failure is not None:  # of the base
                is_damage, message, is_of_a_read = failure
                result = (StateError if is_damage else UnavailableError)(message)
                if not is_of_a_read:
                    self._status.stop(result)
            if on_reply is not None and self._status.stopped is None:
                on_reply(self.number, result)
        except Exception as error:
            self._lose(f"gave a reply that could not be handled ({error!r})", error)

    def _lose(self, reason: str, cause: BaseException | None = None) -> None:
        self._status.stop(shard_lost(f"shard {self.number} {reason}", cause))
