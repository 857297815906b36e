"""Which period of a window a key is in."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

_ID_DIGITS_MAX = 19  # no timestamp reaches a longer id
EVERY_PERIOD = 10**_ID_DIGITS_MAX - 1


class Drop(NamedTuple):
    """An order to remove a window's periods up to and including the id `closed`."""

    segment: str
    closed: int


def period_id(key: str, segment: str) -> int | None:
    own, _, rest = key.partition(":")
    text = rest.partition(":")[0]
    is_id = own == segment and len(text) <= _ID_DIGITS_MAX and text.isascii() and text.isdigit()
    return int(text) if is_id and (text == "0" or not text.startswith("0")) else None


def is_dropped(key: str, drops: Sequence[Drop]) -> bool:
    segment = key.partition(":")[0]
    return any(
        segment == own and (number := period_id(key, own)) is not None and number <= closed
        for own, closed in drops
    )


def key_of_each_period(segment: str, first_key: Callable[[str, str], str | None]) -> Iterator[str]:
    """Skips from period to period. `first_key` gives the least key from a start up to a stop."""
    start = f"{segment}:0"
    while (key := first_key(start, f"{segment}::")) is not None:  # a colon comes just after 9
        yield key
        period, colon, _ = key[len(segment) + 1 :].partition(":")
        start = f"{segment}:{period};" if colon else key + "\0"  # and a semicolon after a colon
