"""The shape of each request, checked before anything acts on it."""

from types import NoneType
from typing import Any, NamedTuple

import msgpack

from shardstore.errors import InputError

_TEXT_OR_NIL = (str, NoneType)
_INT_OR_NIL = (int, NoneType)
_BLOCK = ((list,), _TEXT_OR_NIL, (list,))

READS: dict[str, tuple[tuple[type, ...], ...]] = {
    "watch": (),
    "list_ends": (),
    "get": ((int,), (int,), (list,)),
    "view": (_INT_OR_NIL,),
    "scan": ((int,), (int,), (str,), _TEXT_OR_NIL, (bool,), _INT_OR_NIL),
    "get_closed": ((int,), (int,), (list,)),
    "closing_blocks": ((int,), (int,), (list,)),
    "scan_closed": ((int,), (int,), (str,), _TEXT_OR_NIL, (bool,), _INT_OR_NIL),
    "versions": ((int,), (int,), (str,), _INT_OR_NIL, _INT_OR_NIL),
    "page": ((int,),),
    "subscribe": ((list,), _TEXT_OR_NIL),
    "events": ((int,),),
    "end": ((int,),),
    "stats": (),
    "digest": (),
}
WRITES: dict[str, tuple[tuple[type, ...], ...]] = {
    "claim": (),
    "seal": _BLOCK,
    "commit": _BLOCK,
    "abort": (),
    "undo": ((int,),),
    "tip": ((int,), (list,)),
    "refuse": ((bool,), (str,)),
    "hurry": (),
    "resume": (),
    "release": (),
}
_SHAPES = {"hello": ((int,), _TEXT_OR_NIL), **READS, **WRITES}


class Request(NamedTuple):
    number: int
    name: str
    arguments: list[Any]
    size: int


class Malformed(Exception):
    """The peer does not keep to the protocol, so its connection is ended."""

    def error(self) -> InputError:
        return InputError(f"the node got a malformed request: {self}. See docs/protocol.md.")


def _no_extension(code: int, raw: bytes) -> None:
    raise ValueError


def parse_request(frame: bytes) -> Request:
    try:
        message = msgpack.unpackb(frame, ext_hook=_no_extension, max_map_len=0)
    except (ValueError, TypeError, OverflowError):
        raise Malformed("it is not msgpack of plain values") from None
    if type(message) is not list or [type(field) for field in message[:2]] != [int, str] or message[0] < 0:
        raise Malformed("it is not [number, name, arguments...]")
    number, name, *arguments = message
    shape = _SHAPES.get(name)
    if shape is None:
        raise Malformed(f"there is no request {name[:40]!r}")
    if len(shape) != len(arguments) or any(
        type(one) not in kinds for one, kinds in zip(arguments, shape, strict=True)
    ):
        raise Malformed(f"the arguments of {name} have the wrong types")
    return Request(number, name, arguments, len(frame))


def checked_store(store: object, count: int) -> int:
    if type(store) is not int or not 0 <= store < count:
        raise Malformed("there is no store of that number")
    return store
