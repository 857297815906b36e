"""The README's indexer, command and query, on anvil with the real contracts at their Ethereum addresses."""

import re
import shlex
import sqlite3
from collections import Counter
from contextlib import closing

import pytest
from eth_abi import encode
from eth_hash.auto import keccak

from support.anvil import anvil
from support.commands import cli
from support.paths import EXAMPLES, ROOT
from support.uniswap import Uniswap

README = (ROOT / "README.md").read_text(encoding="utf-8")
FACTORY = "0x5c69bee701ef814a2b6a3edd4b1652cb9cc5aa6f"
DAI = "0x6b175474e89094c44da98b954eedeac495271d0f"
USDC = "0xa0b86991c6218b36c1d19d4a2e9eb0ce3606eb48"
WETH = "0xc02aaa39b223fe8d0a0e5c4f27ead9083c756cc2"


class Exchange(Uniswap):
    """`volumes` is what the pairs' reserves say that the swaps moved, by block, pair and side."""

    def __init__(self, chain):
        super().__init__(chain)
        self.volumes = Counter()
        self.rival = self._deploy("UniswapV2Factory", "(address)", self.account)
        chain.call("anvil_setCode", FACTORY, chain.call("eth_getCode", self.rival, "latest"))
        code = chain.call("eth_getCode", self.token("ANY"), "latest")
        own_balance = "0x" + keccak(encode(["address", "uint256"], [self.account, 0])).hex()
        for token in (DAI, USDC, WETH):
            chain.call("anvil_setCode", token, code)
            chain.call("anvil_setStorageAt", token, own_balance, f"0x{10**40:064x}")
        self.mine()

    def open(self, factory, *tokens):
        self.send(factory, "createPair(address,address)", *tokens)
        self.mine()
        (pair,) = self.ask(factory, "getPair(address,address)", "(address)", *tokens)
        for token in tokens:
            self.send(token, "transfer(address,uint256)", pair, 10**30)
        self.send(pair, "mint(address)", self.account)
        self.mine()
        return pair

    def sell(self, pair, side, amount, seconds=12):
        before = self.reserves(pair)
        self.send(self.tokens(pair)[side], "transfer(address,uint256)", pair, amount)
        bought = [0, amount // 2] if side == 0 else [amount // 2, 0]
        self.send(pair, "swap(uint256,uint256,address,bytes)", *bought, self.account, b"")
        self.mine(seconds)
        for at, (old, new) in enumerate(zip(before, self.reserves(pair), strict=True)):
            self.volumes[self.chain.head, pair, at] = abs(new - old)

    def tokens(self, pair):
        return [self.ask(pair, f"token{side}()", "(address)")[0] for side in (0, 1)]

    def reserves(self, pair):
        return self.ask(pair, "getReserves()", "(uint112,uint112,uint32)")[:2]

    def roll_back(self, depth):
        head = self.chain.roll_back(depth)
        self.volumes = Counter({key: amount for key, amount in self.volumes.items() if key[0] <= head})

    def tables(self):
        """What the indexer should hold, without its wide numbers' floats."""
        (count,) = self.ask(FACTORY, "allPairsLength()", "(uint256)")
        pairs = [self.ask(FACTORY, "allPairs(uint256)", "(address)", at)[0] for at in range(count)]
        totals, hours = {pair: [None, None] for pair in pairs}, {}
        for (block, pair, side), amount in self.volumes.items():
            if pair in totals:
                hour = hours.setdefault((self.chain.time_of(block) // 3600 * 3600, pair), [None, None])
                for sums in (totals[pair], hour):
                    sums[side] = str(int(sums[side] or 0) + amount)
        return (
            sorted((pair, *self.tokens(pair), *sums) for pair, sums in totals.items()),
            sorted((*key, *sums) for key, sums in hours.items()),
        )


def test_the_readme_shows_the_whole_file():
    assert f"```python\n{(EXAMPLES / 'uniswap_v2.py').read_text(encoding='utf-8')}```" in README


def test_its_tables_equal_the_contracts_through_a_reorg(tmp_path):
    (tmp_path / "examples").symlink_to(EXAMPLES)
    (command,) = re.findall(r"^shardstore (run examples/uniswap_v2\.py .*)", README, re.MULTILINE)
    ((file, hourly_dollars),) = re.findall(r'^sqlite3 (\S+) "(.*?)"', README, re.MULTILINE | re.DOTALL)

    def query(text):
        with closing(sqlite3.connect(tmp_path / file)) as connection:
            return connection.execute(text).fetchall()

    def indexed():
        arguments = shlex.split(command.replace("$RPC_URL", chain.url))
        done = cli(*arguments, "--first-block", 0, "--last-block", chain.head, cwd=tmp_path)
        assert "warning" not in done.stderr
        return (
            query("SELECT address, token0, token1, volume0_exact, volume1_exact FROM pair ORDER BY 1"),
            query("SELECT starts_at, pair, volume0_exact, volume1_exact FROM pair_hour ORDER BY 1, 2"),
        )

    with anvil() as chain:
        exchange = Exchange(chain)
        main, rival = exchange.open(FACTORY, WETH, USDC), exchange.open(exchange.rival, WETH, USDC)
        exchange.sell(main, 0, 10**24 + 1)
        exchange.sell(rival, 0, 10**20)
        exchange.sell(main, 1, 10**22 + 3)
        exchange.sell(main, 0, 5 * 10**6, seconds=3600)
        fork = chain.head
        exchange.sell(exchange.open(FACTORY, DAI, WETH), 1, 10**18)
        exchange.sell(main, 1, 10**9, seconds=3600)
        pairs, hours = indexed()
        assert (pairs, hours) == exchange.tables()
        assert (len(pairs), len(hours)) == (2, 4)

        exchange.roll_back(chain.head - fork)
        exchange.open(FACTORY, DAI, USDC)
        exchange.sell(main, 0, 2 * 10**6)
        exchange.sell(main, 0, 5 * 10**5)
        pairs, hours = indexed()
        assert (pairs, hours) == exchange.tables()

    # A pair's address follows from the factory's and the tokens', so this checks the README's address too.
    assert [dollars for _, dollars in query(hourly_dollars)] == pytest.approx([7.5, 1.005e18])
