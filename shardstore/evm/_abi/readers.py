"""Functions that read one ABI type, built once for each type.

They accept only the standard encoding, in which each value follows the one before it. So no byte is read
twice, and offsets that all point at one array cannot make a small log decode to a vast value.
"""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from shardstore.errors import InputError
from shardstore.evm._abi.declaration import Parameter

WORD_BYTES = 32
DIRTY_ADDRESS = "has an address with dirty padding"
_ADDRESS_PADDING = bytes(12)

_integer = int.from_bytes


class Malformed(Exception):
    """What is wrong with the encoding, as the end of a sentence about the log."""


class Reader(NamedTuple):
    """`read(data, at)` gives a static value, whose `size` bytes the caller has found to be there.

    Where `size` is `None` the type is dynamic, and `read` gives the value and where it ends.
    """

    read: Callable[[bytes, int], Any]
    size: int | None


def keys_of(parameters: Sequence[Parameter]) -> list[str]:
    keys = [parameter.name or f"arg{at}" for at, parameter in enumerate(parameters)]
    if len(set(keys)) < len(keys):
        raise InputError(f"The parameters {', '.join(keys)} repeat a name. Give each its own.")
    return keys


def reader_of(parameter: Parameter) -> Reader:
    if parameter.components:
        reader = struct_of(keys_of(parameter.components), list(map(reader_of, parameter.components)))
    elif parameter.base in ("bytes", "string"):
        reader = Reader(_read_bytes if parameter.base == "bytes" else _read_text, None)
    else:
        reader = Reader(_word_reader(parameter.base), WORD_BYTES)
    for length in re.findall(r"\[([0-9]*)\]", parameter.dimensions):
        reader = _array_of(reader, int(length)) if length else _list_of(reader)
    return reader


def _read_address(data: bytes, at: int) -> str:
    if not data.startswith(_ADDRESS_PADDING, at):
        raise Malformed(DIRTY_ADDRESS)
    return "0x" + data[at + 12 : at + 32].hex()


def _read_uint256(data: bytes, at: int) -> int:
    return _integer(data[at : at + 32])


def _integer_reader(name: str, bits: int, signed: bool) -> Callable[[bytes, int], int]:
    low, high = (-(1 << bits - 1), 1 << bits - 1) if signed else (0, 1 << bits)

    def read(data: bytes, at: int) -> int:
        if low <= (value := _integer(data[at : at + 32], signed=signed)) < high:
            return value
        raise Malformed(f"has a value that does not fit {name}")

    return read


def _word_reader(base: str) -> Callable[[bytes, int], Any]:
    if base == "address":
        return _read_address
    if base == "uint256":
        return _read_uint256
    if base == "bool":
        read_bit = _integer_reader(base, 1, signed=False)
        return lambda data, at: read_bit(data, at) == 1
    size, *places = map(int, re.findall("[0-9]+", base) or [24])  # a function is an address and a selector
    if "int" in base or places:
        read_integer = _integer_reader(base, size, signed=not base.startswith("u"))
        # From text, because arithmetic would round to the context's precision.
        return (
            (lambda data, at: Decimal(f"{read_integer(data, at)}e-{places[0]}")) if places else read_integer
        )
    padding = bytes(WORD_BYTES - size)

    def read(data: bytes, at: int) -> bytes:
        if not data.startswith(padding, at + size):
            raise Malformed(f"has a {base} with dirty padding")
        return data[at : at + size]

    return read


def _need(data: bytes, end: int) -> None:
    if end > len(data):
        raise Malformed("has data that ends within a value")


def _read_bytes(data: bytes, at: int) -> tuple[bytes, int]:
    """The padding may be cut short by the end of the data, as solc 0.4 leaves it."""
    size = _integer(data[at : at + 32])
    _need(data, stop := at + WORD_BYTES + size)
    end = stop + -size % WORD_BYTES
    if any(data[stop:end]):
        raise Malformed("has a string or bytes with dirty padding")
    return data[at + WORD_BYTES : stop], end


def _read_text(data: bytes, at: int) -> tuple[str, int]:
    # A contract may emit text that is not UTF-8, and its event must not be lost for that.
    raw, end = _read_bytes(data, at)
    return raw.decode(errors="replace"), end


def _read_tail(
    read: Callable[[bytes, int], tuple[Any, int]], data: bytes, start: int, head: int, end: int
) -> tuple[Any, int]:
    """The dynamic value whose offset from `start` is at `head`. It must begin where the last one ended."""
    if start + _integer(data[head : head + 32]) != end:
        raise Malformed("has an offset that does not point at the next value")
    return read(data, end)


def struct_of(keys: Sequence[str], members: Sequence[Reader]) -> Reader:
    plan, head_size = [], 0
    for key, (read, size) in zip(keys, members, strict=True):
        plan.append((key, read, head_size, size is None))
        head_size += size or WORD_BYTES

    def read_static(data: bytes, at: int) -> dict[str, Any]:
        return {key: read(data, at + offset) for key, read, offset, _ in plan}

    def read_dynamic(data: bytes, at: int) -> tuple[dict[str, Any], int]:
        _need(data, end := at + head_size)
        values = {}
        for key, read, offset, is_dynamic in plan:
            if is_dynamic:
                values[key], end = _read_tail(read, data, at, at + offset, end)
            else:
                values[key] = read(data, at + offset)
        return values, end

    return Reader(read_static, head_size) if all(size for _, size in members) else Reader(read_dynamic, None)


def _read_items(item: Reader, count: int, data: bytes, at: int) -> tuple[list[Any], int]:
    read, size = item
    _need(data, end := at + count * (size or WORD_BYTES))
    heads = range(at, end, size or WORD_BYTES)
    if size:
        return [read(data, head) for head in heads], end
    values = []
    for head in heads:
        value, end = _read_tail(read, data, at, head, end)
        values.append(value)
    return values, end


def _array_of(item: Reader, count: int) -> Reader:
    if item.size:
        return Reader(lambda data, at: _read_items(item, count, data, at)[0], count * item.size)
    return Reader(lambda data, at: _read_items(item, count, data, at), None)


def _list_of(item: Reader) -> Reader:
    return Reader(lambda data, at: _read_items(item, _integer(data[at : at + 32]), data, at + 32), None)
