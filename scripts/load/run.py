"""Starts the node and its clients, watches them, and checks the result."""

import asyncio
import multiprocessing
import statistics
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait
from contextlib import suppress
from dataclasses import asdict
from threading import BrokenBarrierError
from typing import Any

import psutil
import uvloop

import shardstore
from benchmarks.servers import durable_node
from load import clients
from load.plan import STORE, Plan, modelled_state

_GRACE_SECONDS = 120
_shared: dict[str, Any] = {}


def _share(start: Any, last_position: Any) -> None:
    _shared.update(start=start, last_position=last_position)


def _play(role: str, plan: Plan, address: str) -> Any:
    async def bounded() -> Any:
        more = [_shared["last_position"]] if role == "subscribe" else []
        async with asyncio.timeout(plan.seconds + _GRACE_SECONDS):
            return await getattr(clients, role)(plan, address, _shared["start"], *more)

    try:
        result = uvloop.run(bounded())
    except BaseException:
        _shared["start"].abort()
        raise
    if role == "write":
        _shared["last_position"].value = result.position.encode()
    return result


def latency_ms(seconds: Sequence[float]) -> dict[str, float]:
    ordered = sorted(seconds)
    shares = {"p50": 0.5, "p99": 0.99, "worst": 1.0} if ordered else {}
    return {
        name: 1e3 * ordered[min(int(share * len(ordered)), len(ordered) - 1)]
        for name, share in shares.items()
    }


async def _final(address: str) -> tuple[dict[str, int], dict[str, Any]]:
    async with shardstore.connect(address) as db:
        return {key: value async for key, value in db[STORE].scan()}, await db.stats()


def run_load(plan: Plan) -> dict[str, Any]:
    context = multiprocessing.get_context("spawn")
    start, last_position = context.Barrier(4, timeout=_GRACE_SECONDS), context.Array("c", 64)
    memory: list[tuple[float, float]] = []
    with (
        ProcessPoolExecutor(3, context, _share, (start, last_position)) as pool,
        durable_node([STORE], plan.shards) as node,
    ):
        roles = [pool.submit(_play, role, plan, node.address) for role in ("write", "read", "subscribe")]
        with suppress(BrokenBarrierError):  # the role that broke it says why, below
            start.wait()
        began, processes = time.monotonic(), [psutil.Process(node.pid), *psutil.Process(node.pid).children()]
        while True:
            done, running = wait(roles, max(0.1, plan.seconds / 600), FIRST_EXCEPTION)
            for role in done:
                role.result()
            memory.append((time.monotonic() - began, sum(one.memory_info().rss for one in processes) / 2**20))
            if not running:
                break
        written, reads, followed = (role.result() for role in roles)
        state, stats = uvloop.run(_final(node.address))
    wanted, elapsed = modelled_state(plan, written.branches), written.commits[-1][0]
    quarters = [memory[len(memory) * at // 4 :][: max(1, len(memory) // 4)] for at in range(4)]
    return {
        "plan": asdict(plan),
        "state_matches_model": state == wanted and all(one.state == wanted for one in followed),
        "blocks": len(written.commits),
        "blocks_undone": written.undid,
        "keys": len(state),
        "blocks_per_second": len(written.commits) / elapsed,
        "writes_per_second": stats["writes"] / elapsed,
        "reads_per_second": len(reads) / plan.seconds,
        "commit_ms": latency_ms([latency for _, latency in written.commits]),
        "read_ms": latency_ms(reads),
        "subscriber_events": sum(one.events for one in followed),
        "subscriber_restarts": sum(one.restarts for one in followed),
        "memory_mib_by_quarter": [statistics.median(size for _, size in quarter) for quarter in quarters],
        "memory_mib_peak": max(size for _, size in memory),
        "shard_write_shares": [shard["write_share"] for shard in stats["shards"]],
        "timeline": _timeline(written.commits, elapsed, stats["writes"] / len(written.commits)),
        "memory_timeline": memory,
    }


def _timeline(
    commits: list[tuple[float, float]], elapsed: float, block_writes: float
) -> list[dict[str, float]]:
    count = max(1, min(int(elapsed), 120))
    spans: list[list[float]] = [[] for _ in range(count)]
    for at, latency in commits:
        spans[min(int(at / elapsed * count), count - 1)].append(latency)
    seconds = elapsed / count
    return [
        {
            "second": (at + 0.5) * seconds,
            "writes_per_second": len(span) * block_writes / seconds,
            **latency_ms(span),
        }
        for at, span in enumerate(spans)
    ]
