"""The status document, which `/v1/status` gives and the metrics are made from."""

import importlib.metadata
from functools import cache
from typing import Any

from shardstore._actors.coordinator import Coordinator
from shardstore._node.health.monitor import Monitor


@cache
def _version() -> str | None:
    try:
        return importlib.metadata.version("shardstore")
    except importlib.metadata.PackageNotFoundError:
        return None


def status_document(monitor: Monitor, stats: dict[str, Any] | None) -> dict[str, Any]:
    """`stats` is `None` while the database is down."""
    health, report = monitor.health(), monitor.report
    engine = monitor.database and monitor.database.engine
    head, figures = engine and engine.published.head, health.figures
    shares = monitor.run.profile.time_shares() if monitor.run else {}
    return {
        "version": _version(),
        "ready": health.is_ready,
        "state": health.state,
        "reasons": [reason.in_full() for reason in health.reasons],
        "head": head and {"number": head.number, "timestamp": head.timestamp, "id": head.id},
        "first_block": figures.first_block,
        "chain_head": figures.chain_head,
        "target_block": figures.target_block,
        "lag_blocks": figures.lag_blocks,
        "lag_seconds": figures.lag_seconds,
        "share_done": figures.share_done,
        "seconds_left": figures.seconds_left,
        "blocks_per_second": figures.blocks_per_second,
        "writes_per_second": monitor.activity.writes_per_second(),
        "reorgs": list(monitor.activity.reorgs),
        "stale_stores": list(engine.notes.get("stale", ())) if engine else [],
        "modules": [
            {
                "name": step.module.name,
                "kind": "map" if step.module.store is None else "store",
                "inputs": [name for name in step.inputs if name != "out"],
                "time_share": shares.get(step.module.name),
            }
            for step in monitor.steps or ()
        ],
        "endpoints": [
            {
                "name": one.name,
                "requests": one.requests,
                "errors": one.errors,
                "working": monitor.patience.problem_of(one) is None,
            }
            for one in report.endpoints.values()
        ],
        "cache": {"hits": report.cache_hits, "misses": report.cache_misses},
        "sinks": [
            {"name": one.name, "lag_blocks": engine and one.lag_blocks(engine), "error": one.error}
            for one in monitor.sinks
        ],
        "memory": _memory(monitor, stats),
    }


def _memory(monitor: Monitor, stats: dict[str, Any] | None) -> dict[str, int | None]:
    """A state without a folder has no budget, and all its keys and values are in memory."""
    if monitor.database is None or stats is None or not isinstance(monitor.database.coordinator, Coordinator):
        return {"bytes": None, "budget_bytes": None}  # it is down, or its folder is only being read
    measure = getattr(monitor.database.coordinator.shards, "memory", None)
    used, budget = measure() if measure else (stats["bytes"], None)
    return {"bytes": used, "budget_bytes": budget}
