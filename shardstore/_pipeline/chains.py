"""What a run needs of whoever provides a handler's `chain`."""

import pkgutil
from collections.abc import AsyncGenerator
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from shardstore._model.clock import Clock

# Named and not imported, since it is built on this package.
_PROVIDER = "shardstore.evm._handler_chain:open_run_chains"


class Chains(Protocol):
    """All but `at` are called in the source's order, when a block's turn comes."""

    def at(self, clock: Clock) -> Any:
        """The `chain` of this block's handlers."""

    def is_orphaned(self, chain: Any) -> bool:
        """Whether a lookup through `chain` found its block orphaned, whatever the handler did about that."""

    def drop(self, clock: Clock) -> None:
        """Nothing of this orphan was committed. The source is to give its rival, or the block again."""

    def is_dropped(self, clock: Clock) -> bool:
        """Whether the block descends from a dropped one."""

    def rest(self) -> AsyncGenerator[tuple[Clock, Any]] | None:
        """Once the source has ended: the blocks that it still owes in place of dropped ones."""


def open_chains(source: object, rpc: object, options: dict[str, Any]) -> AbstractAsyncContextManager[Chains]:
    """Entering it raises `InputError` if neither `rpc` nor the source names a node."""
    opened: AbstractAsyncContextManager[Chains] = pkgutil.resolve_name(_PROVIDER)(source, rpc, **options)
    return opened
