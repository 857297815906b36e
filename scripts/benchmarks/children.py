"""What a log costs to follow as a factory's children grow in number."""

import time
from contextlib import ExitStack

from benchmarks import rpc_node
from benchmarks.harness import Bench, check, on_loop
from benchmarks.servers import mock_node
from shardstore import evm

_FILTERS = [evm.Filter(evm.Factory(rpc_node.FACTORY, rpc_node.CREATED, "child"), [rpc_node.SYNC])]


async def _seconds_a_log(url: str, children: int, events: int) -> float:
    """The follower's CPU time, from the first block on. The logs that create the children count too."""
    started, logs = time.process_time(), 0
    async for _, some in evm.follow(url, filters=_FILTERS, last_block=rpc_node.last_block(children, events)):
        logs += len(some)
    check(logs == children + events, f"{logs} logs were given, not {children + events}")
    return (time.process_time() - started) / logs


def more_children(bench: Bench) -> None:
    events = bench.sized(300_000) // rpc_node.EVENTS_IN_BLOCK * rpc_node.EVENTS_IN_BLOCK
    few, many = 1000, bench.sized(1000, least=20) * rpc_node.CREATIONS_IN_BLOCK
    bench.heading(f"Following {events:,} events of a factory's children, from a mock node")
    with ExitStack() as stack:
        urls = {count: stack.enter_context(mock_node(rpc_node, count, events)) for count in (few, many)}
        seconds = bench.in_turns(
            {
                f"{count:,} children": on_loop(_seconds_a_log, url, count, events)
                for count, url in urls.items()
            }
        )
    for name, own in seconds.items():
        bench.report(name, own * 1e6, "µs a log")
    with_few, with_many = seconds.values()
    bench.report("many against few", with_many / with_few, "times", most=2)
