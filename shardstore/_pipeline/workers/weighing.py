"""Finds out what sending a block's events and results would cost, and whether it would do at all."""

import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

from shardstore._pipeline.calling import Inputs
from shardstore._pipeline.workers.obstacles import Obstacles
from shardstore._pipeline.workers.parcels import Unsendable, Wrapper, opened


@dataclass
class Weight:
    """Of sending one input for one block."""

    wrapping_seconds: float = 0.0
    opening_seconds: float = 0.0
    size: float = 0.0


class Scales:
    """`takers` counts the modules that take each input. `cpu_seconds` is what weighing has taken."""

    def __init__(self, takers: Counter[str], wrapper: Wrapper, obstacles: Obstacles) -> None:
        self.cpu_seconds = 0.0
        self._takers, self._wrapper, self._obstacles = takers, wrapper, obstacles
        self._sums: dict[str, Weight] = {}
        self._parcels: dict[str, bytes] = {}
        self._blocks = 0

    def weights(self) -> dict[str, Weight]:
        count = self._blocks
        return {
            name: Weight(one.wrapping_seconds / count, one.opening_seconds / count, one.size / count)
            for name, one in self._sums.items()
        }

    def begin(self, inputs: Inputs) -> Inputs:
        """The same inputs, which weigh each result as it is put in."""
        self._blocks += 1
        self._parcels.clear()
        for name, value in inputs.items():
            self.weigh(name, value)
        return _Weighed(inputs, self)

    def weigh(self, name: str, value: object) -> None:
        if name not in self._takers or name in self._obstacles.unsendable:
            return
        started = time.thread_time()
        try:
            parcel = self._parcels[name] = self._wrapper.parcel(name, value)
            wrapped = time.thread_time()
            opened(name, parcel)
            weight = self._sums.setdefault(name, Weight())
            weight.opening_seconds += time.thread_time() - wrapped
            weight.wrapping_seconds += wrapped - started
            weight.size += len(parcel)
        except Unsendable as error:
            self._obstacles.refuse(name, str(error))
        self.cpu_seconds += time.thread_time() - started

    def end(self, inputs: Inputs) -> None:
        """A change that one module makes to an input would not reach the copy of another."""
        started = time.thread_time()
        while self._parcels:
            name, before = self._parcels.popitem()
            try:
                if self._takers[name] > 1 and self._wrapper.parcel(name, inputs[name]) != before:
                    self._obstacles.refuse(name, "a module changes it in place")
            except Unsendable as error:
                self._obstacles.refuse(name, str(error))
        self.cpu_seconds += time.thread_time() - started


class _Weighed(dict[str, Any]):
    def __init__(self, inputs: Inputs, scales: Scales) -> None:
        super().__init__(inputs)
        self._scales = scales

    def __setitem__(self, name: str, value: object) -> None:
        super().__setitem__(name, value)
        self._scales.weigh(name, value)
