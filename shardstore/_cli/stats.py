"""`stats`."""

import asyncio
import json
import time
from contextlib import AsyncExitStack, suppress
from typing import Any

import click
from rich import box
from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from shardstore._cli.output import size_text
from shardstore._cli.queries import json_option
from shardstore._cli.running import Interruption, run_async
from shardstore._cli.targets import Target, with_target
from shardstore._cli.terminal import printable


def plain_table(left: list[str], right: list[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for header in left + right:
        table.add_column(header, justify="left" if header in left else "right", overflow="fold")
    return table


def stale_lines(stats: dict[str, Any]) -> list[str]:
    names = ", ".join(name for name, store in stats["stores"].items() if store.get("stale"))
    remedy = "They mix the results of two versions of the pipeline. Run it with --rebuild."
    return [f"stale: {names}. {remedy}"] if names else []


def _rendered(stats: dict[str, Any], has_writes: bool, rate: str) -> Group:
    stores = plain_table(["store", "policy", "type"], ["keys", "size", "limit"])
    for name, store in stats["stores"].items():
        limit = "none" if store["max_bytes"] is None else size_text(store["max_bytes"])
        sizes = f"{store['keys']:,}", size_text(store["bytes"]), limit
        words = (Text(printable(word)) for word in (name, store["policy"], store["value_type"]))
        stores.add_row(*words, *sizes)
    shards = plain_table(
        [], ["shard", "keys", "size", *(["writes", "share", "mailbox"] if has_writes else [])]
    )
    for number, shard in enumerate(stats["shards"]):
        writes = [f"{shard['writes']:,}", f"{shard['write_share']:.0%}", str(shard["mailbox_depth"])]
        shards.add_row(
            str(number), f"{shard['keys']:,}", size_text(shard["bytes"]), *(writes if has_writes else [])
        )
    head = "no blocks yet" if stats["head"] is None else f"head {stats['head']}"
    lines = [f"{head}, {stats['undoable_blocks']} can be undone{rate}", *stale_lines(stats)]
    return Group(*(Text(printable(line)) for line in lines), stores, shards)


@click.command("stats")
@with_target
@click.option("--watch", is_flag=True, help="Refresh until Ctrl-C.")
@click.option(
    "--interval", type=click.FloatRange(0.05, 86_400), default=1.0, help="Seconds between refreshes."
)
@json_option
def stats_command(target: Target, watch: bool, interval: float, as_json: bool) -> None:
    """Show the head, and sizes by store and shard."""

    async def show() -> None:
        console, stopping = Console(highlight=False), Interruption().stopping if watch else None
        async with AsyncExitStack() as stack:
            node = await stack.enter_async_context(target.open()) if target.is_node() else None
            is_live = watch and console.is_terminal and not as_json
            draw = stack.enter_context(Live(console=console)).update if is_live else console.print
            before: tuple[float, int] | None = None
            while not (stopping and stopping.is_set()):
                stats = await (node.stats() if node else _folder_stats(target))
                now = time.monotonic(), stats["writes"]
                rate = (
                    f", {(now[1] - before[1]) / (now[0] - before[0]):,.0f} writes/s"
                    if before and node
                    else ""
                )
                before = now
                if as_json:
                    click.echo(json.dumps(stats))
                else:
                    draw(_rendered(stats, node is not None, rate))
                if stopping is None:
                    return
                with suppress(TimeoutError):
                    await asyncio.wait_for(stopping.wait(), interval)

    run_async(show())


async def _folder_stats(target: Target) -> dict[str, Any]:
    async with target.open() as db:
        return await db.stats()
