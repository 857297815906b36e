"""Ranges of keys, and the pages that they are read in."""

from __future__ import annotations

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


class Page(NamedTuple):
    """It may be short or empty. `rest` is what is still to be read, or `None` at the end."""

    keys: list[str]
    values: list[object]
    rest: KeyRange | None
