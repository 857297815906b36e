"""The identity of a block."""

from dataclasses import dataclass

from shardstore._model.checks import plain_text, whole_number


@dataclass(frozen=True, slots=True)
class Clock:
    """A block's number, its time in Unix seconds, its id and its parent's id.

    Windows need `timestamp`. Forks are noticed only where `id` and `parent_id` are given.
    """

    number: int
    timestamp: int | None = None
    id: str | None = None
    parent_id: str | None = None

    def __post_init__(self) -> None:
        for name in ("number", "timestamp"):
            value = getattr(self, name)
            if (type(value) is not int or value >> 63) and (value is not None or name == "number"):
                object.__setattr__(self, name, whole_number(f"a block's {name}", value, 0))
        for name in ("id", "parent_id"):
            value = getattr(self, name)
            if value is not None and (type(value) is not str or not value.isascii()):
                object.__setattr__(self, name, plain_text(f"the {name} of block {self.number}", value))


def is_same_block(one: Clock | None, other: Clock) -> bool:
    """A block without an id is taken on trust."""
    return (
        one is not None and one.number == other.number and (one.id == other.id or None in (one.id, other.id))
    )


_set_number, _set_timestamp, _set_id, _set_parent_id = (vars(Clock)[name].__set__ for name in Clock.__slots__)


def trusted_clock(number: int, timestamp: int | None, id: str | None, parent_id: str | None) -> Clock:
    """Of values that are known to be right, in a third of the constructor's time."""
    clock = object.__new__(Clock)
    _set_number(clock, number)
    _set_timestamp(clock, timestamp)
    _set_id(clock, id)
    _set_parent_id(clock, parent_id)
    return clock
