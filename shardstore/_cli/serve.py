"""`serve`."""

from pathlib import Path

import click

from shardstore._cli.change_flags import change_flags, check_change_flags
from shardstore._cli.memory_flag import memory_option
from shardstore._cli.reporting import configure_logs
from shardstore._cli.running import Interruption, run_async
from shardstore._node.config import Config
from shardstore._node.node import Node


@click.command("serve")
@click.argument("config", metavar="CONFIG.toml", type=click.Path(path_type=Path))
@change_flags
@memory_option
def serve_command(config: Path, rebuild: bool, accept_changes: bool, memory_bytes: int | None) -> None:
    """Run a node. Ctrl-C or SIGTERM commits what is queued, then stops it."""
    configure_logs()
    parsed = Config(config).with_memory(memory_bytes)
    is_lacking = parsed.document.path is None or parsed.document.pipeline is None
    check_change_flags(
        rebuild, accept_changes, f"Give {config} a path and a pipeline." if is_lacking else None
    )

    async def serve() -> None:
        await Node(parsed, rebuilds=rebuild, accepts_changes=accept_changes).serve(Interruption().stopping)

    run_async(serve())
