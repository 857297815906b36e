"""Prometheus metrics, read from the database's own counts at each scrape."""

from collections.abc import Iterator
from typing import Any

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from shardstore._node.health.document import status_document
from shardstore._node.hub import Hub

_COMMIT_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics(Collector):
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._stats: dict[str, Any] | None = None
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self.observe_commit = Histogram(
            "shardstore_commit_seconds",
            "From submitting a block to publishing it.",
            buckets=_COMMIT_BUCKETS,
            registry=self._registry,
        ).observe
        self._registry.register(self)

    def render(self, stats: dict[str, Any] | None) -> bytes:
        """`stats` is `None` while the database is down."""
        self._stats = stats
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        stats, hub = self._stats, self._hub
        yield GaugeMetricFamily("shardstore_up", "Whether the database is open.", stats is not None)
        yield GaugeMetricFamily("shardstore_connections", "Connected clients.", len(hub.peers))
        yield CounterMetricFamily("shardstore_recoveries", "Times that the database stopped.", hub.recoveries)
        yield from _of_status(status_document(hub.monitor, stats), hub.monitor.activity.reorg_count)
        if stats is None:
            return
        if stats["head"] is not None:
            yield GaugeMetricFamily("shardstore_head_block", "The number of the head.", stats["head"])
        yield GaugeMetricFamily(
            "shardstore_queued_blocks", "Blocks not yet published.", stats["queued_blocks"]
        )
        depth = GaugeMetricFamily("shardstore_mailbox_depth", "Messages not yet answered.", labels=["shard"])
        for number, shard in enumerate(stats["shards"]):
            depth.add_metric([str(number)], shard["mailbox_depth"])
        yield depth
        labels = ["store", "shard"]
        families = {
            "writes": CounterMetricFamily("shardstore_writes", "Writes since opening.", labels=labels),
            "keys": GaugeMetricFamily("shardstore_keys", "Keys held.", labels=labels),
            "bytes": GaugeMetricFamily(
                "shardstore_bytes", "Bytes that count toward max_bytes.", labels=labels
            ),
        }
        for field, family in families.items():
            for name, store in stats["stores"].items():
                for number, shard in enumerate(store["shards"]):
                    family.add_metric([name, str(number)], shard[field])  # type: ignore[attr-defined]
            yield family


def _of_status(status: dict[str, Any], reorgs: int) -> Iterator[Metric]:
    """What is not known is left out, since 0 would say that all is well."""
    head, memory, cache = status["head"] or {}, status["memory"], status["cache"]
    for name, meaning, value in (
        ("ready", "Whether /readyz answers 200.", status["ready"]),
        ("chain_head_block", "The chain's head, as last seen.", status["chain_head"]),
        ("target_block", "The last block to index for now.", status["target_block"]),
        ("lag_blocks", "Blocks up to the target that are not indexed.", status["lag_blocks"]),
        ("lag_seconds", "Their chain time, plus the time since the head moved.", status["lag_seconds"]),
        ("head_timestamp_seconds", "The time of the last indexed block.", head.get("timestamp")),
        ("stale_stores", "Stores that other code has filled.", len(status["stale_stores"])),
        ("memory_bytes", "Memory that keys and values take.", memory["bytes"]),
        ("memory_budget_bytes", "Memory that keys and values may take.", memory["budget_bytes"]),
    ):
        if value is not None:
            yield GaugeMetricFamily(f"shardstore_{name}", meaning, value)
    yield CounterMetricFamily("shardstore_reorgs", "Times that blocks were undone.", reorgs)
    yield CounterMetricFamily("shardstore_cache_hits", "Entries read from the RPC cache.", cache["hits"])
    yield CounterMetricFamily("shardstore_cache_misses", "Entries fetched and added to it.", cache["misses"])
    endpoints, sinks = status["endpoints"], [one | {"up": one["error"] is None} for one in status["sinks"]]
    for kind, name, meaning, label, rows, field in (
        (CounterMetricFamily, "rpc_requests", "HTTP requests sent.", "endpoint", endpoints, "requests"),
        (CounterMetricFamily, "rpc_errors", "Requests that failed.", "endpoint", endpoints, "errors"),
        (GaugeMetricFamily, "rpc_up", "Whether the endpoint is of use.", "endpoint", endpoints, "working"),
        (GaugeMetricFamily, "sink_lag_blocks", "Indexed blocks that it lacks.", "sink", sinks, "lag_blocks"),
        (GaugeMetricFamily, "sink_up", "0 while its last try has failed.", "sink", sinks, "up"),
    ):
        family = kind(f"shardstore_{name}", meaning, labels=[label])
        for row in rows:
            if row[field] is not None:
                family.add_metric([row["name"]], row[field])
        yield family
