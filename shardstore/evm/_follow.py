"""The public face of the live source, which is loaded only when it is used."""

import math
import os
from collections.abc import AsyncGenerator, Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from shardstore import Clock
from shardstore.errors import InputError
from shardstore.evm import _values
from shardstore.evm._filter import Filter, checked_filters
from shardstore.evm._log import Log

if TYPE_CHECKING:
    from shardstore.evm._live.connection import Access
    from shardstore.evm._live.endpoint import Endpoint

_CONCURRENCY = 4
_POLL_SECONDS = 1.0
_TIMEOUT_SECONDS = 30.0
_RETRIES = 10
_CONCURRENCY_MAX = 64
_SECONDS_MAX = 86_400
_TAGS = ("safe", "finalized")


def follow(
    url: str | Sequence[str],
    *,
    address: str | Iterable[str] | None = None,
    topics: Sequence[str | Iterable[str] | None] | None = None,
    first_block: int | Literal["latest"] | None = None,
    last_block: int | None = None,
    confirmations: int | Literal["safe", "finalized"] = 0,
    history: Iterable[Clock] = (),
    concurrency: int = _CONCURRENCY,
    poll_seconds: float = _POLL_SECONDS,
    timeout_seconds: float = _TIMEOUT_SECONDS,
    retries: int = _RETRIES,
    filters: Iterable[Filter] | None = None,
    transactions: bool = False,
    every_block: bool = False,
    cache: str | os.PathLike[str] | None = None,
    requests_per_second: float | None = None,
) -> AsyncGenerator[tuple[Clock, list[Log]], None]:
    """A live source of `(Clock, list[Log])`, from the JSON-RPC node at an HTTP `url`, or the best of several.

    It gives the logs that match any of `filters`, or the one filter that `address` and `topics` make. A new
    state starts at `first_block`: 0 by default, or `"latest"`. Pass `db.history` as `history`, and it resumes
    after the newest of those blocks that is still canonical. It runs through `last_block`, or for ever, and
    stays `confirmations` blocks behind the head, or at the `"safe"` or `"finalized"` block.

    It gives every block near the head, but unless `every_block` is set, skips most blocks without logs while
    it catches up. A block's `parent_id` is the id of the block given before. After a reorg it gives the new
    branch from the last common block on, which makes `Pipeline.run` undo the old one.

    `transactions` fetches the logs' transactions ahead, for `chain.transaction`. `cache` is a folder that
    keeps what is final. Each URL has at most `concurrency` requests under way, and `requests_per_second`.
    The head is polled every `poll_seconds`. A request that fails, or takes over `timeout_seconds`, is tried
    `retries` more times, with back-off. Replies are checked for missing logs, and a doubt is a warning.

    Raises `InputError` for a wrong argument (at the call), a rejected URL or URLs of different chains;
    `UnavailableError` when the retries are spent; and `HistoryError` for a reorg deeper than the history.
    No log or error shows a URL's path, query or password. Cancelling it, or `aclose()`, ends its requests
    and connections.
    """
    from shardstore.evm._live.connection import SharedConnection
    from shardstore.evm._live.follower import Follower, Plan
    from shardstore.evm._live.following import Following

    endpoints = endpoints_of(url)
    del url  # Some tracebacks show local variables.
    access = access_of(
        endpoints,
        concurrency=concurrency,
        poll_seconds=poll_seconds,
        timeout_seconds=timeout_seconds,
        retries=retries,
        cache=cache,
        requests_per_second=requests_per_second,
    )
    if filters is not None and (address is not None or topics is not None):
        raise InputError("address and topics cannot be given beside filters. Put them in an evm.Filter.")
    first = checked_first_block(0 if first_block is None else first_block)
    if isinstance(confirmations, str) and confirmations not in _TAGS:
        raise InputError(
            f'confirmations must be a number, "safe" or "finalized", not {_values.shown(confirmations)}.'
        )
    plan = Plan(
        [Filter(address, topics=topics)] if filters is None else checked_filters(filters),
        first,
        None if last_block is None else checked_count("last_block", last_block, first or 0),
        confirmations if isinstance(confirmations, str) else checked_count("confirmations", confirmations),
        _clocks(history),
        checked_flag("transactions", transactions),
        checked_flag("every_block", every_block),
    )
    return Following(Follower(plan, SharedConnection(access)))


def endpoints_of(urls: object) -> "list[Endpoint]":
    """Unchecked, so that the caller can let go of the URLs before any error is raised."""
    from shardstore.evm._live.endpoint import Endpoint

    return [Endpoint(url) for url in (urls if isinstance(urls, list | tuple) and urls else [urls])]


def access_of(
    endpoints: "list[Endpoint]",
    *,
    concurrency: object = _CONCURRENCY,
    poll_seconds: object = _POLL_SECONDS,
    timeout_seconds: object = _TIMEOUT_SECONDS,
    retries: object = _RETRIES,
    cache: object = None,
    requests_per_second: object = None,
) -> "Access":
    from shardstore.evm._live.connection import Access
    from shardstore.evm._live.rpc import Manners

    for endpoint in endpoints:
        endpoint.check()
    manners = Manners(
        checked_count("concurrency", concurrency, 1, _CONCURRENCY_MAX),
        _seconds("poll_seconds", poll_seconds),
        _seconds("timeout_seconds", timeout_seconds),
        checked_count("retries", retries),
        None if requests_per_second is None else _rate(requests_per_second),
    )
    return Access(endpoints, manners, None if cache is None else _folder(cache))


def checked_first_block(value: object) -> int | None:
    """`None` for the latest."""
    if isinstance(value, str) and value != "latest":
        raise InputError(f'first_block must be an integer or "latest", not {_values.shown(value)}.')
    return None if isinstance(value, str) else checked_count("first_block", value)


def checked_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{name} must be True or False, not {_values.shown(value)}.")
    return value


def _rate(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise InputError(f"requests_per_second must be a number above 0, not {_values.shown(value)}.")
    return value


def _folder(value: object) -> Path:
    path = os.fspath(value) if isinstance(value, str | os.PathLike) else None
    if not isinstance(path, str) or not path or "\0" in path or os.path.isfile(path):
        raise InputError(f"cache must name a folder, not {_values.shown(path or value)}.")
    return Path(os.path.abspath(path))


def checked_count(name: str, value: Any, least: int = 0, most: int = _values.INTEGER_MAX) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or not least <= value <= most:
        bounds = f"of at least {least}" if most == _values.INTEGER_MAX else f"from {least} to {most}"
        raise InputError(f"{name} must be an integer {bounds}, not {_values.shown(value)}.")
    return int(value)


def _seconds(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value <= _SECONDS_MAX:
        raise InputError(f"{name} must be above 0 and at most {_SECONDS_MAX}, not {_values.shown(value)}.")
    return value


def _clocks(history: object) -> tuple[Clock, ...]:
    if isinstance(history, Iterable):
        clocks = tuple(history)
        are_clocks = all(isinstance(clock, Clock) for clock in clocks)
        if are_clocks and all(older.number < newer.number for older, newer in pairwise(clocks)):
            return clocks
    raise InputError("history must be Clocks, oldest first. Pass db.history.")
