"""Follows a chain with reorgs through a misbehaving node, once for each seed, and judges what came of it.

    python tests/evm/follow_seeds.py 2000        # the seeds from 0 to 1999
    python tests/evm/follow_seeds.py 1 --first 7  # one seed again

A seed fixes the chain, the filters and the node's habits. The order of concurrent requests may still vary.
"""

import argparse
import asyncio
import logging
import random
import sys
import tempfile
from collections import Counter
from contextlib import AsyncExitStack, aclosing, contextmanager, nullcontext
from functools import partial
from logging.handlers import BufferingHandler
from pathlib import Path

import uvloop

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from shardstore import evm
from shardstore.errors import ShardstoreError
from support.misbehaving_node import Habits, MisbehavingNode
from support.mock_chain import Emitted, MockChain, address, seen, standing, word
from support.mock_node import MockNode, follow, without_sockets

CREATED = evm.Event("Created(address child)")
FACTORY, RIVAL = address(0xF1), address(0xF2)
CONTRACTS = [address(0x100 + at) for at in range(12)]
TOPICS = [word(0xA), word(0xB)]
# Only a warning that logs may be missing excuses a wrong result. One about a retry does not.
DOUBTS = ("logs may be missing", "the node left logs out")
OUTCOMES = ("exact", "exact, warned", "wrong, warned", "error", "WRONG IN SILENCE")


class Scenario:
    def __init__(self, seed):
        chance = self.chance = random.Random(seed)
        self._density = chance.choice((0.02, 0.1, 0.5))
        self.chain = MockChain(chance.choice((0.25, 2, 12)))
        self.chain.mine(*self._blocks(chance.choice((30, 100, 200, 200, 300, 500))))
        self.first = chance.choice((0, 0, self.chain.head // 3))
        self.changes, self.last = [], self.chain.head
        highest = self.last
        for _ in range(chance.randrange(12)):
            depth = chance.choice((0, 0, 1, 2, 5, 15))
            depth = min(depth, max(0, self.last - max(self.first, highest - 20)))
            blocks = self._blocks(chance.randint(max(1, depth - 2), depth + 6))
            self.changes.append(partial(self.chain.reorg, depth, *blocks))
            self.last += len(blocks) - depth
            highest = max(highest, self.last)
        # No branch but the last reaches the last block.
        self.changes.append(partial(self.chain.mine, *self._blocks(highest + 1 - self.last)))
        self.last = highest + 1
        self.kind = chance.choice(("topic", "addresses", "two filters", "factory"))

    def _blocks(self, count):
        chance = self.chance

        def emitted():
            if chance.random() < 0.1:
                child = int(chance.choice(CONTRACTS), 16)
                return Emitted(chance.choice((FACTORY, RIVAL)), (CREATED.topic,), child)
            return Emitted(chance.choice(CONTRACTS), (chance.choice(TOPICS),), chance.getrandbits(64))

        sizes = (chance.randint(1, 5) * (chance.random() < self._density) for _ in range(count))
        return [[emitted() for _ in range(size)] for size in sizes]

    @property
    def filters(self):
        return {
            "topic": [evm.Filter(events=TOPICS[0])],
            "addresses": [evm.Filter(CONTRACTS[:7])],
            "two filters": [evm.Filter(CONTRACTS[:4]), evm.Filter(CONTRACTS[2:8], TOPICS[0])],
            "factory": [evm.Filter(evm.Factory(FACTORY, CREATED, "child"), TOPICS[0])],
        }[self.kind]

    def expected(self):
        born = {}
        for number, _, _, _, child in self.chain.expected(lambda log: log["address"] == FACTORY, self.first):
            born.setdefault(address(child), number)

        def is_wanted(log):
            contract, has_topic = log["address"], log["topics"][0] == TOPICS[0]
            is_child = contract in born and born[contract] <= int(log["blockNumber"], 16)
            return {
                "topic": has_topic,
                "addresses": contract in CONTRACTS[:7],
                "two filters": contract in CONTRACTS[:4] or (has_topic and contract in CONTRACTS[2:8]),
                "factory": contract == FACTORY or (has_topic and is_child),
            }[self.kind]

        return self.chain.expected(is_wanted, self.first)


@contextmanager
def recorded_warnings():
    logger, handler = logging.getLogger("shardstore.evm"), BufferingHandler(10**6)
    handler.setLevel(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)


async def run(scenario, nodes, restart_after, **options):
    """The outcome of one run, which may be stopped and resumed once, and what it said."""
    options |= {"filters": scenario.filters, "first_block": scenario.first, "last_block": scenario.last}
    blocks = []
    with recorded_warnings() as records:
        try:
            async with asyncio.timeout(120):
                for stop in (restart_after, None) if restart_after else (None,):
                    history = [clock for clock, _ in standing(blocks)][-128:]
                    async with aclosing(follow(nodes, history=history, **options)) as source:
                        async for block in source:
                            blocks.append(block)
                            if len(blocks) == stop:
                                break
        except ShardstoreError as error:
            return "error", str(error)
    texts = [record.getMessage() for record in records]
    is_doubted = any(doubt in text for text in texts for doubt in DOUBTS)
    if seen(blocks) == scenario.expected():
        return "exact, warned" if is_doubted else "exact", "\n".join(texts)
    return "wrong, warned" if is_doubted else "WRONG IN SILENCE", "\n".join(texts)


async def outcome_of(seed, habits=None):
    scenario = Scenario(seed)
    chance, chain = scenario.chance, scenario.chain
    async with AsyncExitStack() as stack:
        nodes = [
            await stack.enter_async_context(
                MisbehavingNode(
                    chain,
                    chance,
                    habits or Habits.drawn(chance, chain.head),
                    scenario.changes,
                    has_times=chance.random() < 0.7,
                )
            )
            for at in range(chance.choice((1, 1, 1, 2)))
        ]
        cache = stack.enter_context(tempfile.TemporaryDirectory()) if chance.random() < 0.25 else None
        options = {"cache": cache, "concurrency": chance.choice((1, 4, 4)), "poll_seconds": 0.0005}
        outcome, text = await run(scenario, nodes, chance.choice((None, None, 5, 40)), **options)
        if cache and outcome != "WRONG IN SILENCE":
            # What such a node left in the cache must not mislead a later run, which has no cause to warn.
            while scenario.changes:
                scenario.changes.pop(0)()
            async with MockNode(chain) as honest:
                if (later := await run(scenario, honest, None, **options))[0] != "exact":
                    outcome, text = "WRONG IN SILENCE", f"from the cache, after '{outcome}': {later}"
    return outcome, f"{scenario.kind}, {[node.habits for node in nodes]}\n{text}"


async def main(first, count):
    outcomes = Counter()
    for seed in range(first, first + count):
        outcome, text = await outcome_of(seed)
        outcomes[outcome] += 1
        if not outcome.startswith("exact") or count == 1:
            print(f"seed {seed}: {outcome}: {text}", flush=True)
    print(", ".join(f"{name}: {outcomes[name]}" for name in OUTCOMES))
    return bool(outcomes["WRONG IN SILENCE"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--no-sockets", action="store_true", help="Skip HTTP, which is much quicker.")
    arguments = parser.parse_args()
    with without_sockets(random.Random(0)) if arguments.no_sockets else nullcontext():
        sys.exit(uvloop.run(main(arguments.first, arguments.count)))
