"""Waits that double while something keeps failing."""

import asyncio
import time
from contextlib import suppress

_FIRST_SECONDS = 0.1
_LONGEST_SECONDS = 30.0
_HEALTHY_SECONDS = 60.0


class Backoff:
    def __init__(self) -> None:
        self._seconds = _FIRST_SECONDS
        self._tried_at = time.monotonic()

    def next_seconds(self) -> float:
        return _FIRST_SECONDS if time.monotonic() - self._tried_at > _HEALTHY_SECONDS else self._seconds

    async def wait(self, stopping: asyncio.Event) -> None:
        seconds = self.next_seconds()
        with suppress(TimeoutError):
            await asyncio.wait_for(stopping.wait(), seconds)
        self._seconds = min(2 * seconds, _LONGEST_SECONDS)
        self._tried_at = time.monotonic()
