"""The values that a batch found. They are logged for a store with cold keys, so that replaying reads few."""

from decimal import Decimal

from shardstore._core.blocks.jobs import Applied
from shardstore._core.shards.ranges import Entries
from shardstore._core.structures import Batch, Changes
from shardstore._model.values.codec import pack, unpack

_UNKNOWN = False  # no stored value is a boolean
_SHORT = (int, float, Decimal)


def packed_olds(applied: Applied, batch: Batch, has_drops: bool) -> bytes | None:
    """One for each write. `None` if a prefix or a window removed keys, which hides what they were."""
    if has_drops and (not isinstance(applied, Changes) or applied.dropped):
        return None
    olds, news, sweeps = applied.merged().by_write(batch)
    if sweeps:
        return None
    return pack(
        [
            old if type(old) in _SHORT or (old is None and new is not None) else _UNKNOWN
            for old, new in zip(olds, news, strict=True)
        ]
    )


def known_olds(packed: bytes, batch: Batch) -> Entries:
    """The keys whose values before the batch are known, and those values."""
    keys = [key for _, _, own, _ in batch.calls(0) for key in own]
    first = dict(zip(reversed(keys), reversed(unpack(packed)), strict=True))
    known = [key for key, old in first.items() if old is not _UNKNOWN]
    return known, list(map(first.__getitem__, known))
