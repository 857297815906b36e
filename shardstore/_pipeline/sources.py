"""Draws blocks from a source of either kind."""

import inspect
import pickle
import time
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from shardstore._actors.open_block import OpenBlock
from shardstore._api.database import Database, engine_of
from shardstore._core.blocks.jobs import BlockJob
from shardstore._model.checks import shown
from shardstore._model.clock import Clock
from shardstore._model.sources import ResumingSource
from shardstore._omissions import Omission
from shardstore._pipeline.calling import reusable
from shardstore.errors import InputError

Source = Iterable[tuple[Clock, Any]] | AsyncIterable[tuple[Clock, Any]]
SourceMaker = Callable[..., Source]

_LIVE_SECONDS = 0.1


class Ahead(NamedTuple):
    """What the modules that are `done` made of a block before its turn, or the `error` of one of them.

    A map's result is in `results`, or pickled in `parcels`, where the events may be too. A store module's
    parcel is its packed batch; it has none if it wrote nothing.
    """

    done: frozenset[str]
    results: Mapping[str, Any]
    parcels: Mapping[str, bytes]
    omissions: Sequence[Omission] = ()
    error: BaseException | None = None

    def inputs(self, names: Iterable[str]) -> dict[str, Any]:
        """Those of these results that it has."""
        results, parcels = self.results, self.parcels
        return {
            name: results[name] if name in results else pickle.loads(parcels[name])
            for name in names
            if name in results or name in parcels
        }


NOTHING_AHEAD = Ahead(frozenset(), {}, {})


class Drawn(NamedTuple):
    """`blocking` if the source made the event loop wait for this block, as it may for the next."""

    clock: Clock
    events: Any
    blocking: bool = False
    ahead: Ahead = NOTHING_AHEAD
    chain: object = None


class Foreseen(NamedTuple):
    """What workers made of a block. It holds only if the block becomes job number `seq`.

    `adopt` gives the block the writes that are not among the parcels.
    """

    seq: int
    ahead: Ahead
    adopt: Callable[[OpenBlock], None] | None


Apply = Callable[[Drawn, Foreseen | None], Awaitable[BlockJob | None]]  # gives a block its turn


def takes_option(maker: SourceMaker, name: str) -> bool:
    try:
        inspect.signature(maker).bind_partial([], (), **{name: None})
    except (TypeError, ValueError):
        return False
    return True


def check_options(maker: SourceMaker, options: Mapping[str, object]) -> None:
    """Whether a pipeline's `source` can be called with these, found without calling it."""
    signature = inspect.signature(maker)
    if unknown := [name for name in options if not takes_option(maker, name)]:
        raise InputError(
            f"the pipeline's source does not take {', '.join(unknown)}. "
            "Leave that out, or give the source such a parameter."
        )
    try:
        signature.bind([], (), **options)
    except TypeError as error:
        raise InputError(f"the pipeline's source is {error}. Give that option, or a default.") from None


def checked_maker(maker: Any) -> SourceMaker:
    remedy = "Give an evm.Source, or a function (locations, history) that gives (Clock, events) pairs."
    if not callable(maker):
        raise InputError(
            f"a pipeline's source must be callable, and a {type(maker).__name__} is not. {remedy}"
        )
    if inspect.iscoroutinefunction(maker):
        raise InputError("a pipeline's source is not awaited. Make it a `def`, or `yield` the blocks.")
    try:
        inspect.signature(maker).bind_partial([], ())
    except (TypeError, ValueError):
        raise InputError(f"the pipeline's source does not take two arguments. {remedy}") from None
    checked: SourceMaker = maker
    return checked


def check_source(source: object) -> None:
    if isinstance(source, str) and "://" in source:
        raise InputError("a URL is not a source. Use evm.follow(url, history=db.history).")
    if isinstance(source, str | bytes) or not isinstance(source, Iterable | AsyncIterable):
        raise InputError(
            f"a source must yield (Clock, events), and {shown(source)} does not. "
            "For files, use evm.read_logs(path)."
        )


def resumed_on(db: Database, source: Source) -> Source:
    """Tells a source which blocks the state spans, if it is one that wants to know."""
    if db.head is None or not isinstance(source, ResumingSource):
        return source
    resumed: Source = source.resuming(range(engine_of(db).published.chain.first_number, db.head.number + 1))
    return resumed


def checked_pair(item: Any) -> tuple[Clock, Any]:
    if not isinstance(item, (tuple, list)) or len(item) != 2 or not isinstance(item[0], Clock):
        raise InputError(f"the source gave {shown(item)}. It must yield pairs of (Clock, events).")
    return item[0], reusable(item[1])


async def blocks_of(source: Source) -> AsyncGenerator[Drawn]:
    """An iterator that this makes is closed with it; one that the caller passed stays the caller's."""
    if isinstance(source, AsyncIterable):
        stream = aiter(source)
        try:
            async for item in stream:
                if (
                    type(item) is tuple
                    and len(item) == 2
                    and type(item[0]) is Clock
                    and type(item[1]) is list
                ):
                    yield tuple.__new__(Drawn, (*item, False, NOTHING_AHEAD, None))
                else:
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
