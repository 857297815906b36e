"""`init`."""

import os
import shlex
from pathlib import Path

import click

from shardstore._cli.init import token_project
from shardstore._cli.init.project import PIPELINE_FILE, SAMPLE_FILE, files_of
from shardstore._cli.terminal import say
from shardstore.errors import InputError
from shardstore.evm import Filter
from shardstore.evm._values import INTEGER_MAX


@click.command("init")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option(
    "--abi",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="A contract's ABI, or its compiler's artifact. Each event gets a table.",
)
@click.option("--address", multiple=True, help="The contract. Repeat it for several with the same events.")
@click.option(
    "--first-block", type=click.IntRange(0, INTEGER_MAX // 2), default=0, help="The block that deployed it."
)
def init_command(folder: Path, abi: Path | None, address: tuple[str, ...], first_block: int) -> None:
    """Write a small project that runs at once, on sample logs.

    Without --abi, it keeps the balances of an ERC-20 token. It overwrites nothing.
    """
    if abi is not None and not address:
        raise InputError("--abi needs the contract that emits its events. Add --address 0x...")
    Filter(address or None)  # checks them
    addresses = list(dict.fromkeys(one.lower() for one in address))
    if abi is None:
        project = token_project.project(addresses, first_block)
    else:
        from shardstore._cli.init import abi_project

        project = abi_project.project(abi, addresses, first_block)
    files = files_of(project, first_block)
    _write_new(folder, files)
    say(f"wrote {', '.join(files)} in {folder}. To try it:")
    say(f"  cd {shlex.quote(str(folder))}")
    say(f"  shardstore run {PIPELINE_FILE} {SAMPLE_FILE} --state sample-state --sink sqlite:///sample.db")


def _write_new(folder: Path, files: dict[str, str]) -> None:
    """All of them or none."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder for the project.")
    if taken := [name for name in files if os.path.lexists(folder / name)]:
        raise InputError(
            f"{folder} has {', '.join(taken)} already, so nothing was written. Name another folder."
        )
    folder.mkdir(parents=True, exist_ok=True)
    written = []
    try:
        for name, text in files.items():
            with open(folder / name, "x", encoding="utf-8") as file:
                written.append(folder / name)
                file.write(text)
    except OSError:
        for path in written:
            path.unlink()
        raise
