"""A chain in memory, with hashes, blooms and reorgs, for more blocks than anvil mines quickly."""

from functools import cache
from hashlib import sha256
from typing import NamedTuple

from eth_hash.auto import keccak

GENESIS_TIME = 1_700_000_000


def address(number):
    return f"0x{number:040x}"


def word(value):
    return f"0x{int(value, 16) if isinstance(value, str) else value:064x}"


class Emitted(NamedTuple):
    """`place` overrides the transaction index and the log index, which are otherwise the position."""

    address: str
    topics: tuple[str, ...]
    value: int = 0
    place: tuple[int, int] | None = None
    transaction: str | None = None


class Block(NamedTuple):
    number: int
    hash: str
    parent: str
    time: int
    logs: list[dict]
    bloom: int


@cache
def _bloom_of(text):
    digest = keccak(bytes.fromhex(text[2:]))
    return sum({1 << (digest[at] % 8 * 256 + digest[at + 1]) for at in (0, 2, 4)})


def matches(log, addresses, topics):
    if (addresses and log["address"] not in addresses) or len(log["topics"]) < len(topics):
        return False
    return all(not some or topic in some for topic, some in zip(log["topics"], topics, strict=False))


class MockChain:
    """`blocks` is the canonical chain by number, with `None` for a number that it skips."""

    def __init__(self, block_seconds=12, name=""):
        self.blocks = []
        self._block_seconds = block_seconds
        self._name = name
        self._mined = 0
        self.mine([])

    @property
    def head(self):
        return len(self.blocks) - 1

    def _hash(self, *parts):
        return "0x" + sha256(repr((self._name, self._mined, parts)).encode()).hexdigest()

    def mine(self, *blocks):
        """Adds a block for each list of `Emitted`, and skips a number for each `None`."""
        for emitted in blocks:
            self.blocks.append(None if emitted is None else self._block(emitted))
        return self

    def reorg(self, depth, *blocks):
        del self.blocks[len(self.blocks) - depth :]
        return self.mine(*blocks)

    def _block(self, emitted):
        self._mined += 1
        number = len(self.blocks)
        parent = next((block.hash for block in reversed(self.blocks) if block), word(0))
        time = GENESIS_TIME + int(number * self._block_seconds)
        own, logs, bloom = self._hash(parent, emitted), [], 0
        for at, one in enumerate(emitted):
            transaction, index = one.place or (at, at)
            logs.append(
                {
                    "address": one.address,
                    "topics": list(one.topics),
                    "data": word(one.value),
                    "blockNumber": hex(number),
                    "blockHash": own,
                    "blockTimestamp": hex(time),
                    "transactionHash": one.transaction or self._hash(own, transaction),
                    "transactionIndex": hex(transaction),
                    "logIndex": hex(index),
                    "removed": False,
                }
            )
            for text in (one.address, *one.topics):
                bloom |= _bloom_of(text)
        return Block(number, own, parent, time, logs, bloom)

    def expected(self, is_wanted=lambda log: True, first=0, last=None):
        """What `seen` must give for the canonical logs that are wanted."""
        return [
            (block.number, block.hash, block.time, log["address"], int(log["data"], 16))
            for block in filter(None, self.blocks[first : None if last is None else last + 1])
            for log in block.logs
            if is_wanted(log)
        ]


def standing(blocks):
    """A source's blocks without those that later ones undid."""
    kept = []
    for clock, logs in blocks:
        while kept and kept[-1][0].id != clock.parent_id:
            orphan = kept.pop()[0]
            assert kept or orphan.parent_id == clock.parent_id, f"{clock} follows no block that was given"
        assert not kept or kept[-1][0].number < clock.number
        kept.append((clock, logs))
    return kept


def seen(blocks):
    return [
        (clock.number, clock.id, clock.timestamp, log.address, int.from_bytes(log.data))
        for clock, logs in standing(blocks)
        for log in logs
    ]
