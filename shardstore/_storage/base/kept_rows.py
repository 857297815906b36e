"""The rows that the archive's blocks become."""

from collections.abc import Mapping

from shardstore._core.kept.archive import KeptBlock, replaced
from shardstore._core.schema import Schema
from shardstore._model.values.codec import packer
from shardstore._storage.base import rows
from shardstore._storage.base.rows import NUMBER_BYTES, Rows, history_stem, space_of


class KeptRows:
    """Takes blocks in order, a few at a time, and then gives all their rows sorted."""

    def __init__(self, schemas: list[Schema], ids: Mapping[str, int]) -> None:
        self._schemas = schemas
        self._ids = ids
        self._rows: dict[bytes, bytes] = {}

    def __len__(self) -> int:
        return len(self._rows)

    def take(self, block: KeptBlock) -> None:
        found, packed, number = self._rows, packer(), block.link.number
        for store, closed in block.closed.items():
            space = self._space(rows.CLOSED, store)
            for key, old in closed.by_key.items():
                found[space + key.encode()] = packed([number, old])
        if block.history is None:
            return
        for link in filter(None, (block.anchor, block.link)):
            found[rows.block_key(link.number)] = packed(link.to_wire())
        ending = number.to_bytes(NUMBER_BYTES)
        for store, applied in block.history.items():
            space = self._space(rows.HISTORY, store)
            for key, old in replaced(applied.merged(), self._schemas[store].appends).items():
                found[history_stem(space, key) + ending] = packed(old)

    def in_order(self) -> Rows:
        keys = sorted(self._rows)
        return keys, list(map(self._rows.__getitem__, keys))

    def _space(self, kind: bytes, store: int) -> bytes:
        return space_of(kind, self._ids[self._schemas[store].name])
