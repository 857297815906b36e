"""Counts of keys, bytes and writes, by store and shard."""

from typing import Any

from shardstore._model.store import Catalog

# A store, a shard, and its growth in keys, bytes and writes.
Growth = tuple[int, int, int, int, int]


class Ledger:
    def __init__(self, catalog: Catalog, shards: int) -> None:
        self._catalog = catalog
        self._counts = [[[0, 0, 0] for _ in range(shards)] for _ in catalog.stores]
        self.tip_bytes = [0] * len(catalog.stores)  # with the steps that are not yet published

    def accept(self, growth: list[Growth]) -> None:
        for store, _, _, size, _ in growth:
            self.tip_bytes[store] += size

    def publish(self, growth: list[Growth]) -> None:
        for store, shard, keys, size, writes in growth:
            counts = self._counts[store][shard]
            counts[0] += keys
            counts[1] += size
            counts[2] += writes

    def forget_writes(self) -> None:
        for shards in self._counts:
            for counts in shards:
                counts[2] = 0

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
            for store, shards in zip(self._catalog.stores, self._counts, strict=True)
        }
        shards = []
        for number, depth in enumerate(mailbox_depths):
            own = _summed([by_shard[number] for by_shard in self._counts])
            share = own["writes"] / total["writes"] if total["writes"] else 0.0
            shards.append({**own, "write_share": share, "mailbox_depth": depth})
        return {**total, "stores": stores, "shards": shards}


def _summed(rows: list[list[int]]) -> dict[str, int]:
    return {name: sum(row[at] for row in rows) for at, name in enumerate(("keys", "bytes", "writes"))}
