"""Consecutive blocks whose writes to a store are applied as one: only each key's last value is set.

A worker has applied the blocks to its copy, so it knows that they succeed and what they come to. Each block's
own changes are worked out only if someone needs them, as an undo or a view between two of the blocks does.
"""

from collections.abc import Callable, Sequence
from itertools import groupby

from shardstore._core.schema import Schema
from shardstore._core.shards.periods import Drop
from shardstore._core.shards.windows import OpenPeriods
from shardstore._core.structures import Batch, Changes, Counts, ShardMaps


class Bundle:
    """It is open until it has its `net` changes. Until then, the maps are as before its first block."""

    def __init__(self, schema: Schema, shards: int) -> None:
        self.shares: list[Share] = []
        self.net: Changes | None = None
        self._schema = schema
        self._shards = shards

    def apply_each(self, maps: ShardMaps, periods: OpenPeriods) -> list[Changes]:
        """Applies its blocks one by one, which ends the bundle: its shares are then ordinary changes."""
        shares, self.shares = self.shares, []
        applied = [
            maps.apply(share.batch(), periods.take_closed(share.drops) if share.drops else ())
            for share in shares
        ]
        for share, changes in zip(shares, applied, strict=True):
            share.changes = changes
        return applied

    def expand(self) -> None:
        """No key but those of the net changes takes part in the blocks, so they can be applied aside."""
        assert self.net is not None
        _, keys, olds, _ = self.net.columns()
        maps = ShardMaps(self._schema, self._shards)
        maps.load(tuple(keys), tuple(olds))
        self.apply_each(maps, OpenPeriods(maps))


class Share:
    """One block's part in a bundle. It stands in for that block's changes.

    For a store with `keep_closed`, the worker tells what the block `closed`, so that keeping those values
    does not take the changes of the whole bundle.
    """

    __slots__ = ("batch", "bundle", "changes", "closed", "drops", "seq")

    def __init__(
        self, bundle: Bundle, seq: int, batch: Callable[[], Batch], drops: Sequence[Drop] | None
    ) -> None:
        self.bundle, self.seq, self.batch, self.drops = bundle, seq, batch, drops
        self.changes: Changes | None = None
        self.closed: dict[str, object] | None = None

    def merged(self) -> Changes:
        if self.changes is None:
            self.bundle.expand()
        assert self.changes is not None
        return self.changes

    def counts(self) -> list[Counts]:
        return self.merged().counts()


def resolved(steps: list[Changes | Share]) -> list[Changes]:
    """One store's steps, in either order, as the maps have taken them.

    So an open bundle is left out, and one that is whole among them stands as its net changes.
    """
    found: list[Changes] = []
    for bundle, run in groupby(steps, lambda step: step.bundle if isinstance(step, Share) else None):
        own = list(run)
        if bundle is None or not bundle.shares or (bundle.net is not None and len(own) < len(bundle.shares)):
            found += [step.merged() for step in own]
        elif bundle.net is not None:
            found.append(bundle.net)
    return found
