"""What the answers of the data routes share: their block, and a bound on their size."""

from collections.abc import AsyncGenerator, Sequence
from typing import Any

from starlette.responses import JSONResponse, Response

from shardstore._api.table import Table, View
from shardstore._node.protocol import REPLY_BYTES
from shardstore.errors import LimitError

WHOLE_ANSWER_BYTES_MAX = 32 << 20
_KEYS_OF_A_READ = 32  # each value may take 10 MiB, so the size is looked at between reads


def answer(view: View, **fields: object) -> Response:
    return JSONResponse({"block": view.clock and view.clock.number, "position": view.position, **fields})


class Items:
    """The list of an answer."""

    def __init__(self, limit: int) -> None:
        self.listed: list[dict[str, Any]] = []
        self._limit = limit
        self._size = 0

    @property
    def is_full(self) -> bool:
        """For an answer that has a next page."""
        return len(self.listed) >= self._limit or self._size > REPLY_BYTES

    @property
    def room(self) -> int:
        return self._limit - len(self.listed)

    def add(self, item: dict[str, Any]) -> None:
        self.listed.append(item)
        self._size += len(str(item))

    def add_or_refuse(self, item: dict[str, Any]) -> None:
        """For an answer that must be whole."""
        if self._size > WHOLE_ANSWER_BYTES_MAX:
            raise LimitError(
                f"the values take over {WHOLE_ANSWER_BYTES_MAX >> 20} MiB. "
                f"Ask for at most {len(self.listed)} at a time."
            )
        self.add(item)


async def values_of(table: Table[Any], keys: Sequence[str], closed: bool) -> AsyncGenerator[tuple[str, Any]]:
    for at in range(0, len(keys), _KEYS_OF_A_READ):
        some = keys[at : at + _KEYS_OF_A_READ]
        for entry in zip(some, await table.get_many(some, closed=closed), strict=True):
            yield entry
