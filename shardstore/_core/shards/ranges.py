"""Ranges of keys, and the pages that they are read in."""

from __future__ import annotations

from itertools import takewhile
from typing import NamedTuple

Entries = tuple[list[str], list[object]]  # keys, and their values


def prefix_end(prefix: str) -> str | None:
    """The least text above everything that starts with `prefix`, or `None` if there is none."""
    stem = prefix.rstrip("\U0010ffff")
    if not stem:
        return None
    code = ord(stem[-1]) + 1
    return stem[:-1] + chr(0xE000 if code == 0xD800 else code)  # surrogates cannot be packed


class KeyRange(NamedTuple):
    start: str = ""
    stop: str | None = None
    reverse: bool = False
    limit: int | None = None

    def past(self, key: str) -> KeyRange:
        """What is left once `key` has been passed."""
        return self._replace(stop=key) if self.reverse else self._replace(start=key + "\0")

    def before(self, rest: KeyRange | None) -> KeyRange:
        """What has been passed once only `rest` is left."""
        if rest is None:
            return self
        return self._replace(start=rest.stop or "") if self.reverse else self._replace(stop=rest.start)

    def within(self, other: KeyRange) -> KeyRange:
        stops = [stop for stop in (self.stop, other.stop) if stop is not None]
        return self._replace(start=max(self.start, other.start), stop=min(stops, default=None))

    def shared_prefix(self) -> str:
        """Text that every key in the range starts with."""
        if self.stop is None:
            return ""
        if self.stop == prefix_end(self.start):
            return self.start
        shared = takewhile(lambda pair: pair[0] == pair[1], zip(self.start, self.stop, strict=False))
        return "".join([own for own, _ in shared])

    def holds(self, key: str) -> bool:
        return self.start <= key and (self.stop is None or key < self.stop)


def prefix_range(prefix: str) -> KeyRange:
    return KeyRange(prefix, prefix_end(prefix))


class Page(NamedTuple):
    """It may be short or empty. `rest` is what is still to be read, or `None` at the end."""

    keys: list[str]
    values: list[object]
    rest: KeyRange | None
