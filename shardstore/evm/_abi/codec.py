"""The plan for decoding one event: which topic or slice of the data holds each parameter."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from eth_hash.auto import keccak

from shardstore.errors import InputError
from shardstore.evm._abi.declaration import Declaration, Parameter, parameter_place
from shardstore.evm._abi.readers import DIRTY_ADDRESS, Malformed, keys_of, reader_of, struct_of
from shardstore.evm._values import ADDRESS_PADDING, TOPICS_MAX, shown

Topics = Sequence[str]

_BITS = range(8, 257, 8)
_PLAIN_TYPES = frozenset(
    ["address", "bool", "bytes", "function", "string"]
    + [f"{sign}int{bits}" for sign in ("", "u") for bits in _BITS]
    + [f"bytes{size}" for size in range(1, 33)]
)
_FIXED_POINT = re.compile(r"u?fixed([1-9][0-9]{0,2})x([1-9][0-9]?)")
_PLACES_MAX = 80
# By how the wrong type starts.
_REMEDIES = {
    r"u?int[0-9]": "An integer has 8 to 256 bits, in steps of 8.",
    r"bytes?[0-9]": "Write bytes, or bytes1 to bytes32.",
    r"u?fixed[0-9]": f"Write fixedMxN, with M from 8 to 256 in steps of 8, and N from 1 to {_PLACES_MAX}.",
    r"(address|bool|function|string)[0-9]": "That type has no size, so leave the number out.",
    r"": "Write a contract as address, an enum as uint8, and a struct as its members in parentheses.",
}


def _check(owner: str, parameters: Sequence[Parameter]) -> None:
    """`owner` names the event, function or struct that has them."""
    try:
        keys_of(parameters)
    except InputError as error:
        raise InputError(f"{owner}: {error}") from None
    for at, parameter in enumerate(parameters, 1):
        place = parameter_place(owner, parameter.name, at)
        _check(place, parameter.components)
        if not (parameter.components or _is_elementary(parameter.base)):
            remedy = next(text for start, text in _REMEDIES.items() if re.match(start, parameter.base))
        elif "[0" in parameter.dimensions:
            remedy = "Give an array a length from 1 up, without leading zeros, or none."
        else:
            continue
        raise InputError(f"{place}: {shown(parameter.type())[1:-1]} is not an ABI type. {remedy}")


def _is_elementary(base: str) -> bool:
    """eth-abi is not asked: it takes `bool33`, and its import would cost every process half a second."""
    if fixed := _FIXED_POINT.fullmatch(base):
        return int(fixed[1]) in _BITS and int(fixed[2]) <= _PLACES_MAX
    return base in _PLAIN_TYPES


def _topic_of(declaration: Declaration) -> str:
    name = declaration.name
    if not (name.isprintable() and re.fullmatch(r"[^ ()]+", name)):
        raise InputError(f"The ABI has an event named {shown(name)}. Give it its bare name, as in Transfer.")
    return "0x" + keccak(declaration.signature.encode()).hex()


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
        self.topic = None if declaration.anonymous else _topic_of(declaration)
        _check(declaration.name, parameters)
        self.topic_count = declaration.topic_count
        if self.topic_count > TOPICS_MAX:
            raise InputError(
                f"{declaration.name} has more indexed parameters than a log's 4 topics can hold. "
                "Mark only those that the contract indexes."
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
