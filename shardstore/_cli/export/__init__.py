"""`export`."""

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing, closing, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

import click

from shardstore._api.database import engine_of
from shardstore._api.sheets.cells import Batch
from shardstore._api.sheets.sheet import Sheet, Wanted, sheet_of, store_or_entity
from shardstore._api.table import View
from shardstore._cli.export.files import FORMATS, format_by_ending, snapshot_path, whole_or_absent
from shardstore._cli.export.parquet import parquet_rows
from shardstore._cli.export.text import CsvLines, JsonLines, Page
from shardstore._cli.queries import block_option
from shardstore._cli.reporting import configure_logs
from shardstore._cli.running import run_async
from shardstore._cli.targets import Target, with_target
from shardstore._cli.terminal import say
from shardstore._model.entities.layout import EntityLayout
from shardstore._model.store import Store
from shardstore._storage import substreams
from shardstore._system.compression import zstd
from shardstore.errors import InputError

_LINES: dict[str, type[CsvLines | JsonLines]] = {"csv": CsvLines, "jsonl": JsonLines}


@click.command("export")
@with_target
@click.argument("stores", metavar="[STORE...|ENTITY]", nargs=-1)
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), help="A file, or for kv a folder. Default: stdout."
)
@click.option("--format", "form", type=click.Choice(FORMATS), help="Default: by the file's ending, or jsonl.")
@click.option("--prefix", default="", help="Only keys that start with this.")
@block_option
@click.option("--closed", is_flag=True, help="Also the closed windows of a keep_closed store.")
def export_command(
    target: Target,
    stores: tuple[str, ...],
    output: Path | None,
    form: str | None,
    prefix: str,
    block: int | None,
    closed: bool,
) -> None:
    """Write stores or an entity as JSON Lines, CSV or Parquet, or a store as a Substreams snapshot."""
    chosen = form or format_by_ending(output)
    configure_logs()

    async def export() -> None:
        async with target.open() as db, db.view(block) as view:
            named = [store_or_entity(name, db.stores, engine_of(db).notes) for name in dict.fromkeys(stores)]
            named = named or list(db.stores)
            _check_fit(named, chosen)
            for one in named if block is not None else ():  # before any row: each must reach that block
                for store in [one] if isinstance(one, Store) else one.stores:
                    await view[store].has("")
            path = snapshot_path(db, view, output, chosen) if chosen.startswith("kv") else output
            with whole_or_absent(path) as stream:
                if stream.isatty() and chosen not in _LINES:
                    what = "Parquet" if chosen == "parquet" else "a snapshot"
                    raise InputError(f"{what} is not text. Give -o, or redirect the output.")
                await _Export(view, stream, chosen, prefix, closed).write(named)
            if path is not None:
                say(f"wrote {path}", err=True)

    run_async(export())


def _check_fit(named: Sequence[Store[Any] | EntityLayout], form: str) -> None:
    has_entity = not all(isinstance(one, Store) for one in named)
    if form.startswith("kv") and (len(named) != 1 or has_entity):
        raise InputError("a Substreams snapshot holds one store. Name it after the target.")
    if len(named) != 1 and form == "parquet":
        raise InputError("a Parquet file holds one store or entity. Name it after the target.")
    if len(named) != 1 and has_entity:
        raise InputError("an entity has columns of its own, so it needs a file to itself. Name it alone.")


@dataclass(frozen=True)
class _Export:
    view: View
    stream: IO[bytes]
    form: str
    prefix: str
    closed: bool

    async def write(self, named: Sequence[Store[Any] | EntityLayout]) -> None:
        stores = [one for one in named if isinstance(one, Store)]
        if self.form.startswith("kv"):
            is_packed = self.form == "kv.zst"
            with closing(zstd.ZstdFile(self.stream, "w")) if is_packed else nullcontext(self.stream) as file:
                await self._write_entries(stores, _snapshot_writer(cast(IO[bytes], file)))
        elif self.form in _LINES and len(stores) == len(named):
            await self._write_entries(stores, _LINES[self.form](self.stream, None).write_entries)
        else:
            with closing(sheet_of(named[0], self.prefix, self.closed)) as sheet:
                if self.form in _LINES:
                    await self._write_rows(sheet, _LINES[self.form](self.stream, sheet.columns).write_rows)
                else:
                    with parquet_rows(self.stream, sheet.columns) as write:
                        await self._write_rows(sheet, write)

    async def _write_entries(
        self, stores: Sequence[Store[Any]], write: Callable[[Store[Any], Page], None]
    ) -> None:
        for store in stores:
            async with aclosing(self._pages(Wanted(store, self.prefix, self.closed))) as pages:
                async for page in pages:
                    write(store, page)

    async def _write_rows(self, sheet: Sheet, write: Callable[[Batch], None]) -> None:
        for scan in sheet.scans():
            async with aclosing(self._pages(scan)) as pages:
                async for page in pages:
                    for batch in sheet.take(scan, dict(page)):
                        write(batch)
        for batch in sheet.rest():
            write(batch)

    def _pages(self, scan: Wanted) -> AsyncGenerator[Page]:
        entries: Any = self.view[scan.store].scan(scan.prefix, limit=scan.limit, closed=scan.closed)
        return cast(AsyncGenerator[Page], entries.by_page())


def _snapshot_writer(file: IO[bytes]) -> Callable[[Store[Any], Page], None]:
    return lambda store, page: file.writelines(substreams.entry_bytes(store, *entry) for entry in page)
