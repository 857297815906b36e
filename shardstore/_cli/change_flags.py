"""The flags by which `run` and `serve` answer a change of the pipeline."""

import click

from shardstore._cli.source_flags import Command
from shardstore.errors import InputError


def change_flags(command: Command) -> Command:
    accept = "Take the pipeline as it is now for the one that made the state."
    command = click.option("--accept-changes", is_flag=True, help=accept)(command)
    return click.option("--rebuild", is_flag=True, help="First redo the stores that are new or changed.")(
        command
    )


def check_change_flags(rebuild: bool, accept_changes: bool, lacking: str | None) -> None:
    """`lacking` says how to give what they need, if that is missing."""
    if rebuild and accept_changes:
        raise InputError("--rebuild redoes the changed stores, and --accept-changes keeps them. Give one.")
    if lacking and (rebuild or accept_changes):
        raise InputError(
            f"{'--rebuild' if rebuild else '--accept-changes'} is for a pipeline's state folder. {lacking}"
        )
