"""Makes the log that a contract would emit."""

from typing import Any

from shardstore.errors import InputError
from shardstore.evm import Event, Log, _values
from shardstore.evm._abi.declaration import Parameter
from shardstore.evm._abi.readers import keys_of
from shardstore.evm._function import _encodable


def log(event: Event, address: str, /, *values: Any, **named: Any) -> Log:
    """The log of `event` from the contract at `address`, as in `log(TRANSFER, token, alice, bob, value=5)`.

    Give the event's arguments in order or by name; `from_` stands for `from`. They are as `Event.decode`
    gives them, but for an indexed string, `bytes`, array or struct, whose value is hashed here.
    Its ordinal is 0, which `run` replaces with its place in the block.
    """
    if not isinstance(event, Event):
        raise InputError(f"A log needs an evm.Event, not {_values.shown(event)}.")
    try:
        from eth_abi.abi import encode
        from eth_abi.exceptions import EncodingError
    except ImportError:
        raise InputError(f"testing.log {_values.NEEDS_ETH_ABI}") from None
    try:
        contract = _values.address(address)
    except _values.BadValue as error:
        raise InputError(f"The address {_values.shown(address)} {error}") from None
    parameters = event._declaration.parameters
    topics, types, data = [event.topic] if event.topic else [], [], []
    for parameter, (name, given) in zip(parameters, _arguments(event, values, named).items(), strict=True):
        try:
            value = _encodable(parameter, given, parameter.dimensions.count("["))
            encode([parameter.type()], [value])
        except (EncodingError, ValueError, TypeError, KeyError):
            raise InputError(
                f"{event.signature}: {name}, {_values.shown(given)}, is no {parameter.type()}. Correct it."
            ) from None
        if parameter.indexed:
            topics.append("0x" + _topic(parameter, value).hex())
        else:
            types.append(parameter.type())
            data.append(value)
    return Log(0, contract, tuple(topics), encode(types, data))


def _arguments(event: Event, values: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
    names = keys_of(event._declaration.parameters)
    given = [name if name in names else name.removesuffix("_") for name in named]
    if len(values) > len(names) or sorted(given) != sorted(names[len(values) :]):
        raise InputError(
            f"{event.signature} takes {', '.join(names) or 'no arguments'}, and was given {len(values)} in "
            f"order and {', '.join(named) or 'none'} by name. Give each once."
        )
    by_name = dict(zip(names, values, strict=False)) | dict(zip(given, named.values(), strict=True))
    return {name: by_name[name] for name in names}


def _topic(parameter: Parameter, value: Any) -> bytes:
    from eth_hash.auto import keccak

    if parameter.dimensions or parameter.components:
        return keccak(_in_place(parameter, value, parameter.dimensions.count("[")))
    if parameter.base in ("string", "bytes"):
        return keccak(value.encode() if isinstance(value, str) else value)
    return _in_place(parameter, value, 0)


def _in_place(parameter: Parameter, value: Any, dimensions: int) -> bytes:
    """As Solidity encodes what it indexes: members padded to whole words, without lengths or offsets."""
    from eth_abi.abi import encode

    if dimensions:
        return b"".join(_in_place(parameter, item, dimensions - 1) for item in value)
    if parameter.components:
        members = zip(parameter.components, value, strict=True)
        return b"".join(_in_place(one, item, one.dimensions.count("[")) for one, item in members)
    if parameter.base in ("string", "bytes"):
        content = value.encode() if isinstance(value, str) else bytes(value)
        return content + bytes(-len(content) % 32)
    return encode([parameter.base], [value])
