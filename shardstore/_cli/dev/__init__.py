"""`dev`: `run --rebuild` in a process of its own, which each save replaces.

A new process is the only sure way to load changed code, and an error in it cannot end the watching.
"""

import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from types import FrameType
from typing import Any

import click

from shardstore._cli.dev.watching import Watch
from shardstore._cli.run import run_command
from shardstore._cli.terminal import say
from shardstore._pipeline.loading import file_and_name
from shardstore.errors import InputError

FOLDER_NAME = ".shardstore"
STOPPING_SECONDS = 5

_PORT = 7422
_LOOK_SECONDS = 0.1
_WRONG_USAGE = 2
_HELP = """Run a pipeline, and on each save redo the stores that changed.

It watches the pipeline's file, and the files that this imports or reads. An error is shown, and the
last good state stays. The flags are those of `run`. By default the state and the cache are in .shardstore,
beside the file. With the `http` extra it serves the page and the API, on port 7422 if that is free;
--http off turns that off.
"""


class _KeepingArguments(click.Command):
    def parse_args(self, context: click.Context, arguments: list[str]) -> list[str]:
        context.meta["arguments"] = list(arguments)
        return super().parse_args(context, arguments)


def _dev(pipeline: str, http: str | None, **flags: Any) -> None:
    file, _ = file_and_name(pipeline)
    received: list[int] = []

    def on_signal(number: int, frame: FrameType | None) -> None:
        received.append(number)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
    with ExitStack() as stack:
        listener, arguments = _listener(stack, http), click.get_current_context().meta["arguments"]
        while not received:
            if changed := _run_until_saved(file, listener, arguments, received):
                say(f"{changed.name} changed", err=True)
    sys.exit(128 + received[0])


def _listener(stack: ExitStack, http: str | None) -> socket.socket | None:
    """This process holds it, so the address stays, and a request waits while one child replaces another."""
    if http == "off":
        return None
    from shardstore._node.http_beside import EXTRA_REMEDY, http_listener, missing_package, url_of

    if http is None and missing_package():
        say(f"the page and the API need the `http` extra. {EXTRA_REMEDY}", err=True)
        return None
    try:
        listener, address = stack.enter_context(http_listener(str(_PORT) if http is None else http))
    except InputError:
        if http is not None:
            raise
        listener, address = stack.enter_context(http_listener("0"))
    say(f"the page is at {url_of(address)}", err=True)
    return listener


def _run_until_saved(
    file: Path, listener: socket.socket | None, arguments: list[str], received: list[int]
) -> Path | None:
    ours, theirs = socket.socketpair()
    with ours:
        watch = Watch(file, ours)
        with theirs:
            sockets = [theirs.fileno(), *([listener.fileno()] if listener else [])]
            command = [
                sys.executable,
                "-P",
                "-m",
                f"{__name__}.child",
                ",".join(map(str, sockets)),
                *arguments,
            ]
            # In a session of its own, it gets Ctrl-C once, from here, and so stops on a whole block.
            child = subprocess.Popen(command, pass_fds=sockets, start_new_session=True)
        try:
            while not received and (changed := watch.changed_file()) is None:
                if child.returncode is None and (status := child.poll()) is not None:
                    _report_end(status)
                if child.returncode is not None and listener is not None:
                    _turn_away(listener)
                time.sleep(_LOOK_SECONDS)
            return None if received else changed
        finally:
            _stop(child)


def _turn_away(listener: socket.socket) -> None:
    """No child is left to answer, and a request would wait until the next save."""
    listener.setblocking(False)
    with suppress(OSError):
        while True:
            listener.accept()[0].close()


def _report_end(status: int) -> None:
    if status == _WRONG_USAGE:
        sys.exit(status)
    say_waiting(has_failed=bool(status))


def say_waiting(*, has_failed: bool) -> None:
    say(f"{'the run failed, and the last good state stays; ' * has_failed}waiting for a save", err=True)


def _stop(child: "subprocess.Popen[bytes]") -> None:
    child.terminate()
    try:
        child.wait(STOPPING_SECONDS)
    except subprocess.TimeoutExpired:  # a handler may be stuck, and the state survives this
        child.kill()
        child.wait()


dev_command = _KeepingArguments(
    "dev",
    callback=_dev,
    params=[one for one in run_command.params if one.name not in ("rebuild", "accept_changes")],
    help=_HELP,
)
