"""The value of a key in an `append` store, and the size of any stored value."""

from __future__ import annotations


class Appended:
    """The first `length` items of a list that the key's versions share, so appending stays linear."""

    __slots__ = ("items", "length", "size")

    def __init__(self, items: list[object], length: int, size: int) -> None:
        self.items = items
        self.length = length
        self.size = size

    @classmethod
    def of(cls, items: list[object]) -> Appended:
        return cls(items, len(items), sum(map(_item_size, items)))

    def plus(self, item: object) -> Appended:
        items = self.items
        if len(items) == self.length:
            items.append(item)
        elif items[self.length] is not item and not (type(item) is int and items[self.length] == item):
            # An undone or failed block went on from here, and its readers may still hold the list.
            items = items[: self.length]
            items.append(item)
        return Appended(items, self.length + 1, self.size + _item_size(item))


def utf8_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())


def value_size(value: object) -> int:
    """The bytes that a stored value counts toward `max_bytes`."""
    if isinstance(value, int):
        bits = value.bit_length()
        return 8 if bits <= 64 else (bits + 7) // 8
    if isinstance(value, bytes):
        return len(value)
    if isinstance(value, str):
        return utf8_size(value)
    if isinstance(value, float):
        return 8
    if isinstance(value, Appended):
        return value.size
    characters = len(str(value).lstrip("-"))
    return 8 if characters < 20 else (characters * 5 + 11) // 12  # a decimal digit holds 5/12 of a byte


def _item_size(item: object) -> int:
    """An empty item takes room too, so it must count toward the limits."""
    return value_size(item) or 1
