"""Turns Solidity's names into ones that Python and SQL take, each only once."""

import builtins
import keyword
import re
from collections.abc import Iterable

_LENGTH_MAX = 48  # SQL's 63 bytes, with room for a suffix


def snake_case(name: str, otherwise: str) -> str:
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", "_", name)
    plain = "_".join(re.findall(r"[a-z0-9]+", spaced.lower()))[:_LENGTH_MAX]
    return plain if plain[:1].isalpha() else f"{otherwise}_{plain}".rstrip("_")


def camel_case(snake: str) -> str:
    return "".join(word.capitalize() for word in snake.split("_"))


class Names:
    """One namespace."""

    def __init__(self, taken: Iterable[str], *, is_global: bool = False) -> None:
        self._taken = {*taken, *keyword.kwlist, *(vars(builtins) if is_global else ())}

    def new(self, wanted: str, companion: str = "") -> str:
        """The name with `companion` appended is kept free too."""
        name, count = wanted, 1
        while not self._taken.isdisjoint([name, name + companion]):
            count += 1
            name = f"{wanted}_" if keyword.iskeyword(wanted) and count == 2 else f"{wanted}_{count}"
        self._taken.update([name, name + companion])
        return name
