"""The flags of `run` that go to the pipeline's source. None has a default, so it gets only those given."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])


class _CountOr(click.ParamType):  # type: ignore[type-arg]
    def __init__(self, *words: str) -> None:
        self.name = "|".join(["N", *words])
        self._words = words

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return self.name

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int | str:
        if value in self._words:
            return str(value)
        try:
            return int(click.IntRange(0).convert(value, param, ctx))
        except click.BadParameter:
            self.fail(f"{value!r} is not a number from 0 on, or {' or '.join(self._words)}.", param, ctx)


_amount = click.FloatRange(0, min_open=True)
_FLAGS = [
    click.option(
        "--address", multiple=True, help="For a URL, a contract; for files, that of logs with none."
    ),
    click.option("--topic", "topics", multiple=True, help="For a URL: an event's first topic."),
    click.option(
        "--first-block",
        type=_CountOr("latest"),
        help="Where a new state starts. Default: the source's, or 0.",
    ),
    click.option("--last-block", type=click.IntRange(0), help="Default: follow the head for ever."),
    click.option(
        "--confirmations", type=_CountOr("safe", "finalized"), help="Stay this far behind the head."
    ),
    click.option("--cache", metavar="DIR", help="Keep what is final here, so that it is fetched once."),
    click.option("--requests-per-second", metavar="N", type=_amount, help="At most, for each URL."),
    click.option("--concurrency", metavar="N", type=click.IntRange(1), help="Requests at once. Default: 4."),
    click.option("--poll-seconds", metavar="N", type=_amount, help="Between looks at the head. Default: 1."),
    click.option("--rpc", metavar="URL", multiple=True, help="The node for `chain`. Default: the source's."),
]
_PLAIN = (
    "first_block",
    "last_block",
    "confirmations",
    "cache",
    "requests_per_second",
    "concurrency",
    "poll_seconds",
)


def source_flags(command: Command) -> Command:
    for flag in reversed(_FLAGS):
        command = flag(command)
    return command


def source_options(flags: Mapping[str, Any]) -> dict[str, Any]:
    """In the forms that `evm.follow` takes, and `None` where not given."""
    addresses, topics = list(flags["address"]), list(flags["topics"])
    return {
        "address": addresses[0] if len(addresses) == 1 else addresses or None,
        "topics": [topics] if topics else None,
        **{name: flags[name] for name in _PLAIN},
    }
