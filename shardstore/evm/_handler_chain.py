"""`_chain` as a pipeline's run uses it. That module loads the HTTP client, which annotations do not need."""

from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from shardstore import Clock
from shardstore.errors import HistoryError

if TYPE_CHECKING:
    from shardstore.evm import _chain
    from shardstore.evm._live.transactions import Transaction

T = TypeVar("T")


class Chain:
    """A handler's `chain`: the chain at the end of the handler's block. The run makes it."""

    def __init__(self, chain: "_chain.Chain") -> None:
        self._chain = chain
        self._is_orphaned = False

    async def call(self, address: str, signature: str, *arguments: Any, default: Any = ...) -> Any:
        """The result of a contract's function, such as `"decimals() returns (uint8)"`; several are a tuple.

        A failing contract gives `default`, or raises `CallError`. A failing node raises `UnavailableError`.
        """
        options = {} if default is ... else {"default": default}
        return await self._watched(self._chain.call(address, signature, *arguments, **options))

    async def transaction(self, log: Any) -> "Transaction":
        """The transaction of one of this block's logs, given as a `Log` or a `DecodedLog`."""
        return await self._watched(self._chain.transaction(log))

    async def _watched(self, lookup: Awaitable[T]) -> T:
        """The run must hear of an orphan even if the handler catches the error, or puts it in a group."""
        try:
            return await lookup
        except HistoryError:
            self._is_orphaned = True
            raise


class RunChains:
    """It fits the protocol `Chains` of the pipeline's package."""

    def __init__(self, chains: "_chain.Chains") -> None:
        self._chains = chains
        self.drop, self.is_dropped, self.rest = chains.drop, chains.is_dropped, chains.rest

    def at(self, clock: Clock) -> Chain:
        return Chain(self._chains.at(clock))

    def is_orphaned(self, chain: Chain) -> bool:
        return chain._is_orphaned


@asynccontextmanager
async def open_run_chains(source: object, rpc: object, **options: Any) -> AsyncIterator[RunChains]:
    from shardstore.evm._chain import open_chain

    async with open_chain(source, rpc, **options) as chains:
        yield RunChains(chains)
