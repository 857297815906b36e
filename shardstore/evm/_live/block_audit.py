"""Asks one node for the logs of single blocks, by hash, and checks an empty answer against the bloom.

A bloom that matches proves nothing, as false matches are common. But a bloom that is not zero promises at
least one log. So a block that seems empty is asked for all its logs: then any log at all settles it, and
none means that the node lacks the block's receipts.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from shardstore.evm._live import bloom
from shardstore.evm._live.headers import LAG_RETRIES, Branch, Header, Headers
from shardstore.evm._live.json_bodies import Call
from shardstore.evm._live.query import Query
from shardstore.evm._live.refusals import Cause, Refused, Unsettled
from shardstore.evm._live.replies import Finds, finds_of, narrowed
from shardstore.evm._live.rpc import Need, Rpc
from shardstore.evm._live.tasks import together
from shardstore.evm._logging import report

# So few blocks are asked for side by side, which is sooner done than a batch or a range.
FEW_BLOCKS = 2
_TRIES_FOR_PROMISED_LOGS = 6
_TRIES_ON_A_HUNCH = 2
_DECLINES_OF_WHOLE_BLOCKS = 3
_INVALID_PARAMS = -32602
_BLOCK_CAP_STEP = 1000
_ANY = Query.of(None, ())
_NOBODY = Query.of(("0x" + "00" * 20,), ())


def _call(query: Query, header: Header, is_by_number: bool) -> Call:
    number = hex(header.clock.number)
    block = {"fromBlock": number, "toBlock": number} if is_by_number else {"blockHash": header.clock.id}
    return "eth_getLogs", [query.params | block]


def _finds_in(reply: Any, header: Header) -> Finds:
    finds = finds_of(reply, header.clock.number, header.clock.number)
    if any(found.id != header.clock.id for found in finds.values()):
        raise Unsettled(f"the logs given for block {header.clock.number} are another block's")
    return finds


def promises_logs(header: Header) -> bool:
    """Some chains fill every bloom with ones."""
    return bool(header.bloom and (header.bloom != bloom.FULL or header.has_transactions))


@dataclass(slots=True)
class Doubts:
    """What a run's nodes have shown, all together."""

    is_raised: bool = False
    """Logs that were given already may not be whole."""
    is_promise_broken: bool = False
    """No node gave the logs that a bloom promised, so waiting or failing over for such logs is in vain."""


class BlockAudit:
    def __init__(self, rpc: Rpc, headers: Headers, doubts: Doubts) -> None:
        self.is_suspect = False
        self.longest_reply = 0  # in logs
        self._rpc = rpc
        self._headers = headers
        self._doubts = doubts
        self._lacked: Header | None = None
        self.has_logs_from: int | None = None
        self._has_right_blooms: bool | None = None
        self._gives_whole_blocks: bool | None = None
        self._takes_hashes: bool | None = None

    @property
    def lacked(self) -> Header | None:
        """A block whose logs this node did not give, while another node may."""
        return None if self._doubts.is_promise_broken else self._lacked

    def may_be_pruned(self, number: int) -> bool:
        return self.has_logs_from is None or number < self.has_logs_from

    def may_match(self, header: Header, query: Query) -> bool:
        bits = header.bloom
        if self._has_right_blooms is False or bits == bloom.FULL:
            return header.has_transactions is not False
        if bits == 0:
            # Plain payments leave a bloom of zero, and so do chains that never fill it in.
            return bool(header.has_transactions) and not self._has_right_blooms
        return bits is not None and bloom.may_match(bits, query)

    def learn(self, finds: Finds, branch: Branch) -> None:
        branch.check(finds)
        if finds and self.may_be_pruned(min(finds)):
            self.has_logs_from = min(finds)
        for number in sorted(finds.keys() & branch.seen.keys())[-FEW_BLOCKS:]:
            header = branch.seen[number]
            if header and (bits := header.bloom) is not None and self._has_right_blooms is not False:
                self._has_right_blooms = bloom.shows(bits, finds[number].logs[0])

    def suspect(self, number: int) -> None:
        """The node left logs out where that is not sure to be noticed."""
        self.is_suspect = True
        self._doubts.is_raised = True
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
        failures, has_answered = 0, False
        while headers:
            is_by_number = self._takes_hashes is False
            calls = [_call(query, header, is_by_number) for header in headers]
            groups = [calls] if len(calls) > FEW_BLOCKS else [[call] for call in calls]
            answers = await together(self._rpc.call_many(group, Need.SHRINKABLE) for group in groups)
            replies = [reply for group in answers for reply in group]
            # Where others are answered, a refusal without a reason is not about the query.
            has_answered |= not all(isinstance(reply, Refused) for reply in replies)
            if not is_by_number and has_answered:
                self._takes_hashes = True
            elif not is_by_number and await self._refuses_hashes(query, headers[0], replies[0]):
                continue
            lacking, problem = [], ""
            for header, reply in zip(headers, replies, strict=True):
                if not isinstance(reply, Refused | None):
                    finds |= _finds_in(reply, header)
                elif (
                    not reply
                    or reply.cause is Cause.MISSING
                    or (has_answered and reply.cause is Cause.UNKNOWN)
                ):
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

    async def _refuses_hashes(self, query: Query, header: Header, refusal: Refused) -> bool:
        """Some nodes do not know `blockHash`. Their logs are still checked against the header's hash."""
        if self._takes_hashes is None and (refusal.code, refusal.cause) == (_INVALID_PARAMS, Cause.UNKNOWN):
            calls = [_call(query, header, is_by_number) for is_by_number in (True, False)]
            by_number, by_hash = await self._rpc.call_many(calls, Need.OPTIONAL)
            is_refused = isinstance(by_hash, Refused) and by_hash.code == _INVALID_PARAMS
            if is_refused and isinstance(by_number, list) and self._takes_hashes is None:
                await self._check_canonical(header)
                self._takes_hashes = False
        return self._takes_hashes is False

    async def insist(self, query: Query, empty: Sequence[Header]) -> Finds:
        """The logs that these blocks have after all."""
        doubted = [one for one in empty if self.may_match(one, query)]
        # Where blooms tell nothing, every block is in doubt, and whole blocks would cost too much.
        is_usable = self._has_right_blooms is not False
        promising = [one for one in doubted if is_usable and one.bloom not in (0, bloom.FULL)]
        wholes = await self._whole_blocks(promising)
        finds = narrowed(wholes, query.select)
        if finds:
            report(logging.INFO, "a block's logs came only when asked for again", block=min(finds))
        for tries in range(_TRIES_ON_A_HUNCH):
            doubted = [one for one in doubted if one.clock.number not in wholes.keys() | finds.keys()]
            if doubted and tries and not self._doubts.is_promise_broken:
                await self._rpc.pause(0)
            if late := await self.ask(query, doubted):
                self.suspect(min(late))
                finds |= late
        return finds

    async def _whole_blocks(self, headers: Sequence[Header]) -> Finds:
        """All logs of blocks that promise some, as far as the provider gives whole blocks."""
        finds: Finds = {}
        tries = declines = 0
        while headers and self._gives_whole_blocks is not False:
            calls = [_call(_ANY, header, self._takes_hashes is False) for header in headers]
            replies = await self._rpc.call_many(calls, Need.OPTIONAL)
            silent, refusal = [], None
            for header, reply in zip(headers, replies, strict=True):
                if isinstance(reply, list):
                    self._gives_whole_blocks = True
                if reply and not isinstance(reply, Refused):
                    finds |= _finds_in(reply, header)
                elif not reply or reply.cause is not Cause.TOO_LARGE:
                    silent.append(header)
                    refusal = reply or refusal
            headers = silent
            if refusal and refusal.cause is not Cause.MISSING and not self._gives_whole_blocks:
                # Some providers demand an address. An outage would refuse a query that has one, too.
                await self._ask_or_start_over(_NOBODY, headers[0])
                if (declines := declines + 1) == _DECLINES_OF_WHOLE_BLOCKS and not self._gives_whole_blocks:
                    self._gives_whole_blocks = False
            elif headers:
                tries += 1
                if tries >= (1 if self._doubts.is_promise_broken else _TRIES_FOR_PROMISED_LOGS):
                    await self.give_up(headers[0], f": {refusal}" if refusal else "")
                    break
                await self._rpc.pause(tries - 1)
        return finds

    async def _ask_or_start_over(self, query: Query, header: Header) -> None:
        try:
            await self.ask(query, [header])
        except Refused as refusal:
            raise Unsettled(f"the logs of block {header.clock.number} were refused: {refusal}") from None

    async def uncapped(self, query: Query, finds: Finds) -> Finds:
        """No narrower request gets past a cap that one block reaches, but the block's receipts do."""
        for number, found in finds.items():
            if len(found.logs) % _BLOCK_CAP_STEP or len(found.logs) < self.longest_reply:
                continue
            (reply,) = await self._rpc.call_many([("eth_getBlockReceipts", [found.id])], Need.OPTIONAL)
            receipts = reply if isinstance(reply, list) else []
            logs = [log for one in receipts if isinstance(one, dict) for log in one.get("logs") or ()]
            whole = narrowed(finds_of(logs, number, number), query.select).get(number)
            if whole is None or whole.id != found.id or len(whole.logs) < len(found.logs):
                self.doubt(number, f"The block has exactly {len(found.logs):,} logs, as if they were capped")
            elif len(whole.logs) > len(found.logs):
                found.logs[:] = whole.logs
        return finds

    def doubt(self, number: int, sign: str) -> None:
        self._doubts.is_raised = True
        self._rpc.warn(
            "logs may be missing",
            block=number,
            cause=f"{sign}, and the provider gives no receipts to check that by.",
            remedy="To be sure, index with a provider that has eth_getBlockReceipts.",
        )

    async def demand_logs(self, header: Header, branch: Branch) -> bool:
        """Whether the node could be held to a bloom's promise, by the whole block or its receipts."""
        self.learn(finds := await self._whole_blocks([header]), branch)
        return bool(finds) or self._gives_whole_blocks is not False or await self.demand_receipts(header)

    async def demand_receipts(self, header: Header) -> bool:
        """Whether the provider has a method that tells if it keeps this block's receipts."""
        calls: list[Call] = [("eth_getBlockReceipts", [header.clock.id])]
        if header.first_transaction:
            calls.append(("eth_getTransactionReceipt", [header.first_transaction]))
        for call in calls:
            for tries in range(_TRIES_FOR_PROMISED_LOGS):
                (reply,) = await self._rpc.call_many([call], Need.OPTIONAL)
                if isinstance(reply, Refused) and reply.cause is not Cause.MISSING:
                    break
                if reply and not isinstance(reply, Refused):
                    return True
                await self._rpc.pause(tries)
            else:
                await self.give_up(header, f": {reply}" if reply else "")
                return True
        return False

    async def give_up(self, header: Header, problem: str) -> None:
        """The run goes on, since the bloom may be what is wrong."""
        number = header.clock.number
        await self._check_canonical(header)
        self._lacked = header
        lack = (
            "bloom shows logs, but the node gives none"
            if header.bloom
            else "header lists transactions, but the node gives no receipts"
        )
        if self._rpc.has_spare() and not self._doubts.is_promise_broken:
            raise Unsettled(f"the node gives no logs for block {number}: its {lack}{problem}")
        self._doubts.is_raised = self._doubts.is_promise_broken = True
        self._rpc.warn(
            "logs may be missing",
            block=number,
            cause=f"The block's {lack}{problem}. "
            "It has pruned its receipts or not indexed them yet, or this chain's blooms are wrong.",
            remedy="Index into a new state from a node that keeps all receipts, such as an archive node.",
        )

    async def _check_canonical(self, header: Header) -> None:
        """A node need not give an orphan's logs."""
        branch = Branch(self._headers)
        branch.note(header.clock.number, header)
        await branch.look_again([header.clock.number])
