"""The blocks that wait for a line's workers, and how many of them make a run."""

from collections import deque

from shardstore._pipeline.sources import Ahead, Drawn
from shardstore._pipeline.workers.parcels import Wrapper

RUN_BLOCKS_MAX = 1024
_EVENTS_SHARE = 3  # of a run's bytes, before it is known what the stages make of them
BACKLOG_MIN = 3  # fewer blocks than this may be the head of a live chain


class Backlog:
    """`given` are the results that came with a block, and that workers need besides its events."""

    def __init__(self, wrapper: Wrapper, given: set[str], run_bytes: int) -> None:
        self.blocks: deque[Drawn] = deque()
        self.run_blocks = RUN_BLOCKS_MAX
        self._wrapper, self._given, self._bytes_max = wrapper, given, run_bytes // _EVENTS_SHARE
        self._bytes = 0

    def add(self, drawn: Drawn) -> None:
        """Pickles it at once, since the source may reuse its objects. It may raise `Unsendable`."""
        ahead, parcels = drawn.ahead, dict(drawn.ahead.parcels)
        if "events" not in parcels:
            parcels["events"] = self._wrapper.parcel("events", drawn.events)
        for name in self._given:
            if name in ahead.results and name not in parcels:
                parcels[name] = self._wrapper.parcel(name, ahead.results[name])
        ahead = Ahead(ahead.done, ahead.results, parcels, ahead.omissions)
        events = drawn.events.copy() if type(drawn.events) is list else drawn.events  # if no parcel will open
        self.blocks.append(held := Drawn(drawn.clock, events, drawn.blocking, ahead, drawn.chain))
        self._bytes += _size(held)

    def take(self) -> Drawn:
        self._bytes -= _size(self.blocks[0])
        return self.blocks.popleft()

    def put_back(self, blocks: list[Drawn]) -> None:
        self.blocks.extendleft(reversed(blocks))
        self._bytes += sum(map(_size, blocks))

    def is_short(self) -> bool:
        return len(self.blocks) < BACKLOG_MIN

    def is_full(self) -> bool:
        return not self.is_short() and (len(self.blocks) >= self.run_blocks or self._bytes >= self._bytes_max)

    def fit_runs(self, blocks: float) -> None:
        """They grow by steps, so that the later stages have work from the start."""
        self.run_blocks = max(1, min(RUN_BLOCKS_MAX, int(blocks), self.run_blocks * 3 // 2 + 1))


def _size(held: Drawn) -> int:
    return sum(map(len, held.ahead.parcels.values()))
