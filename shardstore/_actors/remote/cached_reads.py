"""Point reads of values that are held elsewhere, through caches that the changes keep true."""

from collections.abc import Awaitable, Callable

from shardstore._core.blocks.jobs import Applied
from shardstore._core.structures import ELSEWHERE
from shardstore._core.wire.read_cache import ReadCache

Fetch = Callable[[list[str]], Awaitable[list[object]]]


class CachedReads:
    """The values at one moving point: the head, or the tip. `unsettled` counts changes on their way."""

    def __init__(self, stores: int) -> None:
        self.unsettled = 0
        self._caches = [ReadCache() for _ in range(stores)]
        self._version = 0

    def expect(self) -> None:
        self.unsettled += 1
        self._version += 1

    def settle(self) -> None:
        self.unsettled -= 1

    def follow(self, store: int, applied: Applied) -> None:
        self._version += 1
        self._caches[store].follow(applied)

    def clear(self) -> None:
        self._version += 1
        for cache in self._caches:
            cache.clear()

    def get(self, store: int, key: object) -> object:
        return ELSEWHERE if self.unsettled else self._caches[store].get(key)

    async def read(self, store: int, keys: list[str], fetch: Fetch) -> list[object]:
        cache, version = self._caches[store], self._version
        values = [cache.get(key) for key in keys]
        missing = [at for at, value in enumerate(values) if value is ELSEWHERE]
        if missing:
            for at, value in zip(missing, await fetch([keys[at] for at in missing]), strict=True):
                values[at] = value
                if version == self._version:
                    cache.put(keys[at], value)
        return values
