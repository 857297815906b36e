"""The `shardstore` command."""

import gc
import importlib
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from shardstore import COMPILED
from shardstore._cli.reporting import error_report
from shardstore._cli.terminal import printable_lines, without_keys

# Imported when asked for, so that `get` does not pay for what `serve` needs.
_MODULES = {
    "init": "init",
    "run": "run",
    "dev": "dev",
    "serve": "serve",
    "get": "queries",
    "scan": "queries",
    "stats": "stats",
    "tail": "queries",
    "verify": "upkeep",
    "undo": "upkeep",
    "backup": "upkeep",
    "export": "export",
    "import": "exchange",
}
# With Python's 700, the logs that are fetched ahead are searched for cycles again and again.
_OBJECTS_BETWEEN_COLLECTIONS = 300_000


@contextmanager
def _ending_like_sigpipe() -> Iterator[None]:
    """For a reader that has had enough, as `head` does. click would catch the error, and exit with 1."""
    try:
        yield
        if sys.stdout is not None:
            sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python flushes once more as it exits
        sys.exit(141)


class _Commands(click.Group):
    def parse_args(self, context: click.Context, arguments: list[str]) -> list[str]:
        with _ending_like_sigpipe():
            return super().parse_args(context, arguments)

    def invoke(self, context: click.Context) -> Any:
        with _ending_like_sigpipe():
            return super().invoke(context)

    def list_commands(self, context: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        if name not in _MODULES:
            return None
        command: click.Command = getattr(
            importlib.import_module(f"{__name__}.{_MODULES[name]}"), f"{name}_command"
        )
        return command


def _print_version(context: click.Context, parameter: click.Parameter, wanted: bool) -> None:
    if wanted:
        import importlib.metadata

        try:
            version = importlib.metadata.version("shardstore")
        except importlib.metadata.PackageNotFoundError:
            version = "from a checkout"
        click.echo(f"shardstore {version} ({'compiled' if COMPILED else 'interpreted'})")
        context.exit()


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_version,
    help="Show the version, and whether the core is compiled.",
)
def commands() -> None:
    """Exact, reorg-safe state for blockchain indexers.

    A TARGET is a state folder, or a node's address: tcp://host:port or unix:///path.
    """


def _prepare_stdout() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # keys may hold what the locale cannot
    # Under PYTHONUNBUFFERED, Python drops the rest of a write that a signal cuts short.
    if isinstance(getattr(sys.stdout, "buffer", None), io.RawIOBase):
        sys.stdout = open(sys.stdout.fileno(), "w", 1, sys.stdout.encoding, sys.stdout.errors, closefd=False)  # noqa: SIM115


def main() -> None:
    run_as_program(commands, "shardstore")


def run_as_program(command: click.Command, name: str) -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    _prepare_stdout()
    try:
        sys.exit(command(prog_name=name, standalone_mode=False))
    except click.ClickException as error:
        error.show(usage := io.StringIO())  # it may quote an argument, such as a file's name
        click.echo(printable_lines(without_keys(usage.getvalue())), err=True, nl=False)
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit("Aborted!")
    except Exception as error:
        click.echo(error_report(error), err=True)
        sys.exit(1)
    finally:
        gc.freeze()  # or Python searches all that is left for cycles, several times, as it exits
