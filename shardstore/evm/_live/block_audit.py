"""Asks one node for the logs of single blocks, by hash, and checks an empty answer against the bloom.

A bloom that matches proves nothing, as false matches are common. But a bloom that is not zero promises at
least one log. So a block that seems empty is asked for all its logs: then any log at all settles it, and
none means that the node lacks the block's receipts. That is also how pruning is found.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from shardstore.evm._live import bloom
from shardstore.evm._live.headers import LAG_RETRIES, Branch, Header, Headers
from shardstore.evm._live.query import Query
from shardstore.evm._live.refusals import Cause, Refused, Unsettled
from shardstore.evm._live.replies import Finds, finds_of, narrowed
from shardstore.evm._live.rpc import Call, Need, Rpc
from shardstore.evm._live.tasks import together
from shardstore.evm._logging import report

# So few blocks are asked for side by side, which is sooner done than a batch or a range.
FEW_BLOCKS = 2
_TRIES_FOR_PROMISED_LOGS = 6
_TRIES_ON_A_HUNCH = 2
_REFUSALS_OF_WHOLE_BLOCKS_MAX = 3
_PROBE_SAMPLES = 24
_PROBE_BLOCKS_MAX = 256
_ANY = Query.of(None, ())


def _call(query: Query, header: Header) -> Call:
    return "eth_getLogs", [query.params | {"blockHash": header.clock.id}]


def _finds_in(reply: Any, header: Header) -> Finds:
    finds = finds_of(reply, header.clock.number, header.clock.number)
    if any(found.id != header.clock.id for found in finds.values()):
        raise Unsettled(f"the logs given for block {header.clock.number} are another block's")
    return finds


def _promises_logs(header: Header) -> bool:
    """Some chains fill every bloom with ones."""
    return bool(header.bloom and (header.bloom != bloom.FULL or header.has_transactions))


class BlockAudit:
    """`on_doubt` is called when logs that were given already may not be whole."""

    def __init__(self, rpc: Rpc, headers: Headers, on_doubt: Callable[[], None]) -> None:
        self.is_suspect = False
        self._rpc = rpc
        self._headers = headers
        self._on_doubt = on_doubt
        self._probing = asyncio.Lock()
        self._probed_from: int | None = None
        self._is_probe_blind = False
        self._has_logs_from: int | None = None
        self._has_right_blooms: bool | None = None
        self._has_broken_a_promise = False
        self._has_given_whole_blocks = False
        self._refusals_of_whole_blocks = 0

    @property
    def _gives_whole_blocks(self) -> bool:
        """Some providers demand an address."""
        return self._has_given_whole_blocks or self._refusals_of_whole_blocks < _REFUSALS_OF_WHOLE_BLOCKS_MAX

    def may_be_pruned(self, number: int) -> bool:
        return self._has_logs_from is None or number < self._has_logs_from

    def may_match(self, header: Header, query: Query) -> bool:
        if self._has_right_blooms is False:
            return header.has_transactions is not False
        if (bits := header.bloom) == 0:
            # Plain payments leave a bloom of zero, and so do chains that never fill it in.
            return bool(header.has_transactions) and not self._has_right_blooms
        return bits is not None and bloom.may_match(bits, query)

    def learn(self, finds: Finds, branch: Branch) -> None:
        branch.check(finds)
        if finds and self.may_be_pruned(min(finds)):
            self._has_logs_from = min(finds)
        for number in sorted(finds.keys() & branch.seen.keys())[-FEW_BLOCKS:]:
            header = branch.seen[number]
            if header and (bits := header.bloom) is not None and self._has_right_blooms is not False:
                self._has_right_blooms = bloom.shows(bits, finds[number].logs[0])

    def suspect(self, number: int) -> None:
        """The node left logs out where that is not sure to be noticed."""
        self.is_suspect = True
        self._on_doubt()
        self._rpc.warn(
            "the node left logs out of a reply",
            block=number,
            cause="A backend lags or lacks receipts, or the provider caps results, without an error.",
            remedy="These logs were fetched again, and later replies are checked harder. "
            "To be sure of the others, index with another provider.",
        )

    async def ask(self, query: Query, headers: Sequence[Header]) -> Finds:
        """The node's answer, as yet unchecked."""
        finds: Finds = {}
        failures = 0
        while headers:
            calls = [_call(query, header) for header in headers]
            groups = [calls] if len(calls) > FEW_BLOCKS else [[call] for call in calls]
            replies = await together(self._rpc.call_many(group, Need.SHRINKABLE) for group in groups)
            lacking, problem = [], ""
            for header, reply in zip(headers, (reply for group in replies for reply in group), strict=True):
                if not isinstance(reply, Refused | None):
                    finds |= _finds_in(reply, header)
                elif reply is None or reply.cause is Cause.MISSING:
                    lacking.append(header)
                    problem = str(reply or "the reply is null")
                else:
                    raise reply
            failures = failures + 1 if len(lacking) == len(headers) else 1
            if headers := lacking:
                if failures > LAG_RETRIES:
                    raise Unsettled(f"the logs of block {lacking[0].clock.number} were refused: {problem}")
                if failures > 1:
                    await self._check_canonical(lacking[-1])
                await self._rpc.pause(failures - 1)
        return finds

    async def insist(self, query: Query, empty: Sequence[Header]) -> Finds:
        """The logs that these blocks have after all."""
        finds = await self._until_any_log(query, [one for one in empty if self.may_match(one, query)])
        if finds and (self._has_right_blooms is False or not self._gives_whole_blocks):
            self.suspect(min(finds))
        elif finds:
            report(logging.INFO, "a block's logs came only when asked for again", block=min(finds))
        return finds

    async def _until_any_log(self, query: Query, headers: Sequence[Header]) -> Finds:
        finds: Finds = {}
        tries = 0
        while headers:
            is_whole = self._gives_whole_blocks
            calls = [_call(_ANY if is_whole else query, header) for header in headers]
            silent, refused, problem = [], [], ""
            for header, reply in zip(headers, await self._rpc.call_many(calls, Need.OPTIONAL), strict=True):
                if reply and not isinstance(reply, Refused):
                    self._has_given_whole_blocks |= is_whole
                    finds |= narrowed(_finds_in(reply, header), query.select)
                    continue
                if reply and reply.cause is not Cause.MISSING:
                    refused.append(header)
                if not reply or reply.cause is not Cause.TOO_LARGE:
                    silent.append(header)
                    problem = f": {reply}" if reply else problem
            if refused and is_whole:
                self._refusals_of_whole_blocks += 1
                finds |= await self.ask(query, refused) if query is not _ANY else {}
            headers = [header for header in silent if header.clock.number not in finds]
            tries += 1
            promising = list(filter(_promises_logs, headers)) if self._gives_whole_blocks else []
            is_patient = bool(promising) and not self._has_broken_a_promise
            if tries >= (_TRIES_FOR_PROMISED_LOGS if is_patient else _TRIES_ON_A_HUNCH):
                if promising:
                    await self._give_up(promising[0], problem)
                break
            if is_patient or (headers and not is_whole):
                await self._rpc.pause(tries - 1)
        return finds

    async def _give_up(self, header: Header, problem: str) -> None:
        """The run goes on, since the bloom may be what is wrong."""
        number = header.clock.number
        await self._check_canonical(header)
        if self._rpc.has_spare():
            raise Unsettled(
                f"the node gives no logs for block {number}, though its bloom shows some{problem}"
            )
        self._has_broken_a_promise = True
        self._on_doubt()
        self._rpc.warn(
            "logs may be missing",
            block=number,
            cause=f"The block's bloom shows logs, but the node gives none{problem}. "
            "It has pruned its receipts or not indexed them yet, or this chain's blooms are wrong.",
            remedy="Index into a new state from a node that keeps all receipts, such as an archive node.",
        )

    async def _check_canonical(self, header: Header) -> None:
        """A node need not give an orphan's logs."""
        branch = Branch(self._headers)
        branch.note(header.clock.number, header)
        await branch.look_again([header.clock.number])

    async def probe(self, start: int, head: int) -> None:
        """Finds out whether the node still has the logs from `start` on. Nodes prune the oldest first."""
        async with self._probing:
            if not self.may_be_pruned(start) or (
                self._probed_from is not None and self._probed_from <= start
            ):
                return
            # Uneven steps, since quiet chains often have logs at even ones.
            growth = max(1.3, (head - start) ** (1 / _PROBE_SAMPLES))
            spread = [_PROBE_SAMPLES + step + int(growth**step) for step in range(_PROBE_SAMPLES)]
            for offsets in (range(4), range(4, _PROBE_SAMPLES), spread):
                self._is_probe_blind = not await self._sample(
                    start + at for at in offsets if start + at <= head
                )
                if not self._is_probe_blind:
                    break
            self._probed_from = start

    async def probe_before(self, finds: Finds) -> None:
        """On a chain so quiet that the probe met no bloom, the first logs may be where the pruning ends."""
        if self._is_probe_blind and finds and self.may_be_pruned(first := min(finds)):
            blocks_apart = (max(finds) - first) // (len(finds) - 1) if len(finds) > 1 else _PROBE_BLOCKS_MAX
            reach = min(2 * blocks_apart, _PROBE_BLOCKS_MAX)
            await self._sample(range(max(first - reach, self._probed_from or 0), first))

    async def _sample(self, numbers: Iterable[int]) -> bool:
        """Whether one of these blocks promises logs. The node is held to the first such promise."""
        branch = Branch(self._headers)
        promising = list(filter(_promises_logs, await branch.get(numbers)))
        with suppress(Refused):
            self.learn(await self._until_any_log(_ANY, promising[:1]), branch)
        return bool(promising)
