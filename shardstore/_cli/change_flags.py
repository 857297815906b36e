"""The flags by which `run` and `serve` answer a change of the pipeline."""

import click

from shardstore._cli.source_flags import Command


def change_flags(command: Command) -> Command:
    accept = "Take the pipeline as it is now for the one that made the state."
    return click.option("--accept-changes", is_flag=True, help=accept)(command)
