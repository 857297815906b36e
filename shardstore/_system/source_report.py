"""What a source that follows a chain tells whoever watches the run.

The report is found through the context, so a user's source that wraps `evm.follow` fills it in too.
All moments are those of `time.monotonic`.
"""

import time
from collections import Counter, deque
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

_HEADS_REMEMBERED = 16
_GIVEN_UP_SECONDS = 45  # longer than any back-off


@dataclass(eq=False)
class EndpointReport:
    """`problem` is that of the last request, if it failed. Neither it nor `name` holds a key."""

    name: str
    requests: int = 0
    errors: int = 0
    under_way: int = 0
    unanswered_since: float | None = None
    problem: str | None = None
    failed_at: float = 0.0
    set_aside_for: str | None = None

    @property
    def _is_awaited(self) -> bool:
        is_retried = self.problem is not None and time.monotonic() - self.failed_at < _GIVEN_UP_SECONDS
        return bool(self.under_way) or is_retried

    @contextmanager
    def requesting(self) -> Iterator[None]:
        if self.unanswered_since is None or not self._is_awaited:
            self.unanswered_since = time.monotonic()
        self.requests += 1
        self.under_way += 1
        try:
            yield
        finally:
            self.under_way -= 1

    def answered(self) -> None:
        self.unanswered_since, self.problem = time.monotonic() if self.under_way else None, None

    def failed(self, problem: str) -> None:
        self.errors += 1
        self.problem, self.failed_at = problem, time.monotonic()
        self.unanswered_since = self.unanswered_since or time.monotonic()

    def silent_seconds(self) -> float:
        """How long it has been asked without giving an answer."""
        if self.unanswered_since is None or not self._is_awaited:
            return 0.0
        return time.monotonic() - self.unanswered_since


@dataclass
class ChainHead:
    number: int
    timestamp: int | None
    moved_at: float
    seen_at: float


@dataclass(frozen=True)
class Reach:
    """The source has looked through block `scanned`, and the last block that it gave is `given`."""

    first: int
    scanned: int
    given: int | None


@dataclass(eq=False)
class SourceReport:
    """It outlasts a run, so that its counts only grow. The URLs of a pool stand in for each other."""

    head: ChainHead | None = None
    target: int | None = None
    last_block: int | None = None
    reach: Reach | None = None
    advanced_at: float = 0.0
    look_seconds: float | None = None  # the longest pause between looks at the head, while it follows
    cache_hits: int = 0
    cache_misses: int = 0
    endpoints: dict[Hashable, EndpointReport] = field(default_factory=dict)
    pools: Counter[tuple[EndpointReport, ...]] = field(default_factory=Counter)
    _heads: deque[Hashable] = field(default_factory=lambda: deque(maxlen=_HEADS_REMEMBERED))

    def endpoint(self, identity: Hashable, host: str) -> EndpointReport:
        if identity not in self.endpoints:
            twins = sum(one.name.partition(" ")[0] == host for one in self.endpoints.values())
            self.endpoints[identity] = EndpointReport(f"{host} #{twins + 1}" if twins else host)
        return self.endpoints[identity]

    def open_pool(self, pool: tuple[EndpointReport, ...]) -> None:
        """A closed pool is kept until now, since it may be why the run has paused."""
        self.pools = +self.pools
        self.pools[pool] += 1
        for endpoint in pool:
            endpoint.set_aside_for = None

    def close_pool(self, pool: tuple[EndpointReport, ...]) -> None:
        self.pools[pool] -= 1

    def saw_head(self, number: int, block_id: str | None, timestamp: int | None, target: int) -> None:
        """Backends that are stuck at different blocks may answer in turn, which is no movement."""
        now = moved_at = time.monotonic()
        if self.head is not None and (number, block_id) in self._heads:
            moved_at = self.head.moved_at
        else:
            self._heads.append((number, block_id))
        self.head, self.target = ChainHead(number, timestamp, moved_at, now), target

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Sources that start to run inside, or in tasks made inside, report here."""
        token = _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(token)


_CURRENT: ContextVar[SourceReport | None] = ContextVar("shardstore source report", default=None)


def current_report() -> SourceReport | None:
    return _CURRENT.get()
