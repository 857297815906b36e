"""What a run shows while it goes, and when it ends."""

import asyncio
import heapq
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from shardstore._api.database import Database
from shardstore._cli.output import size_text, value_text
from shardstore._cli.terminal import printable
from shardstore._model.sources import FileSource
from shardstore._model.store import Store
from shardstore._model.values.value_types import NUMBER_TYPES
from shardstore._pipeline.runner import Run, RunResult
from shardstore._pipeline.sources import Source
from shardstore._system.log import logger

_LOG_SECONDS = 10
_TOP_KEYS = 3
_VALUE_CHARACTERS = 48


@asynccontextmanager
async def showing_progress(db: Database, run: Run, source: Source) -> AsyncIterator[Source]:
    """A bar on a terminal, and otherwise a log line now and then."""
    console, started = Console(stderr=True), time.monotonic()

    def bar() -> Table:
        share = source.share_read() if isinstance(source, FileSource) else None
        done = run.applied + run.skipped
        speed = done / max(time.monotonic() - started, 1e-3)
        text = f"block {db.head.number}, {done:,} done, {speed:,.0f}/s" if db.head else "reading"
        row = Table.grid(padding=(0, 1))
        row.add_row(ProgressBar(None if share is None else 1, share or 0, width=30), text)
        return row

    async def log_progress() -> None:
        while True:
            await asyncio.sleep(_LOG_SECONDS)
            logger(__name__).info("indexing", head=db.head and db.head.number, applied=run.applied)

    if console.is_terminal:
        with Live(console=console, get_renderable=bar, transient=True, redirect_stdout=False):
            yield source
        return
    logging = asyncio.create_task(log_progress())
    try:
        yield source
    finally:
        logging.cancel()


async def print_summary(console: Console, db: Database, result: RunResult, seconds: float) -> None:
    stats = await db.stats()
    head = "no head" if db.head is None else f"head {db.head.number}"
    console.print(
        f"{result.applied:,} blocks applied, {result.skipped:,} skipped, {result.undid:,} undone; {head}"
    )
    console.print(
        f"{stats['writes']:,} writes in {seconds:.2f} s, {stats['writes'] / seconds:,.0f} writes a second"
    )
    for store in db.stores:
        own = stats["stores"][store.name]
        sizes = f"  {store.policy}/{store.value_type}, {own['keys']:,} keys, {size_text(own['bytes'])}"
        console.print(Text.assemble("\n", (printable(store.name), "bold"), sizes))
        top = [(printable(key), printable(value_text(store, value))) for key, value in await _top(db, store)]
        width = max((len(key) for key, _ in top), default=0)
        for key, text in top:
            cut = text if len(text) <= _VALUE_CHARACTERS else text[: _VALUE_CHARACTERS - 3] + "..."
            console.print(Text(f"  {key:<{width}}  {cut}"), soft_wrap=True)


async def _top(db: Database, store: Store[Any]) -> list[tuple[str, Any]]:
    """The largest values of a store of numbers; the first keys of any other."""
    if store.value_type not in NUMBER_TYPES or store.policy == "append":
        return [entry async for entry in db[store].scan(limit=_TOP_KEYS)]
    top: list[tuple[str, Any]] = []
    async for entry in db[store].scan():
        top.append(entry)
        if len(top) > 4096:
            top = heapq.nlargest(_TOP_KEYS, top, key=lambda entry: entry[1])
    return heapq.nlargest(_TOP_KEYS, top, key=lambda entry: entry[1])
