"""The entries of a scan, one at a time."""

from collections.abc import AsyncGenerator, Iterator
from typing import Any, TypeVar

T = TypeVar("T")


class Scan(AsyncGenerator[T, None]):
    """Stands in for an async generator, whose every `yield` would cost as much as reading the entry."""

    __slots__ = ("_page", "_pages")

    def __init__(self, pages: AsyncGenerator[Iterator[T]]) -> None:
        self._pages = pages
        self._page: Iterator[T] = iter(())

    def by_page(self) -> AsyncGenerator[Iterator[T]]:
        """In place of iterating, for sinks and exports."""
        return self._pages

    async def __anext__(self) -> T:
        while True:
            for entry in self._page:
                return entry
            self._page = await anext(self._pages)

    async def asend(self, value: None) -> T:
        return await self.__anext__()

    async def athrow(self, *error: Any) -> T:
        self._page = iter(())
        self._page = await self._pages.athrow(*error)
        return await self.__anext__()

    async def aclose(self) -> None:
        self._page = iter(())
        await self._pages.aclose()
