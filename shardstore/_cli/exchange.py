"""`export` and `import`."""

import csv
import io
import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, aclosing, closing, contextmanager
from pathlib import Path
from typing import IO, Any, cast

import click

from shardstore._actors.startup import DEFAULT_UNDO_BLOCKS
from shardstore._api.database import Database, engine_of
from shardstore._api.json_form import json_value
from shardstore._api.opening import DEFAULT_SHARDS
from shardstore._api.table import View
from shardstore._cli.output import value_text
from shardstore._cli.queries import block_option
from shardstore._cli.running import run_async
from shardstore._cli.targets import Target, stores_named, with_target
from shardstore._cli.terminal import printable, say
from shardstore._model.catalog import Catalog
from shardstore._model.store import Store
from shardstore._model.values.policies import POLICIES
from shardstore._model.values.value_types import NUMBER_TYPES, VALUE_TYPES
from shardstore._pipeline.loading import load_pipeline
from shardstore._storage import substreams
from shardstore._storage.folders import create_from_values
from shardstore._storage.layout import FILE_NAME
from shardstore._storage.records import Settings
from shardstore._storage.rows import zstd
from shardstore.errors import InputError

_FORMATS = ("jsonl", "csv", "kv", "kv.zst")

# What a spreadsheet leaves as text: hex, or a word that is no boolean and does not begin a date.
_STAYS_TEXT = re.compile(
    r"0x|(?!(?:true|false)\s*$|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-/. ]*\d)[^\W\d]",
    re.I,
)


def as_spreadsheet_text(text: str) -> str:
    """Dropping one leading apostrophe gives the text back."""
    return text if not text or _STAYS_TEXT.match(text) else "'" + text


def _json_line(store: Store[Any], key: str, value: Any) -> bytes:
    return json.dumps({"store": store.name, "key": key, "value": json_value(store, value)}).encode() + b"\n"


def _csv_line(store: Store[Any], key: str, value: Any) -> bytes:
    text = value_text(store, value)
    is_users_text = store.value_type not in (*NUMBER_TYPES, "record") and store.policy != "append"
    line = io.StringIO()
    csv.writer(line).writerow(
        [
            as_spreadsheet_text(store.name),
            as_spreadsheet_text(key),
            as_spreadsheet_text(text) if is_users_text else text,
        ]
    )
    return line.getvalue().encode()


def _printable_csv_line(store: Store[Any], key: str, value: Any) -> bytes:
    return printable(_csv_line(store, key, value).decode().removesuffix("\r\n")).encode() + b"\r\n"


@contextmanager
def _whole_or_absent(path: Path | None) -> Iterator[IO[bytes]]:
    if path is None or (path.exists() and not path.is_file()):  # a pipe or a device cannot be replaced
        with path.open("wb") if path else os.fdopen(os.dup(sys.stdout.fileno()), "wb") as stream:
            yield stream
        return
    if path.name.startswith(FILE_NAME) or not path.parent.is_dir():
        raise InputError(
            f"{path} cannot be written: it is a state's file, or its folder is missing. Name another."
        )
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("wb") as stream:
            yield stream
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _snapshot_path(db: Database, view: View, output: Path | None, form: str) -> Path | None:
    if output is None or (not output.is_dir() and (output.exists() or output.suffix in (".kv", ".zst"))):
        return output  # a file, a pipe or a device
    if view.clock is None:
        raise InputError("there are no blocks to name the snapshot after. Give -o a file's name.")
    name = substreams.name_for(engine_of(db).published.chain.first_number, view.clock.number)
    path = output / (name + form.removeprefix("kv"))
    if path.exists():
        raise InputError(f"{path} exists, perhaps of another store. Give each store its own folder.")
    output.mkdir(parents=True, exist_ok=True)
    return path


def _format_by_ending(output: Path | None) -> str:
    if output is None or output.suffix.lower() in ("", ".json", ".ndjson"):
        return "jsonl"
    for form in _FORMATS:
        if output.name.lower().endswith("." + form):
            return form
    raise InputError(f"{output}: no format has that ending. Give --format: {', '.join(_FORMATS)}.")


@click.command("export")
@with_target
@click.argument("stores", nargs=-1)
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), help="A file, or for kv a folder. Default: stdout."
)
@click.option(
    "--format", "form", type=click.Choice(_FORMATS), help="Default: by the file's ending, or jsonl."
)
@click.option("--prefix", default="", help="Only keys that start with this.")
@block_option
def export_command(
    target: Target,
    stores: tuple[str, ...],
    output: Path | None,
    form: str | None,
    prefix: str,
    block: int | None,
) -> None:
    """Write stores as JSON Lines, CSV or a Substreams snapshot."""
    chosen = form or _format_by_ending(output)
    is_snapshot = chosen.startswith("kv")
    line: Callable[[Store[Any], str, Any], bytes]
    line = substreams.entry_bytes if is_snapshot else _csv_line if chosen == "csv" else _json_line

    async def export() -> None:
        async with target.open(stores[0] if len(stores) == 1 else None) as db, db.view(block) as view:
            declared = stores_named(db, stores)
            if is_snapshot and len(declared) != 1:
                raise InputError("a Substreams snapshot holds one store. Name it after the target.")
            with ExitStack() as stack:
                path = _snapshot_path(db, view, output, chosen) if is_snapshot else output
                stream = stack.enter_context(_whole_or_absent(path))
                write_line = line
                if stream.isatty():
                    if is_snapshot:
                        raise InputError("a snapshot is not text. Give -o, or redirect the output.")
                    write_line = _printable_csv_line if chosen == "csv" else line
                if chosen == "kv.zst":
                    stream = cast(IO[bytes], stack.enter_context(closing(zstd.ZstdFile(stream, "w"))))
                stream.write(b"store,key,value\r\n" if chosen == "csv" else b"")
                for store in declared:
                    async with aclosing(view[store].scan(prefix)) as entries:
                        async for key, value in entries:
                            stream.write(write_line(store, key, value))
            if path is not None:
                say(f"wrote {path}", err=True)

    run_async(export())


@click.command("import")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.argument("snapshots", metavar="STORE=FILE...", nargs=-1, required=True)
@click.option(
    "--pipeline", metavar="FILE.py[:NAME]", help="Declares the stores. Those with no file start empty."
)
@click.option("--policy", type=click.Choice(POLICIES), help="Without a pipeline: the stores' policy.")
@click.option("--value-type", type=click.Choice(VALUE_TYPES), help="Without a pipeline: their value type.")
@click.option(
    "--block", type=click.IntRange(0, 2**63 - 1), help="The last block, if the files' names do not say."
)
def import_command(
    folder: Path,
    snapshots: tuple[str, ...],
    pipeline: str | None,
    policy: str | None,
    value_type: str | None,
    block: int | None,
) -> None:
    """Start a state folder from Substreams .kv or .kv.zst snapshots."""
    files = {name: Path(file) for name, _, file in (pair.partition("=") for pair in snapshots) if file}
    if len(files) != len(snapshots):
        raise InputError("give each snapshot as STORE=FILE, and each store once.")
    if pipeline is not None and not (policy or value_type):
        catalog = Catalog(load_pipeline(pipeline).stores)
    elif pipeline is None and policy and value_type:
        catalog = Catalog(Store(name, policy, value_type) for name in files)
    else:
        raise InputError(
            "a snapshot does not say what it holds. Give --pipeline, or --policy and --value-type."
        )
    values = {
        name: substreams.read_store(file, catalog.stores[catalog.index(name)]) for name, file in files.items()
    }
    first, head = _blocks_covered(list(files.values()), block)
    create_from_values(folder, Settings(catalog, DEFAULT_SHARDS, DEFAULT_UNDO_BLOCKS), first, head, values)
    for store in catalog.stores:
        count = (
            f"{len(values[store.name]):,} keys" if store.name in values else "no snapshot, so it starts empty"
        )
        say(f"{store.name}: {count}")
    say(f"head {head}; indexing goes on from block {head + 1}")


def _blocks_covered(files: list[Path], block: int | None) -> tuple[int, int]:
    spans = [substreams.blocks_in_name(file) for file in files]
    if block is None and None in spans:
        raise InputError(
            f"{files[spans.index(None)]} is not named as <end>-<first>.kv, "
            "so its last block is unknown. Give --block."
        )
    lasts = {span[1] for span in spans if span} | ({block} if block is not None else set())
    if len(lasts) > 1:
        raise InputError(
            f"the snapshots end at different blocks: {sorted(lasts)}. Stores must advance together."
        )
    return min(span[0] if span else 0 for span in spans), lasts.pop()
