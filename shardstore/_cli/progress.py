"""What a run shows while it goes, and when it ends."""

import heapq
import math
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
from shardstore._model.store import Store
from shardstore._model.values.value_types import NUMBER_TYPES
from shardstore._node.health.progress import Figures, Progress, logging_progress
from shardstore._pipeline.runner import Run, RunResult

_BAR_WIDTH = 12
_QUIET_SECONDS = 30
_TOP_KEYS = 3
_VALUE_CHARACTERS = 48


@asynccontextmanager
async def showing_progress(db: Database, run: Run, progress: Progress) -> AsyncIterator[None]:
    """A bar on a terminal, and otherwise a log line now and then."""
    console = Console(stderr=True)

    def bar() -> Table:
        figures, head = progress.figures(), db.head
        share = figures.share_done
        row = Table.grid(padding=(0, 1))
        text = progress_text(head.number if head else None, figures, run.skipped if not run.applied else 0)
        row.add_row(ProgressBar(None if share is None else 1, share or 0, width=_BAR_WIDTH), text)
        return row

    with (
        Live(console=console, get_renderable=bar, transient=True, redirect_stdout=False)
        if console.is_terminal
        else logging_progress(db, run, progress)
    ):
        yield


def progress_text(head: int | None, figures: Figures, skipped: int) -> str:
    target, share = figures.target_block, figures.share_done
    parts = ["reading" if head is None else f"block {head}" + ("" if target is None else f" of {target}")]
    if figures.chain_head is not None and (head is None or figures.chain_head != target):
        parts.append(f"chain at {figures.chain_head}")
    if figures.chain_head is not None and figures.lag_blocks == 0:
        quiet = figures.lag_seconds or 0
        news = "caught up" if quiet < _QUIET_SECONDS else f"no new block seen for {_duration_text(quiet)}"
        return ", ".join([*parts, news])
    if share is not None:
        parts.append(f"{min(share, 0.999) if share < 1 else 1:.1%}")
    if skipped:
        parts.append(f"{skipped:,} skipped")
    elif figures.blocks_per_second is not None:
        parts.append(f"{figures.blocks_per_second:,.0f} blocks/s")
    if figures.seconds_left:
        parts.append(f"{_duration_text(figures.seconds_left)} left")
    return ", ".join(parts)


def _duration_text(seconds: float) -> str:
    minutes, rest = divmod(math.ceil(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 48:
        return f"{hours // 24:,} days"
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {rest} s" if minutes else f"{rest} s"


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
