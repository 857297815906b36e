"""Which logs a source gives. `_matcher` applies these declarations."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from dataclasses import field as attribute
from typing import Any

from shardstore.errors import InputError
from shardstore.evm import _values
from shardstore.evm._event import Event

Topics = tuple[tuple[str, ...] | None, ...]
"""For each position, its sorted alternatives, or `None` for any. It never ends with `None`."""


@dataclass(frozen=True, init=False)
class Factory:
    """The contracts that `field` of `event` names, where the contract at `address` emits it.

        PAIRS = evm.Factory(FACTORY, evm.Event("PairCreated(..., address pair, uint256)"), "pair")

    Pass it as a `Filter`'s address. `address` may be several, and the field an array of addresses. A child
    counts from the start of the block that creates it, if that is not before the source's first block, and
    stops counting if that block is orphaned. Of the factory's own logs, those of `event` are given.
    """

    address: tuple[str, ...]
    event: Event = attribute(compare=False)
    field: str
    # Events of one signature differ in which parameters are indexed, and so in where the field lies.
    _layout: tuple[tuple[str, bool], ...]

    def __init__(self, address: str | Iterable[str], event: Event, field: str) -> None:
        if address is None or isinstance(address, Factory):
            raise InputError("A Factory needs the address of the contract that emits its event, or several.")
        if not isinstance(event, Event):
            raise InputError(f"A Factory's event must be an evm.Event, not {_values.shown(event)}.")
        parameters = {one.name or f"arg{at}": one for at, one in enumerate(event._declaration.parameters)}
        usable = [
            name
            for name, one in parameters.items()
            if one.base == "address" and one.dimensions.count("[") <= (0 if one.indexed else 1)
        ]
        if field not in usable:
            raise InputError(
                f"{event.signature} has no address named {_values.shown(field)}. "
                f"Its addresses are: {', '.join(usable) or 'none'}."
            )
        layout = ((_first_topic(event), False), *((name, one.indexed) for name, one in parameters.items()))
        addresses = _alternatives("address", address, _values.address)
        vars(self).update(address=addresses, event=event, field=field, _layout=layout)


@dataclass(frozen=True, init=False)
class Filter:
    """The logs of some contracts and events, for the `filters` of a source.

    `address` is one address, several, a `Factory`, or `None` for any. `events` are `Event`s or first topics.
    `topics` is as in `eth_getLogs`: a position holds one value, several alternatives, or `None` for any.
    With `events`, its first position must be `None`. Raises `InputError` for a wrong argument.
    """

    address: tuple[str, ...] | Factory | None
    topics: Topics

    def __init__(
        self,
        address: str | Iterable[str] | Factory | None = None,
        events: Event | str | Iterable[Event | str] | None = None,
        *,
        topics: Sequence[str | Iterable[str] | None] | None = None,
    ) -> None:
        if topics is not None and (not isinstance(topics, list | tuple) or len(topics) > _values.TOPICS_MAX):
            raise InputError("topics must be a list of at most 4 positions, such as [topic0, None, [a, b]].")
        positions = [None if one is None else _alternatives("topic", one, _topic) for one in topics or ()]
        if events is not None:
            if positions and positions[0] is not None:
                raise InputError("events fill the first position of topics. Write None there.")
            positions[:1] = [_alternatives("event", events, _first_topic)]
        # geth reads a trailing null as "this topic must exist".
        while positions and positions[-1] is None:
            positions.pop()
        if address is not None and not isinstance(address, Factory):
            address = _alternatives("address", address, _contract)
        vars(self).update(address=address, topics=tuple(positions))


def checked_filters(filters: Any) -> tuple[Filter, ...]:
    """A source's `filters` argument, without repeats."""
    is_several = isinstance(filters, Iterable) and not isinstance(filters, str)
    given: list[Any] = list(filters) if is_several else [filters]
    if not given:
        raise InputError("filters is empty, so no log would be given. For every log, pass [evm.Filter()].")
    for one in given:
        if not isinstance(one, Filter):
            raise InputError(
                f"filters must hold evm.Filter objects, not {_values.shown(one)}. "
                "Write [evm.Filter(address, events)]."
            )
    return tuple(dict.fromkeys(given))


def _alternatives(name: str, given: object, read: Callable[[object], str]) -> tuple[str, ...]:
    values = list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]
    if not values:
        raise InputError(
            f"The list of {name} values is empty, which a node reads as any. Pass None for that."
        )
    texts = set()
    for value in values:
        try:
            texts.add(read(value))
        except _values.BadValue as error:
            raise InputError(f"The {name} {_values.shown(value)} {error}") from None
    return tuple(sorted(texts))


def _contract(value: object) -> str:
    if isinstance(value, Factory):
        raise InputError("A Factory cannot be in a list of addresses. Give it a Filter of its own.")
    return _values.address(value)


def _topic(value: object) -> str:
    """An indexed address may be given as it is usually written."""
    if isinstance(value, str) and len(value) == 42:
        return "0x" + _values.address(value)[2:].zfill(64)
    return _values.word(value)


def _first_topic(event: object) -> str:
    if isinstance(event, str) and "(" in event:
        raise InputError(f"The event {_values.shown(event)} is text. Pass evm.Event(text), or its topic.")
    if not isinstance(event, Event):
        return _values.word(event)
    if event.topic is None:
        raise InputError(f"{event.signature} is anonymous, so no topic tells its logs. Filter by address.")
    return event.topic
