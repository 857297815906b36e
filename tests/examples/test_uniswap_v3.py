"""examples/uniswap_v3 on anvil with the real contracts, by the command line alone."""

import asyncio
import json
import re
import sqlite3
import subprocess
from contextlib import closing, contextmanager
from decimal import Decimal
from typing import NamedTuple

import pytest

from shardstore._cli.targets import Target
from support.anvil import anvil
from support.commands import COMMAND, cli, environment, start
from support.mock_node import calls_in
from support.nodes import node_process
from support.paths import EXAMPLES
from support.rpc_proxy import Reply, rpc_proxy
from support.uniswap import MOST, Uniswap
from support.waiting import wait_until

INDEXER = EXAMPLES / "uniswap_v3" / "indexer.py"
ONE = 10**18
FINAL_DEPTH = 64  # anvil's


class Indexed(NamedTuple):
    head: int | None
    digest: str
    state: dict


class Market:
    """Four tokens, two pools with some history, and a second factory with a pool of the same tokens."""

    def __init__(self, chain):
        self.chain = chain
        self.uniswap = uniswap = Uniswap(chain)
        self.rival = Uniswap(chain)
        self.usd = usd = uniswap.token("USD", decimals=(6).to_bytes(32))
        self.eth = eth = uniswap.token("WETH")
        self.old = uniswap.token("OLD", symbol=b"MKR".ljust(32, b"\0"), name=b"Maker".ljust(32, b"\0"))
        self.mute = uniswap.token("MUTE", symbol=None, name=None, decimals=None)
        self.variables = {"UNISWAP_FACTORY": uniswap.factory, "UNISWAP_FIRST_BLOCK": "0"}
        self.variables |= {"UNISWAP_DOLLARS": usd, "UNISWAP_WETH": eth}
        self.pools = []
        self.main = self.open({usd: 2_000_000 * 10**6, eth: 1000 * ONE})
        self.side = self.open({self.old: 2000 * ONE, eth: 1000 * ONE})
        for token in (usd, eth):
            self.rival.approve(token)
        self.rival_pool = self.rival.create({usd: 10**12, eth: 10**21})
        self.rival.mint(self.rival_pool, {usd: 10**12, eth: 10**21})
        self.rival.mine()
        self.trade()

    def open(self, amounts, fee=3000):
        """Creates a pool, fills it and trades in it, all in one block."""
        self.pools.append(pool := self.uniswap.create(amounts, fee))
        self.uniswap.mint(
            pool, amounts, -887_200 if fee != 3000 else -887_220, 887_200 if fee != 3000 else 887_220
        )
        self.uniswap.swap(pool, pool.token0, amounts[pool.token0] // 1000)
        self.uniswap.mine()
        return pool

    def trade(self):
        """Everything that moves a pool's price, liquidity or tokens."""
        uniswap, pool, amounts = self.uniswap, self.main, {self.usd: 20_000 * 10**6, self.eth: 10 * ONE}
        uniswap.send(pool.address, "setFeeProtocol(uint8,uint8)", 4, 4)
        tick = uniswap.tick(pool) // 60 * 60
        uniswap.mint(pool, amounts, tick - 60, tick + 120)
        uniswap.mine()
        narrow = uniswap.last_position()
        uniswap.swap(pool, self.eth, 50 * ONE)  # leaves the narrow range
        uniswap.swap(self.side, self.old, ONE)
        uniswap.flash(pool, 10**9)
        uniswap.mine(seconds=1800)
        self.rival.swap(self.rival_pool, self.eth, ONE)
        self.rival.mine()
        uniswap.swap(pool, self.usd, 95_300 * 10**6)  # comes back into it
        uniswap.mint(pool, amounts, tick - 600, tick + 600)
        uniswap.mint(pool, amounts, tick + 6000, tick + 6600)  # out of range
        uniswap.burn(narrow, 30)
        uniswap.collect(narrow)
        uniswap.burn(narrow, 10)
        uniswap.send(pool.address, "collectProtocol(address,uint128,uint128)", uniswap.account, MOST, MOST)
        uniswap.mine()

    def answers(self):
        """By store and key, what the contracts say now."""
        ask, found = self.uniswap.ask, {name: {} for name in ("prices", "liquidity", "balances")}
        for pool in self.pools:
            key = f"pool:{pool.address}"
            found["prices"][key] = ask(pool.address, "slot0()", "(uint160,int24)")
            found["liquidity"][f"{key}:liquidity"] = ask(pool.address, "liquidity()", "(uint128)")[0]
            for side, token in enumerate((pool.token0, pool.token1)):
                (balance,) = ask(token, "balanceOf(address)", "(uint256)", pool.address)
                found["balances"][f"{key}:balance{side}"] = balance
        return found

    def check(self, state):
        """Each pool equals the contracts' answers, and nothing else is there."""
        assert {name: state[name] for name in ("liquidity", "balances")} | {
            "prices": {key: (int(one["sqrt_price_x96"]), one["tick"]) for key, one in state["prices"].items()}
        } == self.answers()
        assert state["pools"].keys() == state["prices"].keys()
        assert len(state["ticks"]) >= 4 * len(self.pools)
        for key, value in state["ticks"].items():
            _, pool, tick, measure = key.split(":")
            gross, net = self.uniswap.ask(pool, "ticks(int24)", "(uint128,int128)", int(tick))
            assert value == {"liquidity_gross": gross, "liquidity_net": net}[measure]


@pytest.fixture
def market():
    with anvil() as chain:
        yield Market(chain)


def read(target):
    async def reading():
        async with Target(str(target)).open() as db:
            state = {store.name: {key: value async for key, value in db[store].scan()} for store in db.stores}
            return db.head and db.head.number, await db.digest(), state

    return Indexed(*asyncio.run(reading()))


def index(market, *arguments):
    return cli("run", INDEXER, *arguments, "--last-block", market.chain.head, **market.variables)


@contextmanager
def following(market, url, state, deltas):
    """A run that follows the head, until it gets kill -9."""
    command = [*COMMAND, "run", INDEXER, url, "--state", state, "--deltas", deltas, "--poll-seconds", 0.02]
    with start(*command, env=environment(**market.variables), stdout=subprocess.DEVNULL) as process:
        try:
            yield lambda: wait_until(lambda: has_head(market, deltas) or process.poll() is not None)
            assert process.poll() is None
        finally:
            process.kill()


def has_head(market, deltas):
    return deltas.exists() and market.chain.hash_of(market.chain.head) in deltas.read_text()


def test_pools_equal_the_contracts_through_reorgs_and_a_kill(market, tmp_path):
    state, deltas, chain, downloaded = tmp_path / "state", tmp_path / "deltas.jsonl", market.chain, set()

    def note_logs(request):
        reply = proxy.forward(request)
        for one in calls_in(reply):
            found = one.get("result")
            downloaded.update(log.get("address") for log in (found if isinstance(found, list) else ()))
        return Reply(reply)

    with rpc_proxy(chain.url, note_logs) as proxy:
        with following(market, proxy.url, state, deltas) as caught_up:
            orphan = market.open({market.mute: 5 * ONE, market.eth: ONE})
            caught_up()
            market.check(read(state).state)
            chain.roll_back(1)
            market.pools.remove(orphan)
            market.trade()
            caught_up()
            market.check(read(state).state)
            second_orphan = market.open({market.mute: ONE, market.usd: 10**6}, fee=500)
            caught_up()
            market.trade()
        chain.roll_back(5)  # while the indexer is down
        market.pools.remove(second_orphan)
        market.open({market.mute: 7 * ONE, market.old: ONE})
        market.trade()
        market.trade()
        with following(market, proxy.url, state, deltas) as caught_up:
            caught_up()
    final = read(state).state
    market.check(final)
    undone = {one["key"] for one in map(json.loads, deltas.read_text().splitlines()) if one["undo"]}
    assert {f"pool:{orphan.address}", f"pool:{second_orphan.address}"} <= undone
    assert market.main.address in downloaded
    assert not downloaded & {market.rival.factory, market.rival_pool.address}
    assert {key.removeprefix("token:"): tuple(token.values()) for key, token in final["tokens"].items()} == {
        market.usd: ("USD", "USD token", 6),
        market.eth: ("WETH", "WETH token", 18),
        market.old: ("MKR", "Maker", 18),
        market.mute: (None, None, 18),
    }
    index(market, chain.url, "--state", tmp_path / "fresh", "--workers", 1)
    assert read(tmp_path / "fresh").state == final


def check_tables(market, state, file):
    def query(statement):
        with closing(sqlite3.connect(file)) as connection:
            return connection.execute(statement).fetchall()

    def exact(statement):
        return {key: Decimal(value) for key, value in query(statement) if value is not None}

    ticks = exact("SELECT 'tick:' || pool || ':' || tick || ':liquidity_net', liquidity_net_exact FROM tick")
    assert ticks == {key: net for key, net in state["ticks"].items() if key.endswith("net")}
    assert exact("SELECT 'pool:' || address || ':liquidity', liquidity_exact FROM pool") == state["liquidity"]
    assert query("SELECT count(*) FROM swap") == [(len(state["swaps"]),)]
    assert query("SELECT count(*) FROM (SELECT * FROM mint UNION SELECT * FROM burn)") == [
        (len(state["mints_and_burns"]),)
    ]
    volume = pytest.approx(float(state["totals"]["factory:volume_usd"]))
    for table in ("factory", "pool", "pool_day", "pool_hour"):
        assert query(f"SELECT sum(volume_usd) FROM {table}") == [(volume,)]
    top = query(re.search("```sql(.*?)```", INDEXER.with_name("README.md").read_text(), re.DOTALL)[1])
    assert (top[0][0], set(top[0][1:3])) == (market.main.address, {"USD", "WETH"})


def test_dollars_candles_and_records(market, tmp_path):
    index(market, market.chain.url, "--state", tmp_path / "state", "--sink", f"sqlite:///{tmp_path}/out.db")
    state, pool = read(tmp_path / "state").state, market.main
    check_tables(market, state, tmp_path / "out.db")
    usd_side = int(pool.token1 == market.usd)
    swaps = [swap for swap in state["swaps"].values() if swap["pool"] == pool.address]
    dollars = [Decimal(swap[f"amount{usd_side}"]) for swap in swaps]
    assert (len(swaps), dollars[-1], Decimal(swaps[1][f"amount{1 - usd_side}"])) == (3, 95_300, 50)
    volume = sum(map(abs, dollars))
    assert state["volumes"][f"pool:{pool.address}:volume_usd"] == volume
    assert state["volumes"][f"pool:{pool.address}:fees_usd"] == volume * Decimal("0.003")

    ratio = (market.answers()["prices"][f"pool:{pool.address}"][0] / 2**96) ** 2
    ether = 10**12 * (ratio if usd_side else 1 / ratio)
    assert float(state["usd_prices"][f"token:{market.eth}:price_usd"]) == pytest.approx(ether, rel=1e-12)
    held = [int(state["balances"][f"pool:{pool.address}:balance{side}"]) for side in (usd_side, 1 - usd_side)]
    locked = state["values_locked"]
    assert float(locked[f"pool:{pool.address}:value_locked_usd"]) == pytest.approx(
        held[0] / 1e6 + held[1] / ONE * ether
    )
    assert float(state["totals"]["factory:value_locked_usd"]) == pytest.approx(float(sum(locked.values())))

    # The side pool's last swap is valued at the price of its moment, just after 50 ether were sold.
    side_swap = [swap for swap in state["swaps"].values() if swap["pool"] == market.side.address][-1]
    then = float(swaps[1]["price0"]) ** (1 if usd_side else -1)
    sold = abs(float(side_swap[f"amount{int(market.side.token1 == market.eth)}"]))
    assert then < 0.95 * ether
    assert float(side_swap["amount_usd"]) == pytest.approx(sold * then)

    now = market.chain.time_of(market.chain.head)
    for segment, seconds in [("PoolDay", 86_400), ("PoolHour", 3_600)]:
        prices = [Decimal(swap["price0"]) for swap in swaps if swap["timestamp"] // seconds == now // seconds]
        candle = state["candles"][f"{segment}:{now // seconds}:{pool.address}"]
        assert list(map(Decimal, candle.values())) == [
            prices[0],
            max(prices),
            min(prices),
            prices[-1],
            len(prices),
        ]
    kinds = [key.partition(":")[0] for key, one in state["mints_and_burns"].items() if int(one["liquidity"])]
    assert (kinds.count("mint"), kinds.count("burn")) == (5, 2)


def test_indexing_again_from_the_cache_takes_few_requests_whatever_the_length(market, tmp_path):
    counts = []
    for at, rounds in enumerate([1, 5]):
        for _ in range(rounds):
            market.trade()
            market.chain.mine_empty(FINAL_DEPTH + 10)
        market.open({market.mute: ONE, market.eth: ONE}, fee=[500, 10_000][at])  # not final, so not cached
        digests = []
        for name in ("first", "again"):
            with rpc_proxy(market.chain.url) as proxy:
                index(
                    market, proxy.url, "--state", tmp_path / f"{name}{at}", "--cache", tmp_path / f"cache{at}"
                )
            counts.append(len(proxy.requests))
            digests.append(read(tmp_path / f"{name}{at}").digest)
        assert digests[0] == digests[1]
        market.check(read(tmp_path / f"again{at}").state)
        print(f"{market.chain.head} blocks: {counts[-2]} requests, then {counts[-1]}")
    assert max(counts[1::2]) <= 20 < counts[2]


def test_a_node_runs_it_and_goes_to_a_spare(market, tmp_path):
    def has_caught_up():
        return read(node.address).head == market.chain.head

    with rpc_proxy(market.chain.url) as preferred:
        source = '[source]\nurl_env = ["FIRST", "SECOND"]\ncache = "cache"\npoll_seconds = 0.02\n'
        variables = market.variables | {"FIRST": f"{preferred.url}/hunter2", "SECOND": market.chain.url}
        with node_process(tmp_path, [], source, variables, pipeline=str(INDEXER)) as node:
            orphan = market.open({market.mute: 5 * ONE, market.eth: ONE})
            wait_until(has_caught_up)
            market.check(read(node.address).state)
            preferred.rules.append(lambda request: Reply(status=503))
            market.chain.roll_back(1)
            market.pools.remove(orphan)
            market.open({market.mute: 7 * ONE, market.old: ONE})
            market.trade()
            wait_until(has_caught_up)
            market.check(read(node.address).state)
            assert "hunter2" not in str(node.logged())
    assert any((tmp_path / "cache").iterdir())
