"""The public face of the live source, which is loaded only when it is used."""

from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any

from shardstore import Clock
from shardstore.errors import InputError
from shardstore.evm import _values
from shardstore.evm._log import Log

_CONCURRENCY_MAX = 64
_SECONDS_MAX = 86_400


def follow(
    url: str,
    *,
    address: str | Iterable[str] | None = None,
    topics: Sequence[str | Iterable[str] | None] | None = None,
    first_block: int | None = None,
    last_block: int | None = None,
    confirmations: int = 0,
    history: Iterable[Clock] = (),
    concurrency: int = 4,
    poll_seconds: float = 1.0,
    timeout_seconds: float = 30.0,
    retries: int = 10,
) -> AsyncGenerator[tuple[Clock, list[Log]], None]:
    """A live source of `(Clock, list[Log])`, from the JSON-RPC node at an HTTP `url`.

    `address` and `topics` filter as in `eth_getLogs`: a topic's position holds one value, several
    alternatives, or `None` for any. The source runs from `first_block` (0 by default) through `last_block`,
    or for ever, and stays `confirmations` blocks behind the head. Pass `db.history` as `history`, and it
    resumes after the newest of those blocks that is still canonical.

    It gives every block near the head, but skips most blocks without logs while it catches up. A block's
    `parent_id` is the id of the block given before. After a reorg it gives the new branch from the last
    common block on, which makes `Pipeline.run` undo the old one.

    At most `concurrency` requests are under way. The head is polled every `poll_seconds`. A request that
    fails, or takes over `timeout_seconds`, is tried `retries` more times, with back-off.

    Raises `InputError` for a wrong argument (at the call) or a rejected URL, `UnavailableError` when the
    retries are spent, and `HistoryError` for a reorg deeper than the history. No log or error shows the
    URL's path, query or password. Cancelling it, or `aclose()`, ends its requests and connections.
    """
    from shardstore.evm._live.endpoint import Endpoint
    from shardstore.evm._live.follower import Plan, blocks_of
    from shardstore.evm._live.rpc import Patience

    endpoint = Endpoint(url)
    del url  # Some tracebacks show local variables.
    endpoint.check()
    first = 0 if first_block is None else _count("first_block", first_block)
    plan = Plan(
        endpoint,
        _log_filter(address, topics),
        first,
        None if last_block is None else _count("last_block", last_block, first),
        _count("confirmations", confirmations),
        _clocks(history),
        _count("concurrency", concurrency, 1, _CONCURRENCY_MAX),
        Patience(
            _seconds("poll_seconds", poll_seconds),
            _seconds("timeout_seconds", timeout_seconds),
            _count("retries", retries),
        ),
    )
    return blocks_of(plan)


def _count(name: str, value: Any, least: int = 0, most: int = _values.INTEGER_MAX) -> int:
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


def _alternatives(name: str, given: object, read: Callable[[object], str]) -> list[str]:
    values = list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]
    if not values:
        raise InputError(
            f"The list of {name} values is empty, which a node reads as any. Pass None for that."
        )
    texts = []
    for value in values:
        try:
            texts.append(read(value))
        except _values.BadValue as error:
            raise InputError(f"The {name} {_values.shown(value)} {error}") from None
    return texts


def _topic(value: object) -> str:
    """An indexed address may be given as it is usually written."""
    if isinstance(value, str) and len(value) == 42:
        return "0x" + _values.address(value)[2:].zfill(64)
    return _values.word(value)


def _log_filter(address: object, topics: object) -> dict[str, Any]:
    log_filter: dict[str, Any] = {}
    if address is not None:
        log_filter["address"] = _alternatives("address", address, _values.address)
    if topics is not None:
        if not isinstance(topics, list | tuple) or len(topics) > _values.TOPICS_MAX:
            raise InputError("topics must be a list of at most 4 positions, such as [topic0, None, [a, b]].")
        positions = [None if one is None else _alternatives("topic", one, _topic) for one in topics]
        # geth reads a trailing null as "this topic must exist".
        while positions and positions[-1] is None:
            positions.pop()
        log_filter["topics"] = positions
    return log_filter
