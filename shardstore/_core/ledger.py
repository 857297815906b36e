"""Counts of keys, bytes and writes, by store and shard."""

from typing import Any

from shardstore._core.batch import Order
from shardstore._core.changes import Outcome
from shardstore._core.merge import Applied
from shardstore._model.store import Catalog


class _Counts:
    def __init__(self) -> None:
        self.keys = 0
        self.size = 0
        self.writes = 0


class Ledger:
    """A step is accepted when the shards have applied it, and counts in the report once it is published."""

    def __init__(self, catalog: Catalog, shards: int) -> None:
        self._stores = catalog.stores
        self._limits: list[int | None] = [store.max_bytes for store in catalog.stores]
        self._counts = [[_Counts() for _ in range(shards)] for _ in catalog.stores]
        self.tip_bytes = [0] * len(catalog.stores)  # with the steps that are not yet published

    def size_after(self, store: int, applied: Applied) -> int:
        return self.tip_bytes[store] + applied.byte_growth()

    def first_refused(self, by_store: dict[int, Applied], any_size: bool) -> int:
        """The first store in which a write failed or that grew past its limit, or -1."""
        for store, applied in by_store.items():
            limit = self._limits[store]
            if applied.has_failure():
                return store
            if limit is not None and not any_size and self.size_after(store, applied) > limit:
                return store
        return -1

    def accept(self, by_store: dict[int, Applied]) -> None:
        for store, applied in by_store.items():
            self.tip_bytes[store] += applied.byte_growth()

    def publish(self, by_store: dict[int, Applied]) -> None:
        for store, applied in by_store.items():
            for shard, outcome in enumerate(applied.outcomes):
                if outcome is not None:
                    counts = self._counts[store][shard]
                    counts.keys += outcome.key_growth
                    counts.size += outcome.byte_growth
                    counts.writes += outcome.writes

    def forget_writes(self) -> None:
        for shards in self._counts:
            for counts in shards:
                counts.writes = 0

    def report(self, mailbox_depths: list[int]) -> dict[str, Any]:
        total = _summed([counts for shards in self._counts for counts in shards])
        stores = {
            store.name: {
                "policy": store.policy,
                "value_type": store.value_type,
                "max_bytes": store.max_bytes,
                **_summed(shards),
                "shards": [_summed([counts]) for counts in shards],
            }
            for store, shards in zip(self._stores, self._counts, strict=True)
        }
        report: list[dict[str, Any]] = []
        for number, depth in enumerate(mailbox_depths):
            own = _summed([by_shard[number] for by_shard in self._counts])
            share = own["writes"] / total["writes"] if total["writes"] else 0.0
            report.append({**own, "write_share": share, "mailbox_depth": depth})
        return {**total, "stores": stores, "shards": report}


def _summed(rows: list[_Counts]) -> dict[str, int]:
    return {
        "keys": sum(row.keys for row in rows),
        "bytes": sum(row.size for row in rows),
        "writes": sum(row.writes for row in rows),
    }


def only_growth(by_shard: dict[int, Any], shards: int) -> Applied:
    """For an undo or a load, whose shards answer with their growth in keys and bytes alone."""
    outcomes: list[Outcome | None] = [None] * shards
    for shard, (keys, size) in by_shard.items():
        outcomes[shard] = Outcome(0, keys, size, -1, "")
    return Applied(Order([], [], b"", []), outcomes)
