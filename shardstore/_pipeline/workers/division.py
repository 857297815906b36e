"""Divides modules among stages, so that the busiest process has least to do.

Each module gets a place, and none comes before a module that it takes. Place 0 is for modules without
state, whose blocks any worker may take. Each later place is one worker's, and the last is the parent.
"""

import math
import time
from collections.abc import Collection, Iterator
from typing import NamedTuple

from shardstore._pipeline.graph import CHAIN, Step
from shardstore._pipeline.workers.measuring import Measures
from shardstore._pipeline.workers.obstacles import Obstacles
from shardstore._pipeline.workers.prices import (
    APPLYING,
    BATCH_FOR_EACH_SIDE,
    DEFLATING,
    GAIN_MIN,
    LINE_FOR_THE_PARENT,
    PACKING,
    SENDING_A_BYTE,
    SPARED_BY_BUNDLING,
    STAGE_FOR_ITS_WORKER,
    STAGE_FOR_THE_PARENT,
    UNPACKING,
)
from shardstore._pipeline.workers.weighing import Weight

SPREAD = 0

_NET_IN_LONG_RUNS = 0.6  # keys repeat more in a run of blocks than in the few that were measured
_APPLYING_OF_THE_REST = 0.85  # at most
_BYTES_OF_A_WRITE = 100
_PARENTS_WEIGHT = 1.3  # it also waits for the disk, serves readers, and holds up every stage when it is late
_SEARCH_SECONDS_MAX = 0.1
_SEARCH_BLOCKS_MAX = 100

Places = list[int]  # by module


class Group(NamedTuple):
    """The modules of one stage. It `needs` parcels, and `exports` the results that later places take."""

    is_spread: bool
    modules: tuple[str, ...]
    needs: frozenset[str]
    exports: frozenset[str]
    copies: frozenset[str]
    netted: frozenset[str]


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

    def netted(self, places: Places, parent: int, worth_it: Collection[str]) -> set[str]:
        """The parent need not apply each block to a store that none of its own modules takes."""
        taken = {
            name for own, place in zip(self.inputs, places, strict=True) if place == parent for name in own
        }
        pinned = [name for name, place in zip(self.names, places, strict=True) if SPREAD < place < parent]
        return {name for name in pinned if name in worth_it and name not in taken}

    def groups(self, places: Places, parent: int, worth_netting: Collection[str]) -> list[Group]:
        groups, all_netted = [], self.netted(places, parent, worth_netting)
        for place in sorted(set(places) - {parent}):
            own = [number for number, one in enumerate(places) if one == place]
            modules = tuple(self.names[number] for number in own)
            taken = {name for number in own for name in self.inputs[number]}
            taken_later = {name for at, one in enumerate(places) if one > place for name in self.inputs[at]}
            exports = frozenset(taken_later.intersection(modules) - self.stores)
            netted = frozenset(all_netted.intersection(modules))
            copies = netted.union(*(self.copies[number] for number in own))
            groups.append(
                Group(place == SPREAD, modules, frozenset(taken.difference(modules)), exports, copies, netted)
            )
        return groups


def divided(graph: Graph, measures: Measures, workers: int, cores: float) -> list[Group]:
    """The stages, in order. There are none if workers would not pay."""
    if not graph.names:
        return []
    search = _Search(graph, measures, workers, cores)
    if measures.seconds < GAIN_MIN * search.least_for_parent():
        return []
    places = search.best()
    worker, parent, total, _ = search.loads(places)
    pays = max(worker, parent) * GAIN_MIN <= measures.seconds and total / cores <= measures.seconds
    return graph.groups(places, search.parent, measures.net_shares) if pays else []


class _Loads(NamedTuple):
    """In seconds a block."""

    busiest_worker: float
    parent: float
    total: float
    norm: float


class _Search:
    def __init__(self, graph: Graph, measures: Measures, workers: int, cores: float) -> None:
        self.parent = min(workers, len(graph.names)) + 1
        self._graph, self._measures, self._workers = graph, measures, workers
        self._cores = max(cores, workers)  # whoever asks for more workers than cores gets them
        self._seconds = [measures.module_seconds[name] for name in graph.names]
        self._rest = max(0.0, measures.seconds - sum(self._seconds))  # the source, and applying
        all_writes = sum(measures.writes.values()) or 1
        self._spared_a_write = min(SPARED_BY_BUNDLING, _APPLYING_OF_THE_REST * self._rest / all_writes)
        # On a fast machine, or with few keys, the listed price would make copies look too dear.
        self._applying = APPLYING * self._spared_a_write / SPARED_BY_BUNDLING
        self._known: dict[tuple[int, ...], float] = {}

    def least_for_parent(self) -> float:
        """Found without a search, since an even cut gives workers all that they can take."""
        return min(self.loads(places).parent for places in self._even_cuts())

    def best(self) -> Places:
        """Climbs from each even cut and then from jolts to the best so far, for as long as there is time.

        A jolt moves one heavy module whatever that costs, so that lighter ones can go the other way.
        """
        deadline = time.thread_time() + min(_SEARCH_SECONDS_MAX, _SEARCH_BLOCKS_MAX * self._measures.seconds)
        starts = sorted(self._even_cuts(), key=self._badness)
        best = min((self._climbed(start, deadline) for start in starts), key=self._badness)
        for number in sorted(range(len(best)), key=lambda number: -self._seconds[number]):
            for place in (best[number] + 1, best[number] - 1):
                if time.thread_time() < deadline and SPREAD < place < self.parent:
                    jolted = self._climbed(self._moved(best, number, place), deadline, held=number)
                    best = min(best, jolted, key=self._badness)
        return best

    def _climbed(self, best: Places, deadline: float, held: int | None = None) -> Places:
        """Moves one module at a time, with those that must go along: to a place, or between two."""
        has_gained = True
        while has_gained:
            has_gained = False
            for number in range(len(best)):
                if time.thread_time() > deadline:
                    return best
                last = max(set(best) - {self.parent}, default=SPREAD)
                step = 1 if last + 1 == self.parent else 0.5
                for place in {self.parent, *(at * step for at in range(int(last / step) + 2))}:
                    moved = self._moved(best, number, place)
                    if held is not None and moved[held] != best[held]:
                        continue
                    if self._badness(moved) < self._badness(best):
                        best, has_gained = moved, True
        return best

    def loads(self, places: Places) -> _Loads:
        graph, measures, parent = self._graph, self._measures, self.parent
        loads = [0.0] * parent + [self._rest]
        taken: set[tuple[str, int]] = set()
        copied: set[tuple[str, int]] = set()
        netted, deflated = graph.netted(places, parent, measures.net_shares), 0.0
        for number, place in enumerate(places):
            loads[place] += self._seconds[number]
            for name in graph.inputs[number]:
                if name not in graph.numbers or places[graph.numbers[name]] != place:
                    taken.add((name, place))
            if place != parent:
                copied.update([(name, place) for name in graph.copies[number]])
                writes = measures.writes[name := graph.names[number]]
                loads[place] += (batch := min(writes, 1) * BATCH_FOR_EACH_SIDE)
                loads[parent] += batch
                if name in netted:
                    copied.add((name, place))
                    net = writes * measures.net_shares[name] * _NET_IN_LONG_RUNS
                    loads[place] += writes * DEFLATING + net * (self._applying + PACKING)
                    loads[parent] += net * (self._applying + UNPACKING) - writes * self._spared_a_write
                    deflated += writes * DEFLATING
                    continue
                loads[place] += writes * (PACKING + _BYTES_OF_A_WRITE * SENDING_A_BYTE)
                loads[parent] += writes * (UNPACKING - PACKING + _BYTES_OF_A_WRITE * SENDING_A_BYTE)
        for name, place in copied:
            loads[place] += measures.writes[name] * self._applying
        self._add_parcels(loads, places, taken)
        for place in set(places) - {parent}:
            loads[place] += STAGE_FOR_ITS_WORKER
            loads[parent] += STAGE_FOR_THE_PARENT
        loads[parent] += LINE_FOR_THE_PARENT
        aside = max(0.0, measures.aside_seconds - deflated)
        busiest = max(*loads[1:parent], sum(loads[:parent]) / self._workers)
        return _Loads(busiest, loads[parent], sum(loads) + aside, math.hypot(*loads))

    def _add_parcels(self, loads: list[float], places: Places, taken: set[tuple[str, int]]) -> None:
        graph, measures, parent = self._graph, self._measures, self.parent
        wrapped = {"events"}
        for name, place in taken:
            if name in graph.stores:
                writes = measures.writes[name] * (place != parent)
                weight = Weight(0, writes * UNPACKING, writes * _BYTES_OF_A_WRITE)
            else:
                weight = measures.weights.get(name, _NO_WEIGHT)
                if place != parent or name in graph.numbers:
                    wrapped.add(name)
            loads[place] += weight.opening_seconds
            if place != parent:
                loads[place] += weight.size * SENDING_A_BYTE
                loads[parent] += weight.size * SENDING_A_BYTE
        for name in wrapped - measures.parcels:
            maker = places[graph.numbers[name]] if name in graph.numbers else parent
            loads[maker] += measures.weights.get(name, _NO_WEIGHT).wrapping_seconds

    def _badness(self, places: Places) -> float:
        """The smaller terms give the search a slope where the busiest process stays the same."""
        if (badness := self._known.get(key := tuple(places))) is None:
            worker, parent, total, norm = self.loads(places)
            shared = total / self._cores
            busiest = max(worker, _PARENTS_WEIGHT * parent, shared)
            badness = self._known[key] = busiest + 0.3 * (shared + parent) + 0.1 * norm
        return badness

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

    def _moved(self, places: Places, number: int, place: float) -> Places:
        """Or the same places, if that would take one worker too many."""
        moved: list[float] = [*places]
        moved[number] = place
        for later in range(number, -1, -1) if place < places[number] else ():
            for one in self._graph.upstream[later]:
                moved[one] = min(moved[one], moved[later])
        pinned = sorted(set(moved) - {SPREAD, self.parent})
        if len(pinned) >= self.parent:
            return places
        numbers = {SPREAD: SPREAD, self.parent: self.parent} | {one: at for at, one in enumerate(pinned, 1)}
        return self._graph.allowed([numbers[one] for one in moved], self.parent)


_NO_WEIGHT = Weight()
