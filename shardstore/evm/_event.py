"""The decoder of any event."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from shardstore.errors import InputError
from shardstore.evm._abi.declaration import declaration_of
from shardstore.evm._log import Log


class DecodedLog(NamedTuple):
    """One log of an `Event`. `args` has its parameters by name; one without a name is `arg0`, `arg1`…"""

    ordinal: int
    address: str
    args: dict[str, Any]


class Event:
    """Decodes one event, given its Solidity declaration or an ABI. It needs the `abi` extra.

        SYNC = evm.Event("Sync(uint112 reserve0, uint112 reserve1)")
        for sync in SYNC.decode(logs):
            print(sync.address, sync.args["reserve0"])

    An ABI is a list of entries, one entry, a compiler's artifact, or the JSON text of any of them. Where
    it has several events, `name` picks one by its name or signature. Raises `InputError` for a declaration
    that is wrong, or that leaves open which parameters are indexed.
    """

    def __init__(self, source: str | Mapping[str, Any] | Sequence[Any], name: str | None = None) -> None:
        self._declaration = declaration_of(source, name)
        try:
            from shardstore.evm._abi.codec import EventCodec

            # The hash function's backend is imported at its first use.
            self._codec = EventCodec(self._declaration)
        except ImportError:
            raise InputError(
                'evm.Event needs eth-abi. Run `pip install eth-abi "eth-hash[pycryptodome]"`, or '
                '`pip install ".[abi]"` in shardstore\'s checkout.'
            ) from None

    def __repr__(self) -> str:
        return f"<Event {self.signature}>"

    @property
    def signature(self) -> str:
        """The canonical signature, such as `Sync(uint112,uint112)`."""
        return self._declaration.signature

    @property
    def topic(self) -> str | None:
        """The first topic of the event's logs, for `follow`'s filter. An anonymous event has none."""
        return self._codec.topic

    def decode(self, logs: Iterable[Log]) -> list[DecodedLog]:
        """This event's logs among `logs`, in order. A log with its topic but another layout is left out.

        Addresses are lower-case text, arrays are lists and structs are dicts. An indexed string, `bytes`,
        array or struct is the hex text of its hash, which is all that the log holds.
        """
        arguments = self._codec.arguments
        return [
            DecodedLog(log.ordinal, log.address, args) for log in logs if (args := arguments(log)) is not None
        ]
