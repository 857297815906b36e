"""Reads JSON values of any size from a stream, by taking large arrays an item at a time."""

import codecs
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

from shardstore.errors import InputError
from shardstore.evm._files.batch import File
from shardstore.evm._files.content import CHUNK_BYTES, RECORD_BYTES_MAX
from shardstore.evm._files.lines import too_long
from shardstore.evm._files.spool import Extent, Spool

_BITS_AS_MARKS = str.maketrans("01", " .")


def _put_member(members: dict[str, Any], key: str, value: Any) -> None:
    """A repeated key keeps each of its values, under spellings that have the same plain name."""
    if (first := members.setdefault(key, value)) is not value and first != value:
        members[key + f"{len(members):b}".translate(_BITS_AS_MARKS)] = value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        members = {}
        for key, value in pairs:
            _put_member(members, key, value)
    return members


# Fractions stay text, so that a rounded number can be told from a whole one.
DECODER = json.JSONDecoder(parse_float=str, object_pairs_hook=_object)

_DEPTH_MAX = 64
_SPACE = re.compile(r"[ \t\r\n\ufeff\x1e]*")
_MARKS = frozenset('{}[],:"')
_LONGEST_TOKEN = len("-Infinity") + 1
# Tiny values take many times their text in memory, or in time.
_VALUES_MAX = 2_000_000
_SHORTEST_LOG = 40


@dataclass(frozen=True, slots=True)
class LongList:
    """An array within an object. Its items wait on disk, since a later key may name their block."""

    parts: list[Extent]
    count: int

    def __len__(self) -> int:
        return self.count


LISTS = (list, LongList)


class _Unfinished(Exception):
    """The value goes on past the text that has been read."""


class JsonText:
    def __init__(self, file: File, blocks: Iterator[bytes], line: int, spool: Spool) -> None:
        self._spool = spool
        self._file = file
        self._blocks = codecs.iterdecode(blocks, "utf-8", "replace")
        self._text = ""
        self._at = self._start = 0
        self._is_whole = False
        self._line = line
        self._counted = 0
        # Of the record that is being read, without the items of its long lists.
        self._characters = self._values = 0

    def values(self) -> Iterator[tuple[Any, int]]:
        """Each value with its first line. An array's items come in its place, as do a large reply's."""
        while self._next_character():
            yield from self._items(0)
            self._take(",")
            self._spool.clear()

    def items(self, items: list[Any] | LongList) -> Iterator[Any]:
        """A long list can be read until the next value is."""
        if isinstance(items, LongList):
            return chain.from_iterable(map(self._spool.get, items.parts))
        return iter(items)

    def _line_at(self, at: int) -> int:
        text, start = self._text, self._counted
        # Finding is many times faster than counting, and a node's reply is one long line.
        for end in "\n\r":
            if (first := text.find(end, start, at)) >= 0:
                self._line += text.count(end, first, at)
                break
        self._counted = at
        return self._line

    def _read(self, size: int) -> None:
        """Makes `size` characters available, if the file has them."""
        self._line_at(self._at)
        parts = [self._text[self._at :]]
        available = len(parts[0])
        while available < size and not self._is_whole:
            parts.append(next(self._blocks, ""))
            self._is_whole = not parts[-1]
            available += len(parts[-1])
        self._text, self._at, self._counted = "".join(parts), 0, 0

    def _next_character(self) -> str:
        while True:
            if (mark := self._text[self._at : self._at + 1]) in _MARKS:
                return mark
            if space := _SPACE.match(self._text, self._at):
                self._at = space.end()
            if self._at < len(self._text) or self._is_whole:
                return self._text[self._at : self._at + 1]
            self._read(1)

    def _take(self, mark: str) -> bool:
        found = self._next_character() == mark
        self._at += found
        return found

    def _damaged(self, problem: str, at: int, cut_off: bool = False) -> InputError:
        if cut_off or not self._text[at:].strip():
            message = "the file is cut off within a JSON value. Export or download it again."
        else:
            near = self._text[max(at - 20, 0) : at + 20]
            message = f"this is not valid JSON ({problem}) near {near!r}. Correct it, or export it again."
        return self._file.error(message, self._line_at(min(at, len(self._text.rstrip()))))

    def _expect(self, mark: str) -> None:
        if not self._take(mark):
            raise self._damaged(f"expecting {mark!r}", self._at)

    def _attempt(self) -> Any:
        try:
            value, end = DECODER.raw_decode(self._text, self._at)
        except json.JSONDecodeError as error:
            unfinished = error.msg.startswith("Unterminated") or error.pos > len(self._text) - _LONGEST_TOKEN
            if unfinished and not self._is_whole:
                raise _Unfinished from None
            raise self._damaged(error.msg, error.pos, error.msg.startswith("Unterminated")) from None
        except (RecursionError, ValueError):
            raise self._damaged("nested too deeply, or a number too long", self._at) from None
        if end == len(self._text) and not self._is_whole:
            raise _Unfinished
        self._characters += end - self._at
        self._start = self._at
        self._at = end
        return value

    def _value(self, size_max: int) -> Any:
        self._next_character()
        while True:
            try:
                return self._attempt()
            except _Unfinished:
                available = len(self._text) - self._at
                if available >= size_max:
                    raise
                self._read(min(2 * available + 1, size_max))

    def _whole_value(self) -> Any:
        try:
            return self._value(RECORD_BYTES_MAX)
        except _Unfinished:
            raise too_long(self._file, self._line_at(self._at)) from None

    def _items(self, depth: int) -> Iterator[tuple[Any, int]]:
        opening = self._next_character()
        line = self._line_at(self._at)
        if depth > _DEPTH_MAX:
            raise self._damaged("nested too deeply", self._at)
        if self._take("["):
            while not self._take("]"):
                yield from self._items(depth + 1)
                if self._next_character() != "]":
                    self._expect(",")
            return
        self._characters = self._values = 0
        try:
            value = self._value(CHUNK_BYTES)
        except _Unfinished:
            if opening == "{":
                yield from self._reply(depth, line)
                return
            value = self._whole_value()
        yield value, line

    def _reply(self, depth: int, line: int) -> Iterator[tuple[Any, int]]:
        """A large object. A JSON-RPC reply's result needs no other key, so it is given as it comes."""
        members: dict[str, Any] = {}
        for key in self._keys():
            if key == "result" and members.keys() - {"id"} == {"jsonrpc"} and self._next_character() == "[":
                yield from self._items(depth + 1)
                members[key] = []
            else:
                _put_member(members, key, self._nested(depth + 1, line))
        yield members, line

    def _keys(self) -> Iterator[str]:
        self._expect("{")
        while not self._take("}"):
            if self._next_character() != '"':
                raise self._damaged("expecting a key", self._at)
            key = self._whole_value()
            self._expect(":")
            yield key
            if self._next_character() != "}":
                self._expect(",")

    def _nested(self, depth: int, line: int) -> Any:
        """A value within a large object."""
        opening = self._next_character()
        try:
            value = self._value(CHUNK_BYTES)
            self._values += 1 + (self._text.count(",", self._start, self._at) if opening in "[{" else 0)
        except _Unfinished:
            if depth > _DEPTH_MAX and opening in "[{":
                raise self._damaged("nested too deeply", self._at) from None
            if opening == "[":
                value = self._long_list(depth, line)
            elif opening == "{":
                value = {}
                for key in self._keys():
                    _put_member(value, key, self._nested(depth + 1, line))
            else:
                value = self._whole_value()
        if self._characters > RECORD_BYTES_MAX or self._values > _VALUES_MAX:
            raise too_long(self._file, line)
        return value

    def _long_list(self, depth: int, line: int) -> LongList:
        parts, part, count, size = [], [], 0, 0
        self._expect("[")
        while not self._take("]"):
            characters, values = self._characters, self._values
            part.append(self._nested(depth + 1, line))
            count += 1
            size += (own := self._characters - characters)
            if own >= _SHORTEST_LOG:
                self._characters, self._values = characters, values
            else:
                self._characters += 1
            if size > CHUNK_BYTES:
                parts.append(self._put(part))
                part, size = [], 0
            if self._next_character() != "]":
                self._expect(",")
        return LongList([*parts, self._put(part)], count)

    def _put(self, items: list[Any]) -> Extent:
        try:
            return self._spool.put(items)
        except RecursionError:
            raise self._damaged("nested too deeply", self._at) from None
