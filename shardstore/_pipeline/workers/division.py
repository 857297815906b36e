"""Divides modules among stages, so that the busiest process has least to do.

Each module gets a place, and none comes before a module that it takes. Place 0 is for modules without
state, whose blocks any worker may take. Each later place is one worker's, and the last is the parent.
"""

import math
import time
from collections.abc import Iterator
from typing import NamedTuple

from shardstore._core.structures import COMPILED
from shardstore._pipeline.graph import CHAIN, Step
from shardstore._pipeline.workers.measuring import Measures, Weight
from shardstore._pipeline.workers.obstacles import Obstacles

SPREAD = 0

# Rough seconds. A division needs only their proportion to the handlers' times, which are measured.
_APPLYING, _PACKING, _UNPACKING = (
    (0.3e-6, 0.1e-6, 0.2e-6) if COMPILED else (1.5e-6, 0.6e-6, 1.5e-6)
)  # a write
_BYTES_OF_A_WRITE = 100
_SENDING_A_BYTE = 0.4e-9  # for each of the two sides
_STAGE_FOR_ITS_WORKER, _STAGE_FOR_THE_PARENT, _LINE_FOR_THE_PARENT = 15e-6, 8e-6, 15e-6  # a block
_GAIN_MIN = 1.15
_SEARCH_SECONDS_MAX = 0.05

Places = list[int]  # by module


class Group(NamedTuple):
    """The modules of one stage. It `needs` parcels, and `exports` the results that later places take."""

    is_spread: bool
    modules: tuple[str, ...]
    needs: frozenset[str]
    exports: frozenset[str]
    copies: frozenset[str]


class Graph:
    """The modules that are not done ahead, in order."""

    def __init__(self, steps: list[Step], done: frozenset[str], obstacles: Obstacles) -> None:
        self.stores = {step.module.name for step in steps if step.module.store is not None}
        self.unsendable = obstacles.unsendable
        self.steps = [step for step in steps if step.module.name not in done]
        self.names = [step.module.name for step in self.steps]
        self.numbers = {name: number for number, name in enumerate(self.names)}
        self.inputs = [[name for name in step.inputs if name not in ("clock", "out")] for step in self.steps]
        self.upstream = [[self.numbers[one] for one in own if one in self.numbers] for own in self.inputs]
        self.copies = [
            [one for one in inputs if one in self.stores] + [name] * (name in obstacles.reading_own)
            for name, inputs in zip(self.names, self.inputs, strict=True)
        ]
        has_chain_module = any(step.module.name == CHAIN for step in steps)
        self.must_stay: list[bool] = []
        self.has_state: list[bool] = []
        for name, inputs, upstream, copies in zip(
            self.names, self.inputs, self.upstream, self.copies, strict=True
        ):
            self.must_stay.append(
                name in obstacles.staying
                or (CHAIN in inputs and not has_chain_module)
                or any(map(obstacles.is_cold, copies))
                or any(one in self.unsendable and one not in self.numbers for one in inputs)
                or any(self.must_stay[one] for one in upstream)
                or "events" in self.unsendable
            )
            self.has_state.append(bool(copies) or any(self.has_state[one] for one in upstream))

    def allowed(self, places: Places, parent: int) -> Places:
        """The same, with modules moved later where they have to be."""
        places = [
            parent if stays else max(place, int(has_state))
            for place, stays, has_state in zip(places, self.must_stay, self.has_state, strict=True)
        ]
        while True:
            for number, upstream in enumerate(self.upstream):
                for one in upstream:
                    places[number] = max(places[number], places[one])
            bound = [
                (self.numbers[name], place)
                for inputs, place in (zip(self.inputs, places, strict=True) if self.unsendable else ())
                for name in inputs
                if name in self.unsendable and name in self.numbers and places[self.numbers[name]] < place
            ]
            if not bound:
                return places
            for number, place in bound:
                places[number] = max(places[number], place)

    def groups(self, places: Places, parent: int) -> list[Group]:
        groups = []
        for place in sorted(set(places) - {parent}):
            own = [number for number, one in enumerate(places) if one == place]
            modules = tuple(self.names[number] for number in own)
            taken = {name for number in own for name in self.inputs[number]}
            taken_later = {name for at, one in enumerate(places) if one > place for name in self.inputs[at]}
            exports = frozenset(taken_later.intersection(modules) - self.stores)
            copies = frozenset(name for number in own for name in self.copies[number])
            groups.append(
                Group(place == SPREAD, modules, frozenset(taken.difference(modules)), exports, copies)
            )
        return groups


def divided(graph: Graph, measures: Measures, workers: int, cores: float) -> list[Group]:
    """The stages, in order. There are none if workers would not pay."""
    search = _Search(graph, measures, workers, cores)
    if measures.seconds < _GAIN_MIN * search.least_for_parent():
        return []
    places = search.best()
    busiest, total, _ = search.loads(places)
    pays = busiest * _GAIN_MIN <= measures.seconds and total / cores <= measures.seconds
    return graph.groups(places, search.parent) if pays else []


class _Search:
    def __init__(self, graph: Graph, measures: Measures, workers: int, cores: float) -> None:
        self.parent = min(workers, len(graph.names)) + 1
        self._graph, self._measures, self._workers = graph, measures, workers
        self._cores = max(cores, workers)  # whoever asks for more workers than cores gets them
        self._seconds = [measures.module_seconds[name] for name in graph.names]
        self._rest = max(0.0, measures.seconds - sum(self._seconds))  # the source, and applying

    def least_for_parent(self) -> float:
        staying = sum(
            seconds for seconds, stays in zip(self._seconds, self._graph.must_stay, strict=True) if stays
        )
        return self._rest + staying + _LINE_FOR_THE_PARENT + _STAGE_FOR_THE_PARENT

    def best(self) -> Places:
        """Climbs from the best even cut, moving one module at a time, with those that must follow it."""
        deadline = time.thread_time() + _SEARCH_SECONDS_MAX
        least, best = min((self._badness(places), places) for places in self._even_cuts())
        has_gained = True
        while has_gained:
            has_gained = False
            for number in range(len(best)):
                for place in range(min(self.parent, max(set(best) - {self.parent}, default=0) + 2)):
                    for target in {place, self.parent} if place == 0 else {place}:
                        if time.thread_time() > deadline:
                            return best
                        moved = self._moved(best, number, target)
                        if moved != best and (badness := self._badness(moved)) < least:
                            least, best, has_gained = badness, moved, True
        return best

    def loads(self, places: Places) -> tuple[float, float, float]:
        """The seconds of a block for the busiest process, for all together, and the norm of the workers'."""
        graph, measures, parent = self._graph, self._measures, self.parent
        loads = [0.0] * parent + [self._rest]
        taken: set[tuple[str, int]] = set()
        copied: set[tuple[str, int]] = set()
        for number, place in enumerate(places):
            loads[place] += self._seconds[number]
            for name in graph.inputs[number]:
                if name not in graph.numbers or places[graph.numbers[name]] != place:
                    taken.add((name, place))
            if place != parent:
                copied.update([(name, place) for name in graph.copies[number]])
                writes = measures.writes[graph.names[number]]
                loads[place] += writes * (_PACKING + _BYTES_OF_A_WRITE * _SENDING_A_BYTE)
                loads[parent] += writes * (_UNPACKING - _PACKING + _BYTES_OF_A_WRITE * _SENDING_A_BYTE)
        for name, place in copied:
            loads[place] += measures.writes[name] * _APPLYING
        self._add_parcels(loads, places, taken)
        for place in set(places) - {parent}:
            loads[place] += _STAGE_FOR_ITS_WORKER
            loads[parent] += _STAGE_FOR_THE_PARENT
        loads[parent] += _LINE_FOR_THE_PARENT
        busiest = max(*loads[1:], sum(loads[:parent]) / self._workers)
        return busiest, sum(loads) + measures.aside_seconds, math.hypot(*loads[1:parent])

    def _add_parcels(self, loads: list[float], places: Places, taken: set[tuple[str, int]]) -> None:
        graph, measures, parent = self._graph, self._measures, self.parent
        wrapped = {"events"}
        for name, place in taken:
            if name in graph.stores:
                writes = measures.writes[name] * (place != parent)
                weight = Weight(0, writes * _UNPACKING, writes * _BYTES_OF_A_WRITE)
            else:
                weight = measures.weights.get(name, _NO_WEIGHT)
                if place != parent or name in graph.numbers:
                    wrapped.add(name)
            loads[place] += weight.opening_seconds
            if place != parent:
                loads[place] += weight.size * _SENDING_A_BYTE
                loads[parent] += weight.size * _SENDING_A_BYTE
        for name in wrapped - measures.parcels:
            maker = places[graph.numbers[name]] if name in graph.numbers else parent
            loads[maker] += measures.weights.get(name, _NO_WEIGHT).wrapping_seconds

    def _badness(self, places: Places) -> float:
        """The smaller terms give the search a slope where the busiest process stays the same."""
        busiest, total, norm = self.loads(places)
        return max(busiest, total / self._cores) + 0.1 * total / self._cores + 0.1 * norm

    def _even_cuts(self) -> Iterator[Places]:
        graph = self._graph
        for spreads in (False, True):
            is_pinned = [has_state or not spreads for has_state in graph.has_state]
            shares = [
                seconds * (pinned and not stays)
                for seconds, pinned, stays in zip(self._seconds, is_pinned, graph.must_stay, strict=True)
            ]
            whole = sum(shares) or 1.0
            for count in sorted({1, 2, 3, 4, 6, 9, 14, 20, self.parent - 1} & {*range(1, self.parent)}):
                places, before = [], 0.0
                for share, pinned in zip(shares, is_pinned, strict=True):
                    places.append(
                        1 + min(count - 1, int((before + share / 2) / whole * count)) if pinned else SPREAD
                    )
                    before += share
                yield graph.allowed(places, self.parent)

    def _moved(self, places: Places, number: int, place: int) -> Places:
        moved = places.copy()
        moved[number] = place
        for later in range(number, -1, -1) if place < places[number] else ():
            for one in self._graph.upstream[later]:
                moved[one] = min(moved[one], moved[later])
        return self._graph.allowed(moved, self.parent)


_NO_WEIGHT = Weight()
