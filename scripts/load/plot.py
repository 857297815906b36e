"""The load test's plot."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure


def plot_load(result: dict[str, Any], file: Path) -> None:
    figure = Figure(figsize=(10, 6), layout="constrained")
    (speed, latency), (memory, balance) = figure.subplots(2, 2)
    timeline, shares = result["timeline"], result["shard_write_shares"]
    speed.plot([one["second"] for one in timeline], [one["writes_per_second"] / 1e6 for one in timeline])
    speed.set(title="Throughput", ylabel="million writes a second")
    measured = [one for one in timeline if "p50" in one]
    for name in ("worst", "p99", "p50"):
        latency.plot([one["second"] for one in measured], [one[name] for one in measured], label=name)
    since = "due" if result["plan"]["block_rate"] else "begun"
    latency.set(title=f"Commit latency, from when a block was {since}", ylabel="ms")
    latency.legend(ncols=3, loc="upper right")
    memory.plot(*zip(*result["memory_timeline"], strict=True))
    memory.set(title="Memory of the node and its shards", ylabel="resident MiB")
    for axes in (speed, latency, memory):
        axes.set(xlabel="seconds", xlim=(0, None), ylim=(0, 1.2 * axes.dataLim.ymax))
    balance.bar([str(shard) for shard in range(len(shares))], [100 * share for share in shares])
    balance.set(title="Shard balance", xlabel="shard", ylabel="% of writes")
    figure.savefig(file, dpi=100)
