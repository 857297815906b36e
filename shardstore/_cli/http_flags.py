"""The flags of `run` and `dev` that are about HTTP."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import click

from shardstore._node.health.source import STALL_SECONDS
from shardstore._node.origins import checked_origin
from shardstore.errors import InputError

Command = TypeVar("Command", bound=Callable[..., Any])


class HttpFlags(NamedTuple):
    http: str | None
    stall_seconds: float | None
    cors_origins: list[str]

    def check_unused(self) -> None:
        if self.stall_seconds is not None or self.cors_origins:
            flag = "--cors-origin" if self.cors_origins else "--stall-seconds"
            raise InputError(f"{flag} is for the HTTP server. Add --http ADDRESS.")


def _origins(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> list[str]:
    try:
        return [checked_origin(text) for text in given]
    except ValueError as error:
        raise click.BadParameter(f"{error}.") from None


def _seconds(context: click.Context, parameter: click.Parameter, given: float | None) -> float | None:
    if given is not None and not 0 < given < math.inf:
        raise click.BadParameter(f"{given:g} is not a number of seconds above 0.")
    return given


_FLAGS = [
    click.option(
        "--http", metavar="ADDRESS", help="Serve the page, the API and metrics: a port, or HOST:PORT."
    ),
    click.option(
        "--stall-seconds",
        metavar="N",
        type=float,
        callback=_seconds,
        help=f"/readyz fails once the chain's head stands still this long. Default: {STALL_SECONDS:g}.",
    ),
    click.option(
        "--cors-origin",
        "cors_origins",
        metavar="ORIGIN",
        multiple=True,
        callback=_origins,
        help="Web pages of this origin may call the API.",
    ),
]


def http_flags(command: Command) -> Command:
    for flag in reversed(_FLAGS):
        command = flag(command)
    return command


def take_http_flags(flags: dict[str, Any]) -> HttpFlags:
    """Removes them from a command's flags."""
    return HttpFlags(*map(flags.pop, HttpFlags._fields))
