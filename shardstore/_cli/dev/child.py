"""One run of `dev`. Its arguments are a socket to the parent, and those of the command."""

import hashlib
import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from shardstore._cli import run_as_program
from shardstore._cli.dev import FOLDER_NAME, STOPPING_SECONDS, dev_command
from shardstore._cli.dev.watching import telling_of_reads
from shardstore._cli.reporting import configure_logs
from shardstore._cli.run import run_loaded
from shardstore._cli.terminal import say
from shardstore._pipeline.loading import file_and_name, load_pipeline
from shardstore._pipeline.pipeline import Pipeline
from shardstore._pipeline.source_plan import needs_locations
from shardstore._pipeline.sources import takes_option


def _run(parent: socket.socket, pipeline: str, **flags: Any) -> None:
    configure_logs()
    with telling_of_reads(parent):
        loaded = load_pipeline(pipeline)
    file, name = file_and_name(pipeline)
    folder = file.parent / FOLDER_NAME
    if flags["state"] is None:
        flags["state"] = _ignored_by_git(folder) / f"{file.stem}-{_label(name, flags['sources'])}"
        say(f"the state is in {flags['state']}", err=True)
    if flags["cache"] is None and (flags["rpc"] or _takes_cache(loaded, flags["sources"])):
        flags["cache"] = str(_ignored_by_git(folder) / "cache")
    run_loaded(loaded, rebuild=True, accept_changes=False, **flags)


def _label(name: str, sources: tuple[str, ...]) -> str:
    """Each source has its own state, or a real chain would go on from where sample logs ended."""
    places = [os.path.abspath(source) if os.path.exists(source) else source for source in sources]
    return hashlib.sha256(ascii([name, *places]).encode()).hexdigest()[:8]


def _takes_cache(pipeline: Pipeline, sources: tuple[str, ...]) -> bool:
    if needs_locations(pipeline):
        return any("://" in source for source in sources)
    return pipeline.source is not None and takes_option(pipeline.source, "cache")


def _ignored_by_git(folder: Path) -> Path:
    with suppress(FileExistsError):
        folder.mkdir()
        (folder / ".gitignore").write_text("*\n")
    return folder


def _end_with(parent: socket.socket) -> None:
    with suppress(OSError):
        parent.recv(1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(STOPPING_SECONDS)
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    to_parent = socket.socket(fileno=int(sys.argv.pop(1)))
    threading.Thread(target=_end_with, args=[to_parent], daemon=True).start()
    command = click.Command(
        "dev", callback=lambda **flags: _run(to_parent, **flags), params=dev_command.params
    )
    run_as_program(command, "shardstore dev")
