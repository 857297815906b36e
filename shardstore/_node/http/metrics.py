"""Prometheus metrics, read from the database's own counts at each scrape."""

from collections.abc import Iterator
from typing import Any

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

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
