"""Draws blocks from a source of either kind."""

import time
from collections.abc import AsyncGenerator, AsyncIterable, Iterable
from contextlib import aclosing
from typing import Any, NamedTuple

from shardstore._api.database import Database, engine_of
from shardstore._model.checks import shown
from shardstore._model.clock import Clock
from shardstore._pipeline.calling import reusable
from shardstore._pipeline.tally import NOTING, tallying
from shardstore.errors import InputError

Source = Iterable[tuple[Clock, Any]] | AsyncIterable[tuple[Clock, Any]]

_LIVE_SECONDS = 0.1


class Ahead(NamedTuple):
    """What a worker made of a block: the results that later modules need and packed batches, or an error."""

    results: dict[str, Any]
    batches: dict[int, bytes]
    error: BaseException | None


class Drawn(NamedTuple):
    """`blocking` if the source made the event loop wait for this block, as it may for the next."""

    clock: Clock
    events: Any
    blocking: bool = False
    ahead: Ahead | None = None


def check_source(source: object) -> None:
    if isinstance(source, str | bytes) or not isinstance(source, Iterable | AsyncIterable):
        raise InputError(
            f"a source must yield (Clock, events), and {shown(source)} does not. "
            "For files, use evm.read_logs(path)."
        )


def resumed_on(db: Database, source: Source) -> Source:
    """Tells a source which blocks the state spans, if it has a method `resuming` that takes them."""
    resuming = getattr(source, "resuming", None)
    if db.head is None or not callable(resuming):
        return source
    resumed: Source = resuming(range(engine_of(db).published.chain.first_number, db.head.number + 1))
    return resumed


def checked_pair(item: Any) -> tuple[Clock, Any]:
    if not isinstance(item, (tuple, list)) or len(item) != 2 or not isinstance(item[0], Clock):
        raise InputError(f"the source gave {shown(item)}. It must yield pairs of (Clock, events).")
    return item[0], reusable(item[1])


async def tallied(blocks: AsyncGenerator[Drawn]) -> AsyncGenerator[Drawn]:
    """Counts what decoders leave out of each block: in a worker, and while the consumer has the block."""
    async with aclosing(blocks):
        with tallying() as tally:
            async for drawn in blocks:
                if drawn.ahead is not None:
                    tally.noted += drawn.ahead.results.pop(NOTING.module.name, ())
                try:
                    yield drawn
                finally:
                    if tally.noted:
                        tally.count(drawn.clock.number)


def draw(source: Source) -> AsyncGenerator[Drawn]:
    return tallied(blocks_of(source))


async def blocks_of(source: Source) -> AsyncGenerator[Drawn]:
    """An iterator that this makes is closed with it; one that the caller passed stays the caller's."""
    if isinstance(source, AsyncIterable):
        stream = aiter(source)
        try:
            async for item in stream:
                yield Drawn(*checked_pair(item))
        finally:
            if stream is not source and hasattr(stream, "aclose"):
                await stream.aclose()
        return
    items = iter(source)
    try:
        asked = time.monotonic()
        for item in items:
            yield Drawn(*checked_pair(item), time.monotonic() - asked > _LIVE_SECONDS)
            asked = time.monotonic()
    finally:
        if items is not source and hasattr(items, "close"):
            items.close()
