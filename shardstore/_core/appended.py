"""The value of a key in an `append` store."""


class Appended:
    """The first `length` items of a list that the key's versions share, so appending stays linear."""

    def __init__(self, items: list[object], length: int, size: int) -> None:
        self.items = items
        self.length = length
        self.size = size

    def plus(self, item: object, item_size: int) -> "Appended":
        items = self.items
        if len(items) == self.length:
            items.append(item)
        elif items[self.length] is not item:
            # An undone or failed block went on from here, and its readers may still hold the list.
            items = items[: self.length]
            items.append(item)
        return Appended(items, self.length + 1, self.size + item_size)
