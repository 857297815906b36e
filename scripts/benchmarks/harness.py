"""Timing in turns, and the report."""

import gc
import multiprocessing
import resource
import statistics
import time
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import psutil
import uvloop

T = TypeVar("T")


@dataclass
class Bench:
    scale: float
    rounds: int
    log_files: list[Path]
    release: Path | None = None
    graph_files: list[Path] = field(default_factory=list)
    figures: list[dict[str, Any]] = field(default_factory=list)
    section: str = ""

    def sized(self, count: int, least: int = 1000) -> int:
        return max(least, int(count * self.scale))

    def heading(self, text: str) -> None:
        self.section = text
        print(f"\n{text}", flush=True)

    def report(
        self,
        name: str,
        value: float,
        unit: str,
        least: float | None = None,
        most: float | None = None,
        note: str = "",
    ) -> None:
        is_met = (least is None or value >= least) and (most is None or value <= most)
        target = (
            f"at least {least:g}" if least is not None else f"at most {most:g}" if most is not None else ""
        )
        verdict = f"[target {target}: {'met' if is_met else 'MISSED'}]" if target else ""
        self.figures.append(
            {"section": self.section, "name": name, "value": value, "unit": unit, "target": verdict}
        )
        number = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.2f}"
        print(f"  {name:<44}{number:>10} {unit} {verdict} {note}".rstrip(), flush=True)

    def in_turns(self, contenders: dict[str, Callable[[], float]]) -> dict[str, float]:
        """Each contender's median time. Taking turns spreads the machine's moods over all of them."""
        times: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(self.rounds):
            for name, run in contenders.items():
                gc.collect()
                times[name].append(run())
        return {name: statistics.median(own) for name, own in times.items()}


@dataclass
class Timing:
    seconds: float = 0.0


@contextmanager
def timed() -> Iterator[Timing]:
    timing, started = Timing(), time.perf_counter()
    yield timing
    timing.seconds = time.perf_counter() - started


def on_loop(
    function: Callable[..., Coroutine[Any, Any, T]], *arguments: Any, **options: Any
) -> Callable[[], T]:
    return lambda: uvloop.run(function(*arguments, **options))


def in_fresh_process(function: Callable[..., Coroutine[Any, Any, T]], *arguments: Any) -> T:
    """For figures of memory, which an earlier measurement's freed pages would hide."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_run, function, *arguments).result()


def _run(function: Callable[..., Coroutine[Any, Any, T]], *arguments: Any) -> T:
    return uvloop.run(function(*arguments))


def resident_bytes() -> int:
    return int(psutil.Process().memory_info().rss)


def peak_bytes() -> int:
    """On Linux, `ru_maxrss` starts from the parent's."""
    status = Path("/proc/self/status")
    if status.exists():
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def check(condition: bool, what: str) -> None:
    if not condition:
        raise SystemExit(f"the benchmark is void: {what}")
