"""The load test's command line."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from load.plan import Plan
from load.plot import plot_load
from load.run import run_load


def _option(name: str, kind: Any, text: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    default = getattr(Plan, name.replace("-", "_"))
    return click.option(f"--{name}", type=kind, default=default, show_default=True, help=text)


@click.command()
@_option("seconds", click.FloatRange(0.5, 86_400), "How long to write.")
@_option("block-writes", click.IntRange(2, 500_000), "Writes in a block; half go to an hourly window.")
@_option("keys", click.IntRange(1, 50_000_000), "Keys to draw from.")
@_option("skew", click.FloatRange(0, 10), "A key's weight is 1 / rank ** skew.")
@_option("reorg-rate", click.FloatRange(0, 1), "The chance, at each block, of a reorg 1 to 5 deep.")
@_option("shards", click.IntRange(1, 255), "Process shards.")
@_option("block-rate", click.FloatRange(0), "Blocks a second; 0 is as fast as possible.")
@_option("readers", click.IntRange(0, 400), "Reading connections.")
@_option("read-rate", click.FloatRange(0.01), "Gets a second for each reader.")
@_option("subscribers", click.IntRange(0, 100), "Connections that keep a copy from the deltas.")
@_option("seed", int, "Of the keys and the reorgs.")
@click.option("--out", default="loadtest", show_default=True, help="Writes OUT.json and OUT.png.")
def main(out: str, **options: Any) -> None:
    """Load a node of its own on loopback. Fails unless the final state equals an independent model's."""
    if not Path(out).absolute().parent.is_dir():
        raise click.BadParameter("its folder does not exist", param_hint="--out")
    result = run_load(Plan(**options))
    Path(f"{out}.json").write_text(json.dumps(result, indent=1))
    plot_load(result, Path(f"{out}.png"))
    latencies = {
        kind: ", ".join(f"{name} {value:.1f}" for name, value in result[f"{kind}_ms"].items()) or "none"
        for kind in ("commit", "read")
    }
    quarters = ", ".join(f"{size:.0f}" for size in result["memory_mib_by_quarter"])
    rows = {
        "blocks": "{blocks:,} ({blocks_undone:,} undone), {blocks_per_second:,.0f}/s".format_map(result),
        "writes": f"{result['writes_per_second']:,.0f}/s, ending with {result['keys']:,} keys",
        "commit ms": latencies["commit"],
        "read ms": f"{latencies['read']} ({result['reads_per_second']:,.0f}/s)",
        "subscribers": f"{result['subscriber_events']:,} events, {result['subscriber_restarts']} restarts",
        "memory MiB": f"{quarters} by quarter; peak {result['memory_mib_peak']:.0f}",
        "shard balance": ", ".join(f"{share:.0%}" for share in result["shard_write_shares"]),
        "final state": "equals the model" if result["state_matches_model"] else "DIFFERS FROM THE MODEL",
    }
    for name, text in rows.items():
        print(f"{name:<15}{text}")
    sys.exit(0 if result["state_matches_model"] else 1)


if __name__ == "__main__":
    main(prog_name="scripts/loadtest")
