"""A contract's function, from its Solidity signature: encodes a call, and decodes the answer."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from shardstore.errors import InputError
from shardstore.evm import _values
from shardstore.evm._abi.declaration import DECLARATION_CHARACTERS_MAX, Parameter, _inputs, _parameters
from shardstore.evm._abi.readers import WORD_BYTES, Malformed, keys_of, reader_of, struct_of

_EXAMPLE = "Write it as in Solidity, with what it returns: balanceOf(address) returns (uint256)."
_NAME = re.compile(r"(?:function )?([A-Za-z_$][A-Za-z0-9_$]*) ?(?=\()")
_RETURNS = re.compile(
    r"(?: ?(?:external|public|view|pure|constant|payable|virtual|override))* ?(?:returns)? ?"
)


def _parenthesised(text: str) -> tuple[str, str]:
    """What the opening parenthesis encloses, and what follows."""
    level = 0
    for at, character in enumerate(text if text.startswith("(") else ""):
        level += (character == "(") - (character == ")")
        if not level:
            return text[1:at], text[at + 1 :]
    raise InputError


def _parse(signature: str) -> tuple[str, tuple[Parameter, ...], tuple[Parameter, ...]]:
    text = re.sub(r" (memory|calldata)\b", "", " ".join(signature.split())).removesuffix(";")
    try:
        if len(text) > DECLARATION_CHARACTERS_MAX or not (name := _NAME.match(text)):
            raise InputError
        inputs, rest = _parenthesised(text[name.end() :])
        outputs, rest = _parenthesised(_RETURNS.sub("", rest, count=1))
        if rest.strip() or not outputs.strip():
            raise InputError
    except InputError:
        raise InputError(f"Cannot read the function {_values.shown(signature)}. {_EXAMPLE}") from None
    return name[1], _listed(name[1], inputs), _listed(f"{name[1]}'s result", outputs)


def _listed(owner: str, text: str) -> tuple[Parameter, ...]:
    return _parameters(owner, _inputs(owner, text, 0, _EXAMPLE), 0)


def _encodable(parameter: Parameter, value: Any, dimensions: int) -> Any:
    """Takes values as events give them: a struct may be a dict, and bytes may be hex text."""
    if dimensions and isinstance(value, list | tuple):
        return [_encodable(parameter, item, dimensions - 1) for item in value]
    if parts := parameter.components:
        items = [value[key] for key in keys_of(parts)] if isinstance(value, Mapping) else value
        return [
            _encodable(one, item, one.dimensions.count("[")) for one, item in zip(parts, items, strict=True)
        ]
    if parameter.base == "address":
        return bytes.fromhex(_values.address(value)[2:])
    return _values.data(value) if parameter.base.startswith("bytes") and isinstance(value, str) else value


def _padded_text(data: bytes) -> str | None:
    """The text in a `bytes32`, which is what old tokens return for their name and symbol."""
    text = data.rstrip(b"\0")
    return text.decode(errors="replace") if len(data) == WORD_BYTES and text and 0 not in text else None


class Function:
    def __init__(self, signature: str) -> None:
        from eth_hash.auto import keccak

        from shardstore.evm._abi.codec import _check

        name, self._inputs, outputs = _parse(signature)
        _check(name, self._inputs)
        _check(f"{name}'s result", outputs)
        self.signature = f"{name}({','.join(one.type() for one in self._inputs)})"
        self._selector: bytes = keccak(self.signature.encode())[:4]
        self._read, self._size = struct_of(keys_of(outputs), list(map(reader_of, outputs)))
        self._returns_text = [one.type() for one in outputs] == ["string"]

    def encode(self, arguments: Sequence[Any]) -> bytes:
        if len(arguments) != len(self._inputs):
            raise InputError(f"{self.signature} takes {len(self._inputs)} arguments, not {len(arguments)}.")
        if not arguments:
            return self._selector
        try:
            from eth_abi.abi import encode
            from eth_abi.exceptions import EncodingError
        except ImportError:
            raise InputError(f"{self.signature}: a call with arguments {_values.NEEDS_ETH_ABI}") from None
        values = []
        for at, (one, value) in enumerate(zip(self._inputs, arguments, strict=True), 1):
            try:
                values.append(_encodable(one, value, one.dimensions.count("[")))
                encode([one.type()], values[-1:])
            except (EncodingError, ValueError, TypeError, KeyError):
                raise InputError(
                    f"Argument {at} of {self.signature}, {_values.shown(value)}, is no {one.type()}. "
                    "Correct it."
                ) from None
        return self._selector + encode([one.type() for one in self._inputs], values)

    def decode(self, data: bytes) -> Any:
        """One result bare, several as a tuple. Raises `Malformed`.

        Spare bytes are passed over, as Solidity does: some proxies add them.
        """
        if self._returns_text and (text := _padded_text(data)) is not None:
            return text
        if len(data) < (self._size or 0):
            raise Malformed(f"has {len(data)} bytes, not {self._size}")
        values = self._read(data, 0) if self._size else self._read(data, 0)[0]
        return tuple(values.values()) if len(values) > 1 else next(iter(values.values()))


@lru_cache(maxsize=1024)
def function_of(signature: str) -> Function:
    return Function(signature)
