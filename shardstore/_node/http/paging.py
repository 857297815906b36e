"""The URL of a scan's next page. It must stay within what clients send, however long the keys are."""

import base64
import zlib
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlencode

import msgpack

from shardstore.errors import InputError

_PLAIN_CHARACTERS_MAX = 2000  # proxies and clients all take this much
_PAGE_BYTES_MAX = 1 << 20


class Bounds(NamedTuple):
    prefix: str
    start: str | None
    stop: str | None


def scan_bounds(query: Mapping[str, str]) -> Bounds:
    if "page" not in query:
        return Bounds(query.get("prefix", ""), query.get("start"), query.get("stop"))
    if any(name in query for name in Bounds._fields):
        raise InputError("page holds the prefix, start and stop. Leave those out.")
    try:
        packed = base64.urlsafe_b64decode(query["page"] + "==")
        shared, *rests = msgpack.unpackb(zlib.decompressobj().decompress(packed, _PAGE_BYTES_MAX))
        prefix, start, stop = (None if rest is None else shared[: rest[0]] + rest[1] for rest in rests)
    except (ValueError, TypeError, LookupError, zlib.error):
        raise InputError("page is damaged. Use a scan's `next` as it is.") from None
    return Bounds(prefix or "", start, stop)


def next_query(query: Mapping[str, str], bounds: Bounds, last: str, following: str) -> str:
    """`last` ended this page, and `following` starts the next."""
    side, edge = ("start", following) if last < following else ("stop", last)
    others = {name: value for name, value in query.items() if name not in ("page", *Bounds._fields)}
    moved = bounds._asdict() | {side: edge}
    plain = urlencode(others | {name: text for name, text in moved.items() if text})
    if len(plain) <= _PLAIN_CHARACTERS_MAX:
        return plain
    # Percent-encoding triples a key. So cut it to what tells the two apart, and spell a shared start once.
    moved[side] = edge = edge[: shared_length(last, following) + 1]
    lengths = [(text, shared_length(edge, text or "")) for text in moved.values()]
    rests = [None if text is None else (length, text[length:]) for text, length in lengths]
    page = base64.urlsafe_b64encode(zlib.compress(msgpack.packb([edge, *rests])))
    return urlencode(others | {"page": page.decode().rstrip("=")})


def shared_length(one: str, other: str) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(one), len(other)))
