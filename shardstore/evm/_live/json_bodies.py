"""JSON-RPC requests and replies as bytes.

Nearly all of a run's bytes are logs and headers. Where they have the usual form, msgspec reads only the
fields that are needed. Any other reply is read whole, so that the caller can judge it or quote it.
"""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Generic, NotRequired, TypedDict, TypeVar

import msgspec

T = TypeVar("T")

Call = tuple[str, Sequence[Any]]


class UsualLog(msgspec.Struct, rename="camel", gc=False):
    """Its fields have the right types in JSON. Their content is not checked yet."""

    block_number: str
    block_hash: str
    address: str
    topics: tuple[str, ...]
    data: str
    log_index: str
    transaction_index: str
    transaction_hash: str
    block_timestamp: Any = None
    removed: Any = None


class _UsualHeader(TypedDict):
    number: str
    timestamp: str
    hash: str
    parentHash: str
    logsBloom: NotRequired[Any]
    transactions: NotRequired[Any]


class _Reply(TypedDict, Generic[T], total=False):
    id: Any
    result: T
    error: Any
    message: Any


_HEADERS, _LOGS = "eth_getBlockByNumber", "eth_getLogs"
_encode = msgspec.json.Encoder().encode
_USUAL_READERS: dict[frozenset[str], tuple[Callable[[bytes], Any], ...]] = {
    frozenset(methods): (msgspec.json.Decoder(reply).decode, msgspec.json.Decoder(list[reply]).decode)  # type: ignore[valid-type]
    for methods, reply in [
        ([_HEADERS], _Reply[_UsualHeader | None]),
        ([_LOGS], _Reply[list[UsualLog]]),
        ([_HEADERS, _LOGS], _Reply[_UsualHeader | list[UsualLog] | None]),
    ]
}


def request_body(calls: Sequence[Call]) -> bytes:
    """Their ids count from 1. One call is not sent as a batch."""
    body = [
        {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
        for number, (method, params) in enumerate(calls, 1)
    ]
    return _encode(body if len(body) > 1 else body[0])


def reply_to(calls: Sequence[Call], content: bytes) -> Any:
    """`None` if it is not JSON."""
    if readers := _USUAL_READERS.get(frozenset([method for method, _ in calls])):
        with suppress(ValueError, RecursionError):
            return readers[len(calls) > 1](content)
    with suppress(ValueError, RecursionError):
        return json.loads(content)
    return None
