"""Reads a store for a refill, a page at a time."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from shardstore import Store, View


async def pages_of(
    view: View, store: Store[Any], prefix: str, closed: bool
) -> AsyncGenerator[dict[str, Any]]:
    """The database's own pages, which it bounds. With `closed`, they have the keys of closed windows too."""
    scan: Any = view[store.name].scan(prefix, closed=closed)
    async with aclosing(scan.by_page()) as pages:
        async for entries in pages:
            if page := dict(entries):
                yield page
