"""The decoder of any event."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from shardstore.evm._abi.declaration import Declaration, declarations_of, pick
from shardstore.evm._abi.readers import Malformed
from shardstore.evm._log import Log
from shardstore.evm._malformed import note_malformed, note_other_topics

_new = tuple.__new__


class _Fields(NamedTuple):
    ordinal: int
    address: str
    args: dict[str, Any]


class DecodedLog(_Fields):
    """One log of an `Event`. `args` has its parameters by name; one without a name is `arg0`, `arg1`…

    `log` is the `Log` that it came from, or `None` in one that you made. It is an attribute and not a field,
    so it takes no part in unpacking or comparing.
    """

    log: Log = None  # type: ignore[assignment]

    def _replace(self, /, **fields: Any) -> Self:
        changed = super()._replace(**fields)
        changed.log = self.log
        return changed

    __replace__ = _replace


class Event:
    """Decodes one event, given its Solidity declaration or an ABI.

        SYNC = evm.Event("Sync(uint112 reserve0, uint112 reserve1)")
        for sync in SYNC.decode(logs):
            print(sync.address, sync.args["reserve0"])

    An ABI is a list of entries, one entry, a compiler's artifact, or the JSON text of any of them. Where
    it has several events, `name` picks one by its name, signature or declaration. Raises `InputError` for
    a declaration that is wrong, or that leaves open which parameters are indexed.
    """

    def __init__(self, source: str | Mapping[str, Any] | Sequence[Any], name: str | None = None) -> None:
        events = declarations_of(source)
        chosen = pick(events, name)
        namesakes = [one for one in events if one.signature == chosen.signature]
        self.__setstate__((chosen, frozenset(one.topic_count for one in namesakes)))

    def __getstate__(self) -> tuple[Declaration, frozenset[int]]:
        return self._declaration, self._known_topic_counts

    def __setstate__(self, state: tuple[Declaration, frozenset[int]] | dict[str, Any]) -> None:
        if isinstance(state, dict):  # as 0.1 pickled it
            state = state["_declaration"], frozenset()
        self._declaration, self._known_topic_counts = state
        self._signature = self._declaration.signature
        from shardstore.evm._abi.codec import EventCodec

        self._codec = EventCodec(self._declaration)

    def __repr__(self) -> str:
        return f"<Event {self.signature}>"

    @property
    def signature(self) -> str:
        """The canonical signature, such as `Sync(uint112,uint112)`."""
        return self._signature

    @property
    def topic(self) -> str | None:
        """The first topic of the event's logs, for `follow`'s filter. An anonymous event has none."""
        return self._codec.topic

    def decode(self, logs: Iterable[Log]) -> list[DecodedLog]:
        """This event's logs among `logs`, in order.

        A log with its topic but another layout is left out and counted, and the run warns of it.
        Addresses are lower-case text, arrays are lists and structs are dicts. An indexed string, `bytes`,
        array or struct is the hex text of its hash, which is all that the log holds.
        """
        codec, decoded = self._codec, []
        topic = codec.topic
        for log in logs:
            topics = log.topics
            if topic and not (topics and topics[0] == topic):
                continue
            if len(topics) != codec.topic_count:
                if topic and len(topics) not in self._known_topic_counts:
                    note_other_topics(self._signature, log, codec.topic_count)
                continue
            try:
                one = _new(DecodedLog, (log.ordinal, log.address, codec.arguments(topics, log.data)))
            except Malformed as problem:
                # Without a topic, nothing says that the log was meant to be this event.
                if topic:
                    note_malformed(self._signature, log, str(problem))
                continue
            one.log = log
            decoded.append(one)
        return decoded
