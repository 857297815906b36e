"""`get`, `scan` and `tail`."""

import sys
from contextlib import aclosing
from typing import Any

import click

from shardstore._api.json_form import DeltaFilter, DeltaForm, chunked
from shardstore._cli.output import delta_lines, entry_line, value_text
from shardstore._cli.running import Interruption, run_async
from shardstore._cli.targets import Target, stores_named, with_target
from shardstore._cli.terminal import printable, say
from shardstore._model.checks import shown
from shardstore.errors import InputError

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Write JSON Lines, with exact numbers as strings."
)
new_items_option = click.option(
    "--new-items", is_flag=True, help="An append store's deltas hold the new items, not both whole lists."
)
block_option = click.option("--block", type=click.IntRange(0), help="Read at this block, not at the head.")
closed_option = click.option("--closed", is_flag=True, help="Include the keys that keep_closed has kept.")


@click.command("get")
@with_target
@click.argument("store")
@click.argument("key")
@block_option
@closed_option
@json_option
def get_command(target: Target, store: str, key: str, block: int | None, closed: bool, as_json: bool) -> None:
    """Print the value of a key. Exits with 1 if it is missing."""

    async def get() -> None:
        async with target.open() as db, db.view(block) as view:
            (declared,) = stores_named(db, (store,))
            value = await view[store].get(key, closed=closed)
        if value is None:
            raise InputError(f"store {store!r} has no key {shown(key)}. `shardstore scan` lists its keys.")
        text = value_text(declared, value)
        text = printable(text) if sys.stdout.isatty() else text
        sys.stdout.write(entry_line(declared, key, value, as_json) if as_json else text + "\n")

    run_async(get())


@click.command("scan")
@with_target
@click.argument("store")
@click.argument("prefix", default="")
@click.option("--start", help="The least key.")
@click.option("--stop", help="Keys stay below this.")
@click.option("--reverse", is_flag=True, help="Highest key first.")
@click.option("--limit", type=click.IntRange(0), help="At most this many keys.")
@block_option
@closed_option
@json_option
def scan_command(target: Target, store: str, block: int | None, as_json: bool, **bounds: Any) -> None:
    """Print keys that start with PREFIX, and their values."""

    async def scan() -> None:
        async with (
            target.open() as db,
            db.view(block) as view,
            aclosing(view[store].scan(**bounds)) as entries,
        ):
            (declared,) = stores_named(db, (store,))
            async for key, value in entries:
                sys.stdout.write(entry_line(declared, key, value, as_json))
        sys.stdout.flush()

    run_async(scan())


@click.command("tail")
@with_target
@click.argument("stores", nargs=-1)
@click.option("--first-segment", "first_segments", multiple=True, help="Only keys with this first segment.")
@click.option("--last-segment", "last_segments", multiple=True, help="Only keys with this last segment.")
@click.option("--prefix", default="", help="Only keys that start with this.")
@click.option("--operation", "operations", multiple=True, type=click.Choice(["create", "update", "delete"]))
@click.option("--after", metavar="POSITION", help="Start after this event, not from now.")
@new_items_option
@json_option
def tail_command(
    target: Target, stores: tuple[str, ...], after: str | None, new_items: bool, as_json: bool, **only: Any
) -> None:
    """Print a node's deltas as they happen, until Ctrl-C."""
    if not target.is_node():
        raise InputError(f"tail needs a node's address, not {target.place}. For a run, use `run --deltas -`.")

    async def tail() -> None:
        async with target.open() as db:
            form = DeltaForm(stores_named(db, stores), DeltaFilter(**only), new_items)
            events = db.subscribe(form.stores, after=after)
            Interruption().then(events._feed.close)
            position = after or (await db.stats())["position"]
            say(f"following {target.place}", err=True)
            try:
                async for event in events:
                    sys.stdout.writelines(chunked(delta_lines(event, form, as_json)))
                    sys.stdout.flush()
                    position = event.position
            finally:
                say(f"to go on from here: --after {position}", err=True)

    run_async(tail())
