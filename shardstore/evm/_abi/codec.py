"""The plan for decoding one event: which topic or slice of the data holds each parameter."""

from collections.abc import Callable, Sequence
from typing import Any

from eth_hash.auto import keccak

from shardstore.errors import InputError
from shardstore.evm._abi.declaration import Declaration, Parameter
from shardstore.evm._abi.readers import DIRTY_ADDRESS, Malformed, keys_of, reader_of, struct_of
from shardstore.evm._values import ADDRESS_PADDING, NEEDS_ETH_ABI, TOPICS_MAX

Topics = Sequence[str]

# Known without eth-abi, whose import would cost every process half a second.
_COMMON_TYPES = frozenset(
    ["address", "bool", "bytes", "string"]
    + [f"{sign}int{8 * size}" for sign in ("", "u") for size in range(1, 33)]
    + [f"bytes{size}" for size in range(1, 33)]
)
_REMEDY = "Write a contract as address, an enum as uint8, and a struct as its members in parentheses."


def _check(event: str, parameters: Sequence[Parameter]) -> None:
    keys_of(parameters)
    for parameter in parameters:
        _check(event, parameter.components)
        is_known = parameter.components or _is_elementary(event, parameter.base)
        if not is_known or "[0" in parameter.dimensions:
            raise InputError(f"{event}: {parameter.type()} is not an ABI type. {_REMEDY}")


def _is_elementary(event: str, base: str) -> bool:
    if base in _COMMON_TYPES:
        return True
    try:
        from eth_abi import is_encodable_type  # type: ignore[attr-defined]
        from eth_abi.exceptions import ABITypeError, ParseError
        from eth_abi.grammar import parse
    except ImportError:
        raise InputError(
            f"{event}: {base} is not a common ABI type. {_REMEDY} "
            f"A fixed-point or function type {NEEDS_ETH_ABI}"
        ) from None
    try:
        parse(base).validate()
    except (ABITypeError, ParseError):
        return False
    return is_encodable_type(base)


def _address_topic(topics: Topics, at: int) -> str:
    topic = topics[at]
    if not topic.startswith(ADDRESS_PADDING):
        raise Malformed(DIRTY_ADDRESS)
    return "0x" + topic[26:].lower()


def _topic_reader(parameter: Parameter) -> Callable[[Topics, int], Any]:
    if parameter.dimensions or parameter.base in ("tuple", "string", "bytes"):
        return lambda topics, at: topics[at].lower()  # the topic holds only the value's hash
    if parameter.base == "address":
        return _address_topic
    read = reader_of(parameter).read
    return lambda topics, at: read(bytes.fromhex(topics[at][2:]), 0)


class EventCodec:
    def __init__(self, declaration: Declaration) -> None:
        parameters = declaration.parameters
        _check(declaration.name, parameters)
        self.topic = None if declaration.anonymous else "0x" + keccak(declaration.signature.encode()).hex()
        self.topic_count = declaration.topic_count
        if self.topic_count > TOPICS_MAX:
            raise InputError(
                f"{declaration.name} has more indexed parameters than a log's 4 topics can hold."
            )
        named = dict(zip(keys_of(parameters), parameters, strict=True))
        in_data = {key: reader_of(parameter) for key, parameter in named.items() if not parameter.indexed}
        self._read_data, self._data_size = struct_of(list(in_data), list(in_data.values()))
        # For each parameter: its key, its reader, whether it is a topic, and which topic or byte.
        self._plan: list[tuple[str, Callable[[Any, Any], Any], bool, int | str]] = []
        topic, offset = int(not declaration.anonymous), 0
        for key, parameter in named.items():
            if parameter.indexed:
                self._plan.append((key, _topic_reader(parameter), True, topic))
                topic += 1
            elif self._data_size is None:
                self._plan.append((key, dict.__getitem__, False, key))
            else:
                self._plan.append((key, in_data[key].read, False, offset))
                offset += in_data[key].size or 0

    def arguments(self, topics: Topics, data: Any) -> dict[str, Any]:
        """Of a log with `topic_count` topics. Raises `Malformed` unless it has exactly the event's layout."""
        if type(data) is not bytes:
            data = bytes(memoryview(data))
        if len(data) != self._data_size:
            data = self._dynamic_values(data)
        arguments = {}
        for key, read, is_topic, at in self._plan:
            arguments[key] = read(topics if is_topic else data, at)
        return arguments

    def _dynamic_values(self, data: bytes) -> Any:
        if self._data_size is not None:
            raise Malformed(f"has {len(data)} bytes of data, not {self._data_size}")
        values, end = self._read_data(data, 0)
        if end < len(data):
            raise Malformed(f"has {len(data) - end} spare bytes of data")
        return values
