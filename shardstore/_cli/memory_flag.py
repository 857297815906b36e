"""`--memory`, for the commands that write a folder."""

import click

from shardstore._model.sizes import size_in_bytes
from shardstore.errors import InputError


def _parsed(context: click.Context, parameter: click.Parameter, text: str | None) -> int | None:
    try:
        return None if text is None else size_in_bytes(text)
    except InputError as error:
        raise click.BadParameter(str(error)) from None


memory_option = click.option(
    "--memory",
    "memory_bytes",
    metavar="SIZE",
    callback=_parsed,
    help="Memory for keys and values, such as 512MiB. Default: a quarter of the machine's.",
)
