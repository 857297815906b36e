"""A worker: it takes tasks in order on a thread of its own, in a child process or on a Dask worker."""

import asyncio
import pickle
import threading
import weakref
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from shardstore._core.schema import Schema
from shardstore._model.store import shape_of
from shardstore._model.values.codec import unpack
from shardstore._model.values.typed_records import checking_builder
from shardstore._pipeline.graph import Step
from shardstore._pipeline.workers import shipping
from shardstore._pipeline.workers.likeness import Likeness, unique_types_of
from shardstore._pipeline.workers.messages import (
    Answer,
    Done,
    Forget,
    Halt,
    Load,
    Loaded,
    Question,
    Task,
    framed,
)
from shardstore._pipeline.workers.parcels import Wrapper
from shardstore._pipeline.workers.stage import Stage

_importing = threading.Lock()  # a Dask worker may serve several runs at once


class Worker:
    """It replies to each task once, and may ask questions first. `send` is called on its own thread."""

    def __init__(self, send: Callable[[bytes], object]) -> None:
        self._send = send
        self._tasks: SimpleQueue[Task | None] = SimpleQueue()
        self._answers: SimpleQueue[Answer] = SimpleQueue()
        self._is_stopped = False
        self._steps: dict[str, Step] = {}
        self._schemas: dict[str, Schema] = {}
        self._stages: dict[int, Stage] = {}
        self._likenesses: dict[str, Likeness] = {}

    def receive(self, frame: bytes) -> None:
        message = pickle.loads(frame)
        if isinstance(message, Answer):
            self._answers.put(message)
        else:
            self._tasks.put(message)

    def stop(self) -> None:
        self._is_stopped = True
        self._tasks.put(None)
        self._answers.put(Answer(None))

    def serve(self) -> None:
        with asyncio.Runner() as runner:
            while (task := self._tasks.get()) is not None and not self._is_stopped:
                if isinstance(task, Load):
                    self._send(framed(self._load(task)))
                elif isinstance(task, Forget):
                    self._stages.pop(task.stage_id, None)
                    self._send(framed(None))
                else:
                    if (spec := task.stage).id not in self._stages:
                        steps = [self._steps[name] for name in spec.modules]
                        self._stages[spec.id] = Stage(spec, steps, self._schemas, self._wrapper, self._ask)
                    done = runner.get_loop().run_until_complete(self._stages[spec.id].run(task))
                    self._send(framed(self._checked(done, spec.modules)))

    def _checked(self, done: Done, modules: tuple[str, ...]) -> Done:
        """What a handler does to a global here, it must do in the parent instead."""
        for name in modules:
            if self._likenesses[name].has_changed():
                return done._replace(halt=Halt(0, "changed a global", name, ""))
        return done

    def _load(self, task: Load) -> Loaded:
        loaded, likenesses = Loaded({}, {}), self._likenesses
        with _importing:
            shipping.install(task.files)
            for name, pickled in task.modules.items():
                try:
                    step, store, index, is_loose = pickle.loads(pickled)
                    if store is not None:
                        shape = shape_of(store) if is_loose else None
                        build = None if shape is None else checking_builder(shape, name)
                        self._schemas[name] = Schema(store, index, build=build)
                    likenesses[name] = Likeness(step.module.function)
                    self._steps[name], loaded.digests[name] = step, likenesses[name].text
                except (Exception, SystemExit) as error:
                    loaded.failures[name] = f"{type(error).__name__}: {error}"
        self._wrapper = Wrapper(unique_types_of(likenesses.values()))
        return loaded

    def _ask(self, question: Question) -> Any:
        if self._is_stopped:
            return None
        self._send(framed(question))
        packed = self._answers.get().packed
        return None if packed is None else unpack(packed)


class DaskWorker:
    """The actor. Its methods run on the Dask worker's loop, so a call that waits holds up nothing."""

    def __init__(self) -> None:
        self._frames: asyncio.Queue[bytes | BaseException] = asyncio.Queue()
        self._worker: Worker | None = None
        self._calls = {"give": 0, "take": 0}

    async def give(self, call: int, frames: list[bytes]) -> None:
        self._count("give", call)
        if self._worker is None:
            self._worker = _started(asyncio.get_running_loop(), self._frames)
            weakref.finalize(self, self._worker.stop)
        for frame in frames:
            self._worker.receive(frame)

    async def take(self, call: int, seconds: float) -> list[bytes]:
        """Waits no longer than that, so that an actor whose parent is gone can be freed."""
        self._count("take", call)
        try:
            async with asyncio.timeout(seconds):
                taken = [await self._frames.get()]
        except TimeoutError:
            return []
        taken += [self._frames.get_nowait() for _ in range(self._frames.qsize())]
        frames = [frame for frame in taken if isinstance(frame, bytes)]
        if len(frames) < len(taken):
            raise RuntimeError(f"the worker's thread ended: {taken[-1]!r}")
        return frames

    def _count(self, method: str, call: int) -> None:
        """Dask may repeat a call, or restart a lost actor empty."""
        if call != self._calls[method]:
            raise RuntimeError(f"call {call} came where {self._calls[method]} was due")
        self._calls[method] += 1


def _started(loop: asyncio.AbstractEventLoop, frames: "asyncio.Queue[bytes | BaseException]") -> Worker:
    worker = Worker(lambda frame: loop.call_soon_threadsafe(frames.put_nowait, frame))

    def serve() -> None:
        try:
            worker.serve()
        except BaseException as error:
            loop.call_soon_threadsafe(frames.put_nowait, error)

    threading.Thread(target=serve, name="shardstore worker", daemon=True).start()
    return worker
