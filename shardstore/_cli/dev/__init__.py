"""`dev`: `run --rebuild` in a process of its own, which each save replaces.

A new process is the only sure way to load changed code, and an error in it cannot end the watching.
"""

import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import FrameType
from typing import Any

import click

from shardstore._cli.dev.watching import Watch
from shardstore._cli.run import run_command
from shardstore._cli.terminal import say
from shardstore._pipeline.loading import file_and_name

FOLDER_NAME = ".shardstore"
STOPPING_SECONDS = 5

_LOOK_SECONDS = 0.1
_WRONG_USAGE = 2
_HELP = """Run a pipeline, and on each save redo the stores that changed.

It watches the pipeline's file, and the files that this imports or reads. An error is shown, and the
last good state stays. The flags are those of `run`. By default the state and the cache are in .shardstore,
beside the file.
"""


class _KeepingArguments(click.Command):
    def parse_args(self, context: click.Context, arguments: list[str]) -> list[str]:
        context.meta["arguments"] = list(arguments)
        return super().parse_args(context, arguments)


def _dev(pipeline: str, **flags: Any) -> None:
    file, _ = file_and_name(pipeline)
    received: list[int] = []

    def on_signal(number: int, frame: FrameType | None) -> None:
        received.append(number)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
    while not received:
        if changed := _run_until_saved(file, click.get_current_context().meta["arguments"], received):
            say(f"{changed.name} changed", err=True)
    sys.exit(128 + received[0])


def _run_until_saved(file: Path, arguments: list[str], received: list[int]) -> Path | None:
    ours, theirs = socket.socketpair()
    with ours:
        watch = Watch(file, ours)
        with theirs:
            command = [sys.executable, "-P", "-m", f"{__name__}.child", str(theirs.fileno()), *arguments]
            # In a session of its own, it gets Ctrl-C once, from here, and so stops on a whole block.
            child = subprocess.Popen(command, pass_fds=[theirs.fileno()], start_new_session=True)
        try:
            while not received and (changed := watch.changed_file()) is None:
                if child.returncode is None and (status := child.poll()) is not None:
                    _report_end(status)
                time.sleep(_LOOK_SECONDS)
            return None if received else changed
        finally:
            _stop(child)


def _report_end(status: int) -> None:
    if status == _WRONG_USAGE:
        sys.exit(status)
    say(f"{'the run failed, and the last good state stays; ' if status else ''}waiting for a save", err=True)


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
