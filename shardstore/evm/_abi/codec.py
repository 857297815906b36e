"""Decodes an event's topics and data with eth-abi, and only if the log has exactly that layout."""

import math
import re
from collections.abc import Sequence
from typing import Any

from eth_abi.codec import ABICodec
from eth_abi.decoding import ContextFramesBytesIO
from eth_abi.exceptions import ABITypeError, DecodingError, EncodingError, ParseError
from eth_abi.grammar import parse
from eth_abi.registry import registry
from eth_hash.auto import keccak

from shardstore.errors import InputError
from shardstore.evm._abi.declaration import Declaration, Parameter
from shardstore.evm._log import Log

# A contract may emit text that is not UTF-8, and its event must not be lost for that.
_READ_AS = {"string": "bytes", "function": "bytes24"}
_READS_PER_BYTE_MAX = 4


class _MeteredStream(ContextFramesBytesIO):
    """Offsets that all point at one array would make a small log decode to a vast value."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data)  # type: ignore[no-untyped-call]
        self._allowance = _READS_PER_BYTE_MAX * len(data)

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        self._allowance -= len(data)
        if self._allowance < 0:
            raise DecodingError("the data refers to itself")
        return data


class _Codec(ABICodec):
    stream_class = _MeteredStream


_CODEC = _Codec(registry)


def _keys(parameters: Sequence[Parameter]) -> list[str]:
    keys = [parameter.name or f"arg{at}" for at, parameter in enumerate(parameters)]
    if len(set(keys)) < len(keys):
        raise InputError(f"The parameters {', '.join(keys)} repeat a name. Give each its own.")
    return keys


def _check(event: str, parameters: Sequence[Parameter]) -> None:
    _keys(parameters)
    for parameter in parameters:
        _check(event, parameter.components)
        if not (parameter.components or _is_elementary(parameter.base)) or "[0" in parameter.dimensions:
            raise InputError(
                f"{event}: {parameter.type()} is not an ABI type. Write a contract as address, an enum as "
                "uint8, and a struct as its members in parentheses."
            )


def _is_elementary(base: str) -> bool:
    try:
        parse(base).validate()
    except (ABITypeError, ParseError):
        return False
    return _CODEC.is_encodable_type(base)


def _is_hashed(parameter: Parameter) -> bool:
    """Whether a topic holds this value's hash, and not the value."""
    return bool(parameter.dimensions) or parameter.base in ("tuple", "string", "bytes")


def _fixed_size(parameters: Sequence[Parameter]) -> int | None:
    """The bytes that these values always take, or `None` if that varies."""
    total = 0
    for parameter in parameters:
        size = _fixed_size(parameter.components) if parameter.components else 32
        if size is None or parameter.base in ("string", "bytes") or "[]" in parameter.dimensions:
            return None
        total += size * math.prod(map(int, re.findall("[0-9]+", parameter.dimensions)))
    return total


def _shaped(parameter: Parameter, value: Any, dimensions: int) -> Any:
    if dimensions:
        return [_shaped(parameter, item, dimensions - 1) for item in value]
    if parameter.base == "tuple":
        parts = zip(_keys(parameter.components), parameter.components, value, strict=True)
        return {key: _shaped(part, item, part.dimensions.count("[")) for key, part, item in parts}
    if parameter.base == "address":
        return value.lower()
    return value.decode(errors="replace") if parameter.base == "string" else value


class EventCodec:
    def __init__(self, declaration: Declaration) -> None:
        parameters = declaration.parameters
        _check(declaration.name, parameters)
        self.topic = None if declaration.anonymous else "0x" + keccak(declaration.signature.encode()).hex()
        self._first_indexed = 0 if declaration.anonymous else 1
        self._topic_count = self._first_indexed + sum(parameter.indexed for parameter in parameters)
        if self._topic_count > 4:
            raise InputError(
                f"{declaration.name} has more indexed parameters than a log's 4 topics can hold."
            )
        self._named = list(zip(_keys(parameters), parameters, strict=True))
        self._topic_types = [
            "bytes32" if _is_hashed(p) else p.type(_READ_AS) for p in parameters if p.indexed
        ]
        self._data_types = [p.type(_READ_AS) for p in parameters if not p.indexed]
        self._data_size = _fixed_size([p for p in parameters if not p.indexed])

    def arguments(self, log: Log) -> dict[str, Any] | None:
        topics = log.topics
        if len(topics) != self._topic_count or (self.topic is not None and topics[0] != self.topic):
            return None
        if self._data_size not in (None, len(log.data)):
            return None
        try:
            words = bytes.fromhex("".join(topic[2:] for topic in topics[self._first_indexed :]))
            indexed = iter(_CODEC.decode(self._topic_types, words))
            values = _CODEC.decode(self._data_types, log.data)
            # The decoder passes over spare bytes and odd offsets, which are signs of another layout.
            if self._data_size is None and _CODEC.encode(self._data_types, values) != log.data:
                return None
        except (DecodingError, EncodingError, OverflowError):
            return None
        plain = iter(values)
        arguments = {}
        for key, parameter in self._named:
            value = next(indexed if parameter.indexed else plain)
            if parameter.indexed and _is_hashed(parameter):
                arguments[key] = "0x" + value.hex()
            else:
                arguments[key] = _shaped(parameter, value, parameter.dimensions.count("["))
        return arguments
