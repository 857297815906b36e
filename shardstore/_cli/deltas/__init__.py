"""`run --deltas`: an output that is moved on, and resumed, as a SQL sink is."""

import os
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from shardstore import Database, InputError
from shardstore._api.json_form import DeltaForm
from shardstore._cli.deltas.file import LINE_START, DeltasFile
from shardstore._cli.deltas.stream import DeltasStream
from shardstore._storage.layout import FILE_NAME
from shardstore.sinks._sink import Sink, running


def check_deltas_file(name: str) -> None:
    """A slip of the arguments must not overwrite a source, a pipeline or the state."""
    if name != "-" and os.path.isfile(name):
        with open(name, "rb") as file:
            if not LINE_START.startswith(file.read(len(LINE_START))) or Path(name).name.startswith(FILE_NAME):
                raise InputError(f"--deltas {name} exists and holds something else. Name another file.")


def open_deltas(
    name: str, db: Database, state: Path | None, new_items: bool
) -> AbstractAsyncContextManager[Sink]:
    form = DeltaForm(db.stores, new_items=new_items)
    is_descriptor = name == "-" or name.startswith(("/dev/std", "/dev/fd/", "/proc/"))
    if state is None or is_descriptor or (os.path.exists(name) and not os.path.isfile(name)):
        return running(DeltasStream(name, db, form, state), db)
    return running(DeltasFile(name, db, form, state), db)
