"""What blocks will be when their turn comes, for those who work on them before it."""

import copy
from typing import NamedTuple

from shardstore._core.blocks.chain import Chain
from shardstore._core.blocks.jobs import Closed, Drops
from shardstore._core.blocks.turns import WindowTurns
from shardstore._model.clock import Clock
from shardstore.errors import ShardstoreError


class Turn(NamedTuple):
    """The fields of a block's job."""

    seq: int
    drops: Drops
    closed: Closed


class Forecast:
    """It holds while the queue takes these blocks and no other job. `seq` is that of the next block."""

    def __init__(self, tip: Chain, turns: WindowTurns, seq: int) -> None:
        self.seq = seq
        self._tip = tip.copy()
        self._turns = copy.copy(turns)
        self._turns.forget()

    def turn_of(self, clock: Clock) -> Turn | None:
        """`None` unless the block simply follows the last one."""
        tip = self._tip
        try:
            tip.check(clock)
            drops = self._turns.all_drops_for(clock, tip.head)
        except ShardstoreError:
            return None
        tip.push(tip.next_link(self.seq, "", clock, None))
        tip.trim(1)
        self.seq += 1
        return Turn(self.seq - 1, drops, self._turns.closed)
