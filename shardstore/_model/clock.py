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
        number, timestamp, own, parent = self.number, self.timestamp, self.id, self.parent_id
        are_numbers_plain = type(number) is type(timestamp) is int and not (number | timestamp) >> 63
        if are_numbers_plain and type(own) is type(parent) is str and own.isascii() and parent.isascii():
            return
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
