"""What `run --profile` prints."""

from rich.console import Console
from rich.text import Text

from shardstore._cli.terminal import printable
from shardstore._pipeline.graph import first_taking_chain, overlapping
from shardstore._pipeline.runner import Run
from shardstore._pipeline.workers.division import Graph
from shardstore._pipeline.workers.obstacles import Obstacles

_SOURCE, _STORING = "(the source)", "(applying and logging)"


def print_profile(console: Console, run: Run, *, reads_files: bool) -> None:
    profile = run.profile
    if not run.applied:
        console.print("\nNo block was applied, so there is no profile.")
        return
    seconds = {name: cost.seconds for name, cost in profile.costs.items()}
    seconds |= {_SOURCE: profile.all_source_seconds(), _STORING: profile.storing_seconds()}
    total = sum(seconds.values())
    rows = [["module", "time", "µs a block", "writes", "reads", "on workers"]]
    for name in [*sorted(profile.costs, key=lambda name: -seconds[name]), _SOURCE, _STORING]:
        row = [printable(name), f"{seconds[name] / total:.1%}", f"{seconds[name] / run.applied * 1e6:,.0f}"]
        if (cost := profile.costs.get(name)) is not None:
            share = min(1, profile.blocks_on_workers[name] / run.applied)
            row += [f"{cost.writes:,}", f"{cost.reads:,}", f"{share:.0%}"]
        rows.append(row)
    console.print()
    for line in _aligned([row[: None if run.standby else 5] for row in rows]):
        console.print(Text(line), soft_wrap=True)
    console.print(Text("\n" + printable(_bound(run, seconds, reads_files))), soft_wrap=True)


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(len(row[at]) for row in rows if at < len(row)) for at in range(len(rows[0]))]
    return [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])]) for name, *figures in rows
    ]


def _bound(run: Run, seconds: dict[str, float], reads_files: bool) -> str:
    """The largest share of the time that cannot be divided among processes."""
    sharing = run.standby and run.standby.sharing
    obstacles = sharing.obstacles if sharing else Obstacles()
    obstacles.reading_own.update(name for name, cost in run.profile.costs.items() if cost.own_reads)
    ahead = overlapping(run.steps) if first_taking_chain(run.steps) else set()
    graph = Graph(run.steps, frozenset(ahead), obstacles)
    staying = [*ahead, *(name for name, stays in zip(graph.names, graph.must_stay, strict=True) if stays)]
    parents = [_STORING, *staying, *[_SOURCE] * (not reads_files)]
    largest, total = sum(seconds[name] for name in parents), sum(seconds.values())
    bound = f"the main process, which {'' if reads_files else 'draws the source and '}applies the writes"
    if staying:
        bound += f", and runs {', '.join(staying)}"
    for name, has_state in zip(graph.names, graph.has_state, strict=True):
        if has_state and seconds[name] > largest:
            largest, bound = (
                seconds[name],
                f"the module {name}, which depends on state and so runs on one worker",
            )
    return (
        f"A parallel run is bound by {bound}. That is {largest / total:.0%} of the time, "
        f"so workers can make the run at most {total / largest:.1f} times as fast as one process."
    )
