"""Where an export goes, and in which format."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from shardstore._api.database import Database, engine_of
from shardstore._api.table import View
from shardstore._storage import substreams
from shardstore._storage.layout import FILE_NAME
from shardstore.errors import InputError

FORMATS = ("jsonl", "csv", "parquet", "kv", "kv.zst")


@contextmanager
def whole_or_absent(path: Path | None) -> Iterator[IO[bytes]]:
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


def snapshot_path(db: Database, view: View, output: Path | None, form: str) -> Path | None:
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


def format_by_ending(output: Path | None) -> str:
    if output is None or output.suffix.lower() in ("", ".json", ".ndjson"):
        return "jsonl"
    for form in FORMATS:
        if output.name.lower().endswith("." + form):
            return form
    raise InputError(f"{output}: no format has that ending. Give --format: {', '.join(FORMATS)}.")
