"""Whether a run's source works, and whether the run has caught up with it."""

import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Iterator
from typing import Any

from shardstore._node.health.progress import Figures
from shardstore._node.health.reasons import Reason
from shardstore._system.source_report import EndpointReport, SourceReport

STALL_SECONDS = 50.0


class Patience:
    """How long each kind of trouble may last. One setting bounds them all."""

    def __init__(self, stall_seconds: float) -> None:
        self.stall_seconds = stall_seconds
        self.behind_seconds = min(stall_seconds, 20)
        self.silent_seconds = min(stall_seconds, 10)
        self.shard_seconds = min(stall_seconds, 5)

    def problem_of(self, endpoint: EndpointReport) -> str | None:
        if (seconds := endpoint.silent_seconds()) >= self.silent_seconds:
            return endpoint.problem or f"no reply in {seconds:.0f} s"
        return endpoint.set_aside_for


def provider_faults(report: SourceReport, patience: Patience) -> Iterator[Reason]:
    """A spare that works makes up for a URL that does not."""
    for pool in report.pools:
        problems = {one.name: patience.problem_of(one) for one in pool}
        if all(problems.values()):
            detail = "; ".join(f"{name}: {problem}" for name, problem in problems.items())
            yield Reason("failing", "no RPC endpoint is answering", detail)
    head = report.head
    if head is None or report.target == report.last_block:
        return
    unseen = time.monotonic() - head.seen_at
    if report.look_seconds is not None and unseen >= report.look_seconds + patience.silent_seconds:
        yield Reason("failing", f"the provider has not told its head for {unseen:.0f} s")
    elif (seconds := head.seen_at - head.moved_at) >= patience.stall_seconds:
        yield Reason("failing", f"the provider's head has stood at block {head.number} for {seconds:.0f} s")


class Pursuit:
    """One run's pursuit of a chain's head. It learns only from calls of `reasons`, so those must be frequent.

    A quick chain is always a few blocks ahead. So a run has caught up if it has reached a recent target.
    """

    def __init__(self, report: SourceReport, patience: Patience) -> None:
        self._report = report
        self._patience = patience
        self._targets: deque[tuple[float, int]] = deque()
        self._position: int | None = None
        self._started_at = self._advanced_at = self._level_at = time.monotonic()

    def reasons(self, figures: Figures, is_failing: bool) -> Iterator[Reason]:
        now, patience, targets = time.monotonic(), self._patience, self._targets
        position, target, head = figures.position, figures.target_block, self._report.head
        if position != self._position or not figures.lag_blocks:
            self._position, self._advanced_at = position, now
        if is_failing:
            targets.clear()  # the chain has gone on meanwhile
        elif head is None or target is None or head.seen_at < self._started_at:
            yield Reason("starting", "the chain's head is not known yet")
            return
        elif not targets or targets[-1][1] != target or targets[-1][0] < now - 0.1:
            targets.append((now, target))
        while targets and targets[0][0] < now - patience.behind_seconds:
            targets.popleft()
        if position is None or head is None or position <= head.number or figures.first_block == position + 1:
            self._level_at = now
        elif now - self._level_at >= patience.behind_seconds:
            yield Reason("failing", f"the provider's head, block {head.number}, is below block {position}")
        if figures.lag_blocks and (position is None or all(position < one for _, one in targets)):
            yield Reason("catching_up", f"the index is {figures.lag_blocks:,} blocks behind")
            seconds = now - max(self._advanced_at, self._report.advanced_at)
            if seconds >= patience.stall_seconds:
                yield Reason("failing", f"no block was indexed for {seconds:.0f} s")


class OwnSource:
    """A user's source tells of no head. A run has caught up with it while it mostly waits for it."""

    def __init__(self, patience: Patience) -> None:
        self._patience = patience
        self._waited = 0.0
        self._asked_at: float | None = None
        self._samples = deque([(time.monotonic(), 0.0)])

    async def timed(self, source: AsyncIterable[Any]) -> AsyncGenerator[Any]:
        blocks = aiter(source)
        try:
            self._asked_at = time.monotonic()
            async for block in blocks:
                self._waited += time.monotonic() - self._asked_at
                self._asked_at = None
                yield block
                self._asked_at = time.monotonic()
        finally:
            if blocks is not source and hasattr(blocks, "aclose"):
                await blocks.aclose()

    def reasons(self, figures: Figures) -> Iterator[Reason]:
        now, samples = time.monotonic(), self._samples
        waiting = 0 if self._asked_at is None else now - self._asked_at
        waited = self._waited + waiting
        if now - samples[-1][0] > 0.1:
            samples.append((now, waited))
        while len(samples) > 2 and samples[0][0] < now - self._patience.behind_seconds:
            samples.popleft()
        if waiting >= self._patience.stall_seconds:
            yield Reason("failing", f"the source has given no block for {waiting:.0f} s")
        elif figures.position is None:
            yield Reason("starting", "the source has given no block yet")
        elif figures.lag_blocks:
            yield Reason("catching_up", f"the index is {figures.lag_blocks:,} blocks behind")
        elif 2 * (waited - samples[0][1]) < now - samples[0][0]:
            yield Reason("catching_up", "the source has more blocks waiting")
