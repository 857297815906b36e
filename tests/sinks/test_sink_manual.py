"""The queries and the code in docs/sinks.md."""

import re
import textwrap
from decimal import Decimal

from example_runs import REPOSITORY, USDC_WETH, example, index, swap_log
from sink_targets import SqliteTarget

import shardstore
from shardstore import Clock

MANUAL = (REPOSITORY / "docs" / "sinks.md").read_text(encoding="utf-8")
UNISWAP = example("uniswap_analytics")
# The square root of the price is a round number, so ether costs 2,500 dollars, and then 1,600.
SOURCE = [
    (Clock(number, timestamp), [swap_log(1, USDC_WETH, 3 * 10**6, -1, root * 2**96)])
    for number, timestamp, root in [(1, 0, 20_000), (2, 12, 25_000), (3, 7200, 20_000)]
]


def snippets(language):
    return re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)


async def test_the_queries_run(target):
    await index(UNISWAP, SOURCE, target)
    candles, pools, progress = [await target.query(query) for query in snippets("sql")]
    assert [tuple(map(Decimal, row)) for row in candles] == [(0, 2500, 1600), (7200, 2500, 2500)]
    assert [(pool, Decimal(usd)) for pool, usd in pools] == [(USDC_WETH, 9)]
    assert progress == [(3,)]


async def test_the_code_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (code,) = snippets("python")
    names = {"shardstore": shardstore, "pipeline": UNISWAP, "source": SOURCE}
    exec("async def main():\n" + textwrap.indent(code, "    "), names)
    await names["main"]()
    assert list(await SqliteTarget("out.db").closed(UNISWAP["candles"])) == [
        (f"PoolHourData:0:{USDC_WETH}", 3)
    ]
