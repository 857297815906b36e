"""A provider with a seeded mix of the habits that real ones are reported to have."""

import json
from dataclasses import dataclass, replace

from support.mock_node import MockNode, RpcError, calls_in, width_of
from support.rpc_proxy import Reply, rpc_error

_OUTAGES = [
    rpc_error(-32011, "no backend is currently healthy to serve traffic", 503),
    rpc_error(-32603, "internal error"),
    Reply(b"<html>Bad Gateway</html>", 502),
    Reply(hang_up=True),
    Reply(b""),
]
_RANGE_REFUSALS = [
    rpc_error(-32005, "query returned more than 10000 results"),
    rpc_error(-32602, "block range is too wide", 400),
    rpc_error(-32000, "computer says no"),
    Reply(b"", 502),
    Reply(b"", 413),
]
_RATE_REFUSALS = [Reply(b"slow down", 429), rpc_error(-32005, "project ID request rate exceeded")]


@dataclass(frozen=True)
class Habits:
    """A share is of all requests or calls. The defaults are an honest node's."""

    lag_blocks: int = 0
    lag_changes: int = 0
    """How many changes of the chain the lagging backend has missed, so that it may be on an old branch."""
    lag_share: float = 0
    splits_batches: bool = False
    hides_unknown_hashes: bool = False
    empty_share: float = 0
    cut_share: float = 0
    results_cap: int | None = None
    broken_share: float = 0
    outage_share: float = 0
    rate_share: float = 0
    range_max: int | None = None
    batch_max: int | None = None
    addresses_max: int | None = None
    pruned_below: int = 0

    @classmethod
    def drawn(cls, chance, length):
        def perhaps(share, *choices):
            return chance.choice(choices[1:]) if chance.random() < share else choices[0]

        return cls(
            lag_blocks=chance.choice((0, 2, 20, 100, 300)),
            lag_changes=chance.choice((0, 1, 3)),
            lag_share=perhaps(0.5, 0, 0.1, 0.3, 0.5),
            splits_batches=chance.random() < 0.5,
            hides_unknown_hashes=chance.random() < 0.5,
            empty_share=perhaps(0.3, 0, 0.02, 0.1, 0.25),
            cut_share=perhaps(0.3, 0, 0.02, 0.1, 0.25),
            results_cap=perhaps(0.15, None, 20, 50),
            broken_share=perhaps(0.3, 0, 0.02, 0.1),
            outage_share=perhaps(0.4, 0, 0.01, 0.03),
            rate_share=perhaps(0.3, 0, 0.02, 0.1),
            range_max=perhaps(0.4, None, 10, 30, 100),
            batch_max=perhaps(0.4, None, 0, 3, 10, 10),
            addresses_max=perhaps(0.4, None, 3, 5),
            pruned_below=perhaps(0.05, 0, length // 10, length // 2),
        )


class MisbehavingNode(MockNode):
    """`changes` is a list of functions that mine or reorg. Every few requests, the first is taken and run."""

    def __init__(self, chain, chance, habits, changes=(), **options):
        super().__init__(chain, **options)
        self.habits = habits
        self._chance = chance
        self._changes = changes
        self._past = [list(chain.blocks)]
        self._failures = []
        self._range_refusal = chance.choice(_RANGE_REFUSALS)
        self._style = chance.randrange(3)

    def _happens(self, share):
        return self._chance.random() < share

    def _backend(self):
        if not self._happens(self.habits.lag_share):
            return self.chain.blocks
        blocks = self._past[max(0, len(self._past) - 1 - self.habits.lag_changes)]
        return blocks[: max(1, len(blocks) - self.habits.lag_blocks)]

    def route(self, body):
        calls = calls_in(body)
        return (
            [self._backend() for _ in calls] if self.habits.splits_batches else [self._backend()] * len(calls)
        )

    def respond(self, body):
        habits, chance = self.habits, self._chance
        if self._changes and self._happens(0.25):
            self._changes.pop(0)()
        if self._past[-1][-1] is not self.chain.blocks[-1]:
            self._past.append(list(self.chain.blocks))
        # A URL that fails from its first request on is rightly given up at once.
        if not self._failures and len(self.requests) > 2:
            if self._happens(habits.outage_share):
                self._failures = [chance.choice(_OUTAGES)] * chance.randint(1, 12)
            elif self._happens(habits.rate_share):
                self._failures = [chance.choice(_RATE_REFUSALS)] * chance.randint(1, 4)
        if self._failures:
            return self._failures.pop()
        if isinstance(body, list) and habits.batch_max is not None and len(body) > habits.batch_max:
            errors = [
                {"id": call["id"], "error": {"code": 31, "message": "Upgrade your plan"}} for call in body
            ]
            return [Reply(errors, 500), rpc_error(-32600, "batch too large"), Reply(b"", 400)][self._style]
        if habits.range_max and max(map(width_of, calls_in(body))) > habits.range_max:
            return self._range_refusal
        reply = super().respond(body)
        if not self._happens(habits.broken_share):
            return reply
        if isinstance(body, list) and self._happens(0.5):
            return replace(reply, body=reply.body[: chance.randrange(len(body))])
        text = json.dumps(reply.body).encode()
        return replace(reply, body=text[: chance.randrange(len(text))])

    def eth_getLogs(self, blocks, wanted):
        habits = self.habits
        if habits.addresses_max and len(wanted.get("address", ())) > habits.addresses_max:
            raise RpcError(
                -32000, "exceed max addresses or topics per search position" if self._style else "no"
            )
        if (
            habits.hides_unknown_hashes
            and "blockHash" in wanted
            and not self.find(blocks, wanted["blockHash"])
        ):
            return []
        if self._happens(habits.empty_share):
            return []
        if "toBlock" in wanted and self._happens(habits.cut_share):
            blocks = blocks[: self._chance.randint(int(wanted["fromBlock"], 16), int(wanted["toBlock"], 16))]
        logs = super().eth_getLogs(blocks, wanted)
        return [log for log in logs if int(log["blockNumber"], 16) >= habits.pruned_below][
            : habits.results_cap
        ]
