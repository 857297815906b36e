"""Runs the command line, and writes each stage's CPU seconds to a file: `stages.py FILE.json ARGUMENT...`.

A timer samples the main thread's stack. The innermost frame that belongs to a stage gets the CPU time since
the last sample. The garbage collector and the other threads are timed on their own.
"""

import gc
import json
import signal
import sys
import threading
import time
from collections import defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FrameType

_SAMPLE_SECONDS = 0.005
_STARTING = "starting and ending"
_ENGINE = "stores and their folder"
_SINK = "the sink's rows"
# The first part of a path that matches decides.
_STAGES = {
    "<frozen importlib": _STARTING,
    "/httpx/": "HTTP",
    "/httpcore/": "HTTP",
    "/aiohttp/": "HTTP",
    "/evm/_live/http": "HTTP",
    "/evm/_live/": "reading and checking replies",
    "/whole_job/store_tables.py": "decoding and handlers",
    "/whole_job/entities.py": "decoding and handlers",
    "/shardstore/sinks/": _SINK,
    "/asyncpg/": _SINK,
    "/shardstore/_pipeline/": _ENGINE,
    "/shardstore/_actors/": _ENGINE,
    "/shardstore/_cli/progress.py": _STARTING,
}


@cache
def _stage_of(path: str) -> str | None:
    return next((stage for part, stage in _STAGES.items() if part in path), None)


class _Sampler:
    def __init__(self) -> None:
        self.seconds = defaultdict(float, {_STARTING: time.thread_time()})
        self._sampled_at = self._collecting_since = time.thread_time()
        self._sink_threads: dict[threading.Thread, float] = {}

    def sample(self, number: int, frame: FrameType | None) -> None:
        stage = None
        while frame is not None and stage is None:
            stage, frame = _stage_of(frame.f_code.co_filename), frame.f_back
        now = time.thread_time()
        self.seconds[stage or "the event loop"] += now - self._sampled_at
        self._sampled_at = now
        for thread in threading.enumerate():
            if thread.name.startswith("shardstore sink") and thread.ident and thread.is_alive():
                with suppress(OSError, AttributeError):  # it has just ended, or this is not Linux
                    self._sink_threads[thread] = time.clock_gettime(time.pthread_getcpuclockid(thread.ident))

    def on_collection(self, phase: str, facts: object) -> None:
        if threading.current_thread() is not threading.main_thread():
            return
        if phase == "start":
            self._collecting_since = time.thread_time()
        else:
            spent = time.thread_time() - self._collecting_since
            self.seconds["garbage collection"] += spent
            self._sampled_at += spent

    def totals(self) -> dict[str, float]:
        database = sum(self._sink_threads.values())
        self.seconds["the database"] = database
        self.seconds[_ENGINE] += time.process_time() - time.thread_time() - database
        return self.seconds


def main() -> None:
    sampler, file = _Sampler(), Path(sys.argv.pop(1))
    signal.signal(signal.SIGPROF, sampler.sample)
    signal.siginterrupt(signal.SIGPROF, False)
    signal.setitimer(signal.ITIMER_PROF, _SAMPLE_SECONDS, _SAMPLE_SECONDS)
    gc.callbacks.append(sampler.on_collection)
    try:
        from shardstore._cli import main as command_line

        command_line()
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        file.write_text(json.dumps(sampler.totals()))


if __name__ == "__main__":
    main()
