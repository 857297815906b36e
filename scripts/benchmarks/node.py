"""One client against a durable node, and reads while it writes."""

from functools import partial

import shardstore
from benchmarks.harness import Bench, check, on_loop
from benchmarks.servers import durable_node
from benchmarks.workload import Workload, standard
from benchmarks.writes import EVENTS, bare_dict, feed, store_for
from load.plan import Plan
from load.run import run_load


async def _client(workload: Workload, wait: bool) -> float:
    with durable_node([store_for(workload)]) as node:
        async with shardstore.connect(node.address) as db:
            return await feed(db, workload, wait)


def through_a_node(bench: Bench) -> None:
    workload = standard(bench.sized(EVENTS))
    bench.heading("One client against a durable node with 2 process shards, standard workload")
    runs = {
        "wait=False": on_loop(_client, workload, False),
        "a sync per block": on_loop(_client, workload, True),
    }
    seconds = bench.in_turns({"dict": partial(bare_dict, workload), **runs})
    for name in runs:
        note = f"({workload.writes / seconds[name] / 1e6:.2f} M writes/s)"
        least = 0.35 if name == "wait=False" else None
        bench.report(name, seconds["dict"] / seconds[name], "of the bare dict", least=least, note=note)

    for block_rate, title in ((50, "50 blocks a second"), (0, "full speed")):
        plan = Plan(seconds=max(1.0, 10 * bench.scale), readers=100, subscribers=0, block_rate=block_rate)
        bench.heading(
            f"100 readers with {plan.read_rate:g} gets a second each, while a writer runs at {title}"
        )
        result = run_load(plan)
        check(result["state_matches_model"], "the node ended in another state than the model")
        for name in ("p50", "p99", "worst"):
            bench.report(f"read latency, {name}", result["read_ms"][name], "ms")
        bench.report("writes meanwhile", result["writes_per_second"] / 1e6, "M writes/s")
