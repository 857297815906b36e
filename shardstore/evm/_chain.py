"""The object behind a handler's `chain`, and what a runner must do to provide it.

    async with open_chain(source, rpc) as chains:
        while source is not None:
            async for clock, events in source:
                if chains.is_dropped(clock):
                    continue
                try:
                    ...  # the handlers, with chain=chains.at(clock)
                except Orphaned:
                    ...  # abandon the block
                    chains.drop(clock)
            source = chains.rest()

`call` and `transaction` raise `Orphaned`, and never give a default, when the node's chain has lost their
block. The runner then commits nothing of that block, calls `drop`, and goes on drawing. The source gives the
new branch from the last common block on, and the runner undoes to there as after any reorg.

A runner may draw blocks and start their handlers ahead of their turn; that is how calls overlap. But it must
ask `is_dropped` and call `drop` in the source's order, when a block's turn comes. Blocks that were drawn
ahead of an orphan descend from it: `is_dropped` is true for them, and their results and errors are to be
discarded. The source may even have ended by then, and `rest` gives a source of the blocks that it still owes.

Only `follow` can be told to go back. With any other source, `is_dropped` or `rest` raises `HistoryError`
unless it comes to the new branch by itself, so no block is ever committed over a gap.
"""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from typing import Any

from shardstore import Clock
from shardstore.errors import HistoryError, InputError
from shardstore.evm import _values
from shardstore.evm._abi.readers import Malformed
from shardstore.evm._call_error import CallError
from shardstore.evm._follow import access_of, endpoints_of
from shardstore.evm._function import function_of
from shardstore.evm._live.connection import SharedConnection
from shardstore.evm._live.follower import Blocks, Follower
from shardstore.evm._live.following import Following
from shardstore.evm._live.lookups import Lookup, Lookups, Orphaned, Reverted
from shardstore.evm._live.transactions import Transaction

__all__ = ["Chain", "Chains", "Orphaned", "open_chain"]

DROPS_OF_ONE_BLOCK_MAX = 10
_REQUIRED: Any = object()


class Chain:
    """The chain at the end of one block."""

    def __init__(self, lookups: Lookups, clock: Clock) -> None:
        self._lookups = lookups
        # The time and the parent are the source's own, and must not tell equal lookups apart.
        self._clock = Clock(clock.number, id=clock.id and clock.id.lower())

    async def call(self, address: str, signature: str, *arguments: Any, default: Any = _REQUIRED) -> Any:
        """The result of `eth_call`, as in `await chain.call(token, "decimals() returns (uint8)")`.

        One result comes bare, several as a tuple. A revert, no code, or an answer that does not decode
        raises `CallError`, unless there is a `default`. A failing node raises `UnavailableError`.
        """
        if not isinstance(signature, str):
            raise InputError(f"A function's signature must be text, not {_values.shown(signature)}.")
        function = function_of(signature)
        try:
            contract = _values.address(address)
        except _values.BadValue as error:
            raise InputError(f"The address {_values.shown(address)} {error}") from None
        answer = await self._lookups.answer(Lookup(self._clock, contract, function.encode(arguments)))
        if isinstance(answer, Reverted):
            problem = f"failed: {answer.problem}"
        elif not answer:
            problem = "gave nothing: the address has no code, or no such function"
        else:
            try:
                return function.decode(answer)
            except Malformed as malformed:
                problem = f"gave an answer that {malformed}"
        if default is not _REQUIRED:
            return default
        raise CallError(
            f"{function.signature} of {contract} at block {self._clock.number} {problem}. "
            "Check the signature, or pass default= for such contracts."
        )

    async def transaction(self, log: Any) -> Transaction:
        """The transaction that emitted this block's `Log` or `DecodedLog`."""
        name = getattr(getattr(log, "log", log), "transaction_hash", None)
        try:
            name = _values.word(name)
        except _values.BadValue:
            raise InputError(
                f"chain.transaction needs a Log or a DecodedLog with a transaction_hash, and this "
                f"{type(log).__name__} has none. Pass the log itself, from a source that has those hashes."
            ) from None
        found: Transaction = await self._lookups.answer(Lookup(self._clock, name))
        return found


class Chains:
    def __init__(self, lookups: Lookups, follower: Follower | None) -> None:
        self._lookups = lookups
        self._follower = follower
        self._orphan: Clock | None = None
        # An orphan and its descendants, which may have forked among themselves while they waited.
        self._dropped_ids: set[str | None] = set()
        self._drops: Counter[str | None] = Counter()

    def at(self, clock: Clock) -> Chain:
        """The `chain` of this block's handlers."""
        return Chain(self._lookups, clock)

    def drop(self, clock: Clock) -> None:
        """This block's handler raised `Orphaned`, and nothing of it was committed."""
        self._orphan, self._dropped_ids = clock, {clock.id}
        self._drops[clock.id] += 1
        if self._drops[clock.id] > DROPS_OF_ONE_BLOCK_MAX:
            raise self._not_replaced(clock)
        if self._follower:
            self._follower.take_back(clock)

    def is_dropped(self, clock: Clock) -> bool:
        """Whether this block, whose turn it is, descends from a dropped one."""
        if not self._orphan:
            return False
        if clock.parent_id is not None and clock.parent_id in self._dropped_ids:
            self._dropped_ids.add(clock.id)
            return True
        if clock.number > self._orphan.number and not self._follower and clock.parent_id is None:
            raise self._not_replaced(self._orphan)
        self._orphan = None
        return False

    def rest(self) -> Blocks | None:
        """Once the source has ended: a source of the blocks that it still owes, if any."""
        if self._follower and self._follower.owes_blocks:
            return self._follower.blocks()
        if self._orphan:
            raise self._not_replaced(self._orphan)
        return None

    def _not_replaced(self, clock: Clock) -> HistoryError:
        return HistoryError(
            f"The node that answers calls does not have block {clock.number}, {clock.id}, and the source "
            "gave nothing in its place. Check that both are of one chain and in sync, then run again."
        )


@asynccontextmanager
async def open_chain(source: object, rpc: object = None, **options: Any) -> AsyncIterator[Chains]:
    """`source` is what the run was given. `rpc` is a URL, several, or `None` for the source's own node.

    With `None`, the connections, rate limit, cache and fetched transactions are the source's. With `rpc`,
    `options` are those of `follow` on how to use a node, such as `cache`; by default a `follow` source's.
    Raises `InputError` if there is no node. Nothing is sent until a handler asks.
    """
    follower = source.follower if isinstance(source, Following) else None
    endpoints = None if rpc is None else endpoints_of(rpc)
    del rpc  # Some tracebacks show local variables.
    if endpoints:
        access = access_of(endpoints, **options)
        if follower and not options:
            access = replace(follower.shared.access, endpoints=access.endpoints)
        shared = SharedConnection(access)
    elif follower:
        shared = follower.shared
    else:
        raise InputError(
            "A handler takes chain, but there is no node to ask. Pass rpc=URL, or --rpc on the command line; "
            "or give the run evm.follow(...) itself as its source."
        )
    # The follower's place lasts as long as its connection, and `rest` may need it after the source's end.
    async with (
        (follower.shared if follower else shared).use(),
        shared.use() as connection,
        aclosing(Lookups(connection, follower is not None)) as lookups,
    ):
        yield Chains(lookups, follower)
