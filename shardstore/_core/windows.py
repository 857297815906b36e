"""Finding the keys of closed windows without looking at those of open ones."""

from heapq import heappop, heappush
from typing import Final

_ID_DIGITS_MAX: Final = 19  # no timestamp reaches a longer id

# A window's segment, and the highest id that is closed.
Drop = tuple[str, int]


def window_id(key: str, prefix: str) -> int:
    """The id in a key that starts with `prefix`, which is `segment:`; -1 if it has none."""
    end = key.find(":", len(prefix))
    text = key[len(prefix) : end if end >= 0 else len(key)]
    is_id = len(text) <= _ID_DIGITS_MAX and text.isascii() and text.isdigit()
    return int(text) if is_id and (text == "0" or not text.startswith("0")) else -1


def is_dropped(key: str, drops: list[Drop]) -> bool:
    for segment, closed in drops:
        prefix = segment + ":"
        if key.startswith(prefix) and 0 <= window_id(key, prefix) <= closed:
            return True
    return False


class OpenIds:
    """The ids under one window's segment that keys were created in and that have not been dropped."""

    def __init__(self, segment: str) -> None:
        self.prefix = segment + ":"
        self._heap: list[int] = []
        self._known: set[int] = set()
        self._latest = ":"  # the prefix of the id noted last; most new keys share it

    def note(self, key: str) -> None:
        """`key` starts with `prefix`."""
        if key.startswith(self._latest):
            return
        number = window_id(key, self.prefix)
        if number >= 0:
            self._latest = f"{self.prefix}{number}:"
            if number not in self._known:
                self._known.add(number)
                heappush(self._heap, number)

    def take_closed(self, closed: int) -> list[int]:
        taken: list[int] = []
        while self._heap and self._heap[0] <= closed:
            number: int = heappop(self._heap)
            self._known.remove(number)
            self._latest = ":"
            taken.append(number)
        return taken
