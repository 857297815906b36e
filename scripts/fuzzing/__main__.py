"""Runs each target under atheris, in a process of its own, since libFuzzer ends the process."""

import subprocess
import sys
from pathlib import Path
from typing import BinaryIO

import click

from fuzzing import TARGETS, target_named

_INPUT_BYTES_MAX = 2048
_INPUT_SECONDS_MAX = 10


def _fuzz(name: str, seconds: int, memory: int, folder: Path) -> None:
    import atheris

    with atheris.instrument_imports(include=["shardstore"]):
        target = target_named(name)
        (corpus := folder / name).mkdir(parents=True, exist_ok=True)
        for at, seed in enumerate(target.seeds()):
            (corpus / f"seed-{at}").write_bytes(seed)
            target.check(seed)  # which imports what loads on first use
    options = {
        "max_total_time": seconds,
        "rss_limit_mb": memory,
        "max_len": _INPUT_BYTES_MAX,
        "len_control": 0,
        "timeout": _INPUT_SECONDS_MAX,
        "artifact_prefix": folder / f"{name}-",
    }
    atheris.Setup([name, *(f"-{key}={value}" for key, value in options.items()), str(corpus)], target.check)
    atheris.Fuzz()


@click.command()
@click.argument("targets", nargs=-1, type=click.Choice(TARGETS))
@click.option("--seconds", type=click.IntRange(1), default=90, show_default=True, help="For each target.")
@click.option("--memory", type=click.IntRange(100), default=1024, show_default=True, help="The cap, in MiB.")
@click.option("--folder", type=click.Path(path_type=Path), default=".fuzz", help="For inputs and findings.")
@click.option("--replay", type=click.File("rb"), help="Check this input once, and do not fuzz.")
def main(targets: tuple[str, ...], seconds: int, memory: int, folder: Path, replay: BinaryIO | None) -> None:
    """Fuzz the named parsers, or all. An input that crashes, hangs or passes the cap is saved."""
    if replay is not None:
        if len(targets) != 1:
            raise click.UsageError("--replay needs one target.")
        target_named(targets[0]).check(replay.read())
    elif len(targets) == 1:
        _fuzz(targets[0], seconds, memory, folder)
    else:
        options = f"--seconds={seconds}", f"--memory={memory}", f"--folder={folder}"
        command = sys.executable, "-P", "-m", "fuzzing", *options
        if failed := [name for name in targets or TARGETS if subprocess.call([*command, name])]:
            raise SystemExit(f"These targets failed: {', '.join(failed)}. Their inputs are in {folder}.")


if __name__ == "__main__":
    main(prog_name="scripts/fuzz")
