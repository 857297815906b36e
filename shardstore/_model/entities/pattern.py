"""An entity's pattern, and the keys that it matches."""

import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from shardstore._model.checks import shown
from shardstore.errors import InputError

# The values of a row's placeholders, which are its primary key.
RowKey = tuple[Any, ...]

_SEGMENT = re.compile(r"\{(?P<name>[^{}:]*)(?::(?P<type>[^{}]*))?\}(?=:|\Z)|[^:]*")
_INTEGER = "(-?[0-9]+)"
_TEXT = "([^:]*)"
_INT64_DIGITS = 19


class Placeholder(NamedTuple):
    name: str
    is_integer: bool


class Pattern:
    """Each of its `segments` is literal text or a `Placeholder`."""

    def __init__(self, text: str, place: str) -> None:
        if not text:
            raise InputError(f"{place}: the pattern is empty. Give a key, such as 'pool:{{address}}'.")
        self.segments: list[str | Placeholder] = []
        start = 0
        while start <= len(text) and (segment := _SEGMENT.match(text, start)):
            self.segments.append(_parsed(segment, f"{place}: in the pattern {shown(text)},"))
            start = segment.end() + 1
        self.placeholders = [one for one in self.segments if isinstance(one, Placeholder)]
        self.prefix = text.partition("{")[0]  # of every key that matches
        self._integers = [at for at, one in enumerate(self.placeholders) if one.is_integer]
        self._expression = ":".join(
            re.escape(one) if isinstance(one, str) else _INTEGER if one.is_integer else _TEXT
            for one in self.segments
        )

    def matches(self, keys: Collection[str], suffix: str | None) -> tuple[list[str], list[RowKey]]:
        """The keys that are the pattern and then `suffix`, and the row of each."""
        ending = "" if suffix is None else f":{suffix}"
        candidates = [key for key in keys if key.endswith(ending)] if ending else keys
        found = list(
            filter(None, map(re.compile(self._expression + re.escape(ending)).fullmatch, candidates))
        )
        matched, rows = [one.string for one in found], list(map(re.Match.groups, found))
        if not (self._integers and rows):
            return matched, rows
        columns: list[Sequence[Any]] = list(zip(*rows, strict=True))
        for at in self._integers:
            is_short = max(map(len, columns[at])) < _INT64_DIGITS
            columns[at] = list(map(int if is_short else _int64, columns[at]))
        rows = list(zip(*columns, strict=True))
        if any(None in columns[at] for at in self._integers):
            matched = [key for key, row in zip(matched, rows, strict=True) if None not in row]
            rows = [row for row in rows if None not in row]
        return matched, rows


def _parsed(segment: re.Match[str], place: str) -> str | Placeholder:
    name, kind = segment["name"], segment["type"]
    if name is None:
        if "{" in segment[0] or "}" in segment[0]:
            raise InputError(
                f"{place} {shown(segment[0])} has a brace. A placeholder is a whole segment between colons, "
                "as in 'pool:{address}' or 'tick:{index:int}'."
            )
        return segment[0]
    if not name or name != name.strip() or kind not in (None, "int"):
        raise InputError(f"{place} {shown(segment[0])} is no placeholder. Write {{name}} or {{name:int}}.")
    return Placeholder(name, kind is not None)


def _int64(text: str) -> int | None:
    """`int` alone would refuse a few thousand leading zeros."""
    digits = text.lstrip("-0") or "0"
    if len(digits) > _INT64_DIGITS:
        return None
    number = -int(digits) if text[0] == "-" else int(digits)
    return number if -(2**63) <= number < 2**63 else None
