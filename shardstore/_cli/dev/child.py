"""One run of `dev`. Its arguments are the sockets to the parent and for HTTP, and those of the command."""

import hashlib
import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import click

from shardstore._cli import run_as_program
from shardstore._cli.attendant import Attendant
from shardstore._cli.dev import FOLDER_NAME, STOPPING_SECONDS, dev_command, say_waiting
from shardstore._cli.dev.watching import telling_of_reads
from shardstore._cli.http_flags import take_http_flags
from shardstore._cli.reporting import configure_logs, error_report
from shardstore._cli.run import run_loaded
from shardstore._cli.running import Interruption, run_async
from shardstore._cli.terminal import say
from shardstore._pipeline.loading import file_and_name, load_pipeline
from shardstore._pipeline.pipeline import Pipeline
from shardstore._pipeline.source_plan import needs_locations
from shardstore._pipeline.sources import takes_option


def _run(parent: socket.socket, listener: socket.socket | None = None, **flags: Any) -> None:
    """With a listener it stays after the run, to serve what that left and to say how it ended."""
    configure_logs()
    of_http = take_http_flags(flags)
    file, name = file_and_name(flags["pipeline"])
    folder = file.parent / FOLDER_NAME
    state = flags["state"] or folder / f"{file.stem}-{_label(name, flags['sources'])}"
    if listener is None:
        return _index(parent, Attendant(), folder, state, flags)
    from shardstore._cli.http_attendant import HttpAttendant

    attendant, failure = HttpAttendant(listener, of_http), None
    try:
        _index(parent, attendant, folder, state, flags)
    except (click.ClickException, BrokenPipeError):
        raise
    except Exception as error:
        click.echo(error_report(failure := error), err=True)

    async def linger() -> None:
        stopping = Interruption().stopping
        say_waiting(has_failed=failure is not None)
        await attendant.linger(state, failure, stopping)

    run_async(linger())
    sys.exit(128 + signal.SIGTERM)


def _index(
    parent: socket.socket, attendant: Attendant, folder: Path, state: Path, flags: dict[str, Any]
) -> None:
    with telling_of_reads(parent):
        loaded = load_pipeline(flags.pop("pipeline"))
    if flags["state"] is None:
        _ignored_by_git(folder)
        flags["state"] = state
        say(f"the state is in {state}", err=True)
    if flags["cache"] is None and (flags["rpc"] or _takes_cache(loaded, flags["sources"])):
        flags["cache"] = str(_ignored_by_git(folder) / "cache")
    run_loaded(loaded, attendant, rebuild=True, accept_changes=False, **flags)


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
    sockets = [socket.socket(fileno=int(number)) for number in sys.argv.pop(1).split(",")]
    threading.Thread(target=_end_with, args=[sockets[0]], daemon=True).start()
    command = click.Command("dev", callback=partial(_run, *sockets), params=dev_command.params)
    run_as_program(command, "shardstore dev")
