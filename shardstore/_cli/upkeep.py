"""`verify`, `undo` and `backup`."""

from contextlib import AbstractAsyncContextManager, closing
from pathlib import Path

import click

import shardstore
from shardstore._actors.durable.inspecting import inspecting
from shardstore._api.database import Database
from shardstore._cli.memory_flag import memory_option
from shardstore._cli.running import run_async
from shardstore._cli.stats import stale_lines
from shardstore._cli.targets import Target, with_target
from shardstore._cli.terminal import say
from shardstore._model.checks import whole_number
from shardstore._storage.folders import back_up
from shardstore._storage.layout import FORMAT_VERSION
from shardstore._storage.reader import StateReader
from shardstore.errors import InputError


def _head_text(db: Database) -> str:
    return "no blocks" if db.head is None else f"head {db.head.number}"


def _folder(text: str) -> Path:
    if "://" in text:
        raise InputError(
            f"this command reads a folder, not {text}. Give the node's `path`; it may keep running."
        )
    return Path(text)


@click.command("verify")
@click.argument("folder", metavar="DIR")
def verify_command(folder: str) -> None:
    """Check every stored byte, and replay the log."""

    async def verify() -> None:
        async with Target(str(_folder(folder))).open(thorough=True) as db:
            stats = await db.stats()
            say(f"ok: {_head_text(db)}, {stats['keys']:,} keys, digest {await db.digest()}")
            for line in stale_lines(stats):
                say(line)

    run_async(verify())


@click.command("undo")
@with_target
@click.option("--to", type=int, required=True, metavar="BLOCK", help="The last block to keep.")
@memory_option
def undo_command(target: Target, to: int, memory_bytes: int | None) -> None:
    """Go back to an earlier block. Nothing else may be writing."""

    async def undo() -> None:
        async with _for_undoing(target, to, memory_bytes) as db:
            undone = len((await db.undo(to))._by_block())
            say(f"undid {undone} block{'s' * (undone != 1)}: {_head_text(db)}")

    run_async(undo())


def _for_undoing(target: Target, to: int, memory_bytes: int | None) -> AbstractAsyncContextManager[Database]:
    if target.is_node():
        return target.open()
    with closing(StateReader(Path(target.place))) as reader:
        settings, is_outdated = reader.settings, reader.version < FORMAT_VERSION
    if is_outdated:  # opening would migrate it, and the earlier release could no longer read it
        with inspecting(Path(target.place)) as engine:
            engine.published.chain.above(whole_number("the block to undo to", to, -(2**63)))
    return shardstore.open(
        settings.catalog.stores, target.place, shards=settings.shards, memory_bytes=memory_bytes
    )


@click.command("backup")
@click.argument("folder", metavar="DIR")
@click.argument("destination", type=click.Path(path_type=Path))
def backup_command(folder: str, destination: Path) -> None:
    """Copy a state folder, also while it is being written."""
    back_up(_folder(folder), destination)
    say(f"copied {folder} to {destination}")
