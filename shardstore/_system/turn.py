"""A lock that counts its line."""

import asyncio


class Turn:
    """A bare lock looks free between a release and the next waiter's waking."""

    def __init__(self) -> None:
        self.in_line = 0
        self._lock = asyncio.Lock()

    async def __aenter__(self) -> None:
        self.in_line += 1
        try:
            await self._lock.acquire()
        except BaseException:
            self.in_line -= 1
            raise

    async def __aexit__(self, *exception: object) -> None:
        self.in_line -= 1
        self._lock.release()
