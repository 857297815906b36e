"""`run`."""

import sys
import time
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import click
from rich.console import Console

import shardstore
from shardstore._api.database import Database
from shardstore._api.opening import DEFAULT_SHARDS
from shardstore._cli.attendant import Attendant
from shardstore._cli.change_flags import change_flags, check_change_flags
from shardstore._cli.deltas import check_deltas_file, open_deltas
from shardstore._cli.http_flags import http_flags, take_http_flags
from shardstore._cli.memory_flag import memory_option
from shardstore._cli.progress import print_summary
from shardstore._cli.queries import new_items_option
from shardstore._cli.reporting import configure_logs
from shardstore._cli.running import Interruption, run_async
from shardstore._cli.source_flags import source_flags, source_options
from shardstore._cli.terminal import say
from shardstore._core.shards.routing import SHARDS_MAX
from shardstore._model.sources import FileSource
from shardstore._node.outputs import (
    Opener,
    SinkPlan,
    archiving,
    ending_quietly_if_stopped,
    feeding,
    waiting_out_outages,
)
from shardstore._pipeline.change.rebuilding import Rebuild
from shardstore._pipeline.loading import load_pipeline
from shardstore._pipeline.pipeline import Pipeline
from shardstore._pipeline.runner import Run
from shardstore._pipeline.source_plan import SourcePlan, needs_locations
from shardstore._pipeline.sources import Source
from shardstore.errors import InputError, UnavailableError

_count = click.IntRange(0)


@dataclass(frozen=True)
class _Options:
    state: Path | None
    shards: int
    placement: str
    undo_blocks: int | None
    memory_bytes: int | None
    workers: int
    cluster: str | None
    profile: bool
    deltas: str | None
    new_items: bool
    rebuild: bool
    accept_changes: bool


@click.command("run")
@click.argument("pipeline", metavar="FILE.py[:NAME]")
@click.argument("sources", metavar="SOURCE...", nargs=-1)
@click.option(
    "--state", metavar="DIR", type=click.Path(path_type=Path), help="Keep the state here, and resume."
)
@change_flags
@click.option("--shards", type=click.IntRange(1, SHARDS_MAX), default=DEFAULT_SHARDS, show_default=True)
@click.option(
    "--placement", type=click.Choice(["tasks", "processes", "cluster"]), default="tasks", show_default=True
)
@click.option("--undo-blocks", type=_count, help="The deepest reorg. Default: the folder's, or 128.")
@memory_option
@click.option("--workers", type=_count, default=0, help="Processes that parse files and run handlers.")
@click.option("--cluster", metavar="ADDRESS", help="A Dask scheduler, whose workers do that instead.")
@click.option("--profile", is_flag=True, help="End with each module's time, writes and reads.")
@source_flags
@click.option("--deltas", metavar="FILE|-", help="Write every delta as JSON Lines, and resume exactly.")
@new_items_option
@click.option("--sink", "sinks", metavar="URL", multiple=True, help="sqlite:///file.db or postgresql://...")
@click.option("--keep-closed", is_flag=True, help="Sinks keep the windows that the store frees.")
@click.option(
    "--sink-prefix", metavar="TEXT", default="", help="Starts the name of every table, as in base_."
)
@http_flags
def run_command(pipeline: str, **flags: Any) -> None:
    """Run a pipeline over log files, JSON-RPC URLs, or a source of its own.

    A SOURCE is a file, folder or glob of logs; or an http(s) URL, of which later ones are spares; or what the
    pipeline's own source takes. Ctrl-C or SIGTERM ends the run on a whole block; with --state, the same
    command goes on from there.
    """
    configure_logs()
    of_http = take_http_flags(flags)
    if of_http.http is None:
        of_http.check_unused()
        return run_loaded(load_pipeline(pipeline), Attendant(), **flags)
    from shardstore._cli.http_attendant import HttpAttendant, announce
    from shardstore._node.http_beside import http_listener

    with http_listener(of_http.http) as (listener, address):
        loaded = load_pipeline(pipeline)
        announce(address)
        run_loaded(loaded, HttpAttendant(listener, of_http), **flags)


def run_loaded(
    loaded: Pipeline,
    attendant: Attendant,
    sources: tuple[str, ...],
    rpc: tuple[str, ...],
    sinks: tuple[str, ...],
    keep_closed: bool,
    sink_prefix: str,
    **others: Any,
) -> None:
    of_source = source_options(others)
    options = _Options(**{name: value for name, value in others.items() if name not in of_source})
    if (options.cluster and options.workers) or (options.placement == "cluster" and not options.cluster):
        raise InputError("--cluster takes the place of --workers, and --placement cluster needs it.")
    if (keep_closed or sink_prefix) and not sinks:
        raise InputError(
            f"{'--keep-closed' if keep_closed else '--sink-prefix'} is for sinks. Add --sink URL."
        )
    if options.memory_bytes is not None and options.state is None:
        raise InputError("--memory needs a folder for the rest of the keys. Add --state DIR.")
    if options.new_items and options.deltas is None:
        raise InputError("--new-items is a form of deltas. Add --deltas FILE.")
    check_change_flags(options.rebuild, options.accept_changes, None if options.state else "Add --state DIR.")
    if not sources and needs_locations(loaded):
        raise click.UsageError("Missing argument 'SOURCE...'.", click.get_current_context())
    plan = SourcePlan(loaded, sources, rpc, of_source)
    if options.deltas is not None:
        check_deltas_file(options.deltas)
    sink_plans = [SinkPlan(url, keep_closed, loaded.entities, sink_prefix) for url in sinks]
    sink_plans = attendant.expect(
        loaded, sink_plans, of_source["last_block"], options.workers > 0 or bool(options.cluster)
    )
    signal = run_async(_run(loaded, plan, sink_plans, options, attendant))
    if signal:
        again = "the same command goes on from there" if options.state else "without --state, nothing is kept"
        say(f"stopped on a whole block; {again}", err=True)
        sys.exit(128 + signal)


async def _run(
    pipeline: Pipeline, plan: SourcePlan, sinks: list[SinkPlan], options: _Options, attendant: Attendant
) -> int:
    interruption = Interruption()
    async with AsyncExitStack() as stack:
        stack.enter_context(ending_quietly_if_stopped())
        await stack.enter_async_context(attendant.on_duty())
        client = await _dask_client(stack, options.cluster) if options.cluster else None
        if options.rebuild and not await _rebuild(
            plan, sinks, client or options.workers, options, interruption, attendant
        ):
            return interruption.signal
        placement: Any = client if options.placement == "cluster" else options.placement
        db = await stack.enter_async_context(
            shardstore.open(
                pipeline.stores,
                options.state,
                shards=options.shards,
                placement=placement,
                undo_blocks=options.undo_blocks,
                memory_bytes=options.memory_bytes,
            )
        )
        await plan.settle_changes(db, options.accept_changes)
        attendant.opened(db)
        outputs: list[Opener] = [waiting_out_outages(sink.open, db, interruption.stopping) for sink in sinks]
        if options.deltas is not None:
            outputs.append(open_deltas(options.deltas, db, options.state, options.new_items))
        on_event = await stack.enter_async_context(feeding(outputs))
        run = plan.prepare(db, client or options.workers, on_event)
        run.profile.is_exact = options.profile
        interruption.then(run.stop)
        source = await stack.enter_async_context(plan.open(db))
        started = time.perf_counter()
        async with attendant.attending(db, run, source) as attended:
            result = await run.over(attended)
        if not interruption.signal:
            attendant.finished()
        await print_summary(_console(options), db, result, time.perf_counter() - started)
        if options.profile:
            _print_profile(options, run, source)
        if not (result.applied or interruption.signal):
            _warn_of_old_blocks(db, run.last_skipped)
    return interruption.signal


async def _rebuild(
    plan: SourcePlan,
    sinks: list[SinkPlan],
    workers: object,
    options: _Options,
    interruption: Interruption,
    attendant: Attendant,
) -> bool:
    """Whether it came to its end."""
    assert options.state is not None
    runs: list[tuple[Run, Source]] = []

    def attending(db: Database, run: Run, source: Source) -> AbstractAsyncContextManager[Source]:
        run.profile.is_exact = options.profile
        runs.append((run, source))
        return attendant.attending(db, run, source)

    rebuild = Rebuild(
        plan, options.state, workers, options.memory_bytes, attending, partial(archiving, sinks)
    )
    async with attendant.rebuilding(rebuild, options.state):
        has_ended = await rebuild.carry_out_unless(interruption.stopping) is not None
    if options.profile and runs:
        _console(options).print("The rebuild's profile:")
        _print_profile(options, *max(runs, key=lambda pair: pair[0].applied))  # the others follow reorgs
        _console(options).print()
    return has_ended


def _console(options: _Options) -> Console:
    return Console(stderr=options.deltas == "-", highlight=False)


def _print_profile(options: _Options, run: Run, source: Source) -> None:
    from shardstore._cli.profile_report import print_profile

    print_profile(_console(options), run, reads_files=isinstance(source, FileSource))


def _warn_of_old_blocks(db: Database, last_skipped: int | None) -> None:
    if last_skipped is not None and last_skipped < db.history[0].number:
        say(
            f"warning: the source ends at block {last_skipped}, before the state's history, so all of it was "
            "taken as applied. To fill a gap, index all the files into a new folder.",
            err=True,
        )


async def _dask_client(stack: AsyncExitStack, address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--cluster needs Dask. Run `pip install distributed`.") from None
    try:
        return await stack.enter_async_context(Client(address, asynchronous=True, timeout=10))  # type: ignore[no-untyped-call]
    except (OSError, ValueError, TypeError) as error:
        raise UnavailableError(f"--cluster {address}: {error}. Give a running scheduler's address.") from None
