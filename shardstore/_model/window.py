"""Keys that expire with block time."""

import re
from dataclasses import dataclass

from shardstore._model.checks import plain_text, shown, whole_number
from shardstore._model.clock import Clock
from shardstore.errors import BlockError, InputError

_ID = re.compile(r"0|[1-9][0-9]{0,18}")


@dataclass(frozen=True, slots=True)
class Window:
    """Keys `segment:id` and `segment:id:...`, where `id` counts periods of `seconds`.

    A store that declares the window keeps the newest `keep` periods, and drops older ones
    before each block's own writes.
    """

    segment: str
    seconds: int
    keep: int = 1

    def __post_init__(self) -> None:
        segment = plain_text("a window's segment", self.segment)
        if not segment or ":" in segment:
            raise InputError(
                f"window {shown(segment)}: give one key segment with no colon, such as 'TokenHourData'."
            )
        object.__setattr__(self, "segment", segment)
        for name in ("seconds", "keep"):
            number = whole_number(f"window {segment!r}: {name}", getattr(self, name), 1)
            object.__setattr__(self, name, number)

    def id(self, clock: Clock) -> int:
        """The period that the block falls in: `timestamp // seconds`."""
        if clock.timestamp is None:
            raise BlockError(
                f"block {clock.number} has no timestamp, which window {self.segment!r} needs. "
                "Use a source that has block times."
            )
        return clock.timestamp // self.seconds

    def key(self, clock: Clock, *rest: str | int) -> str:
        """The key `segment:id:rest...` in the block's period."""
        return ":".join([self.segment, str(self.id(clock)), *map(str, rest)])


def period_id(text: str | None) -> int | None:
    """The period that a key's second segment names, if it names one."""
    return int(text) if text is not None and _ID.fullmatch(text) else None
