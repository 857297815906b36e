"""Folders that the release's examples wrote, whose records today's examples give a type."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

import shardstore
from shardstore import evm
from support.commands import cli, refused
from support.paths import EXAMPLES, POOL

SWAP = evm.Event("Swap(address indexed, address indexed, int256, int256, uint160, uint128, int24)")


def write_swaps(path, blocks):
    def row(number):
        words = [10**9, -(10**18) - number, (20_000 + number) << 96, 10**22, number % 7]
        return {
            "block_number": number,
            "block_timestamp": 1_700_000_000 + 25 * number,
            "log_index": 0,
            "address": POOL,
            "topics": [SWAP.topic, *[f"0x{0:064x}"] * 2],
            "data": "0x" + "".join(word.to_bytes(32, signed=True).hex() for word in words),
        }

    path.write_text("".join(json.dumps(row(number)) + "\n" for number in range(1, blocks + 1)))


def candles_in(file):
    with closing(sqlite3.connect(file)) as sink:
        rows = sink.execute("SELECT key, closed_at, partial, value FROM candles ORDER BY 1, 2").fetchall()
    assert any(row[1] for row in rows)
    return rows


def state_in(folder):
    with shardstore.read(folder) as state:
        return state.head, {store.name: dict(state[store].scan()) for store in state.stores}


@pytest.mark.parametrize("name", ["candles.py", "uniswap_analytics.py"])
def test_todays_example_asks_for_a_rebuild_and_the_released_one_goes_on(release, tmp_path, name):
    released, todays = f"{release.partition(':')[0]}/examples/{name}", EXAMPLES / name
    logs, state, copy = tmp_path / "logs.jsonl", tmp_path / "state", tmp_path / "copy"
    write_swaps(logs, 140)  # more than can be undone, so the folder's first blocks are final
    sink, fresh_sink = (
        ["--sink", f"sqlite:///{tmp_path}/{one}.db", "--keep-closed"] for one in ("old", "new")
    )
    cli("run", released, logs, "--state", state, *sink, PYTHONPATH=release)
    before = state_in(state)
    write_swaps(logs, 150)

    error = refused("run", todays, logs, "--state", state)
    assert "store 'candles' is set/record on disk" in error and "add --rebuild" in error
    assert state_in(state) == before

    shutil.copytree(state, copy)
    assert "10 blocks applied" in cli("run", released, logs, "--state", copy).stdout
    cli("run", todays, logs, "--state", state, *sink, "--rebuild")
    cli("run", todays, logs, "--state", tmp_path / "fresh", *fresh_sink)
    assert candles_in(tmp_path / "old.db") == candles_in(tmp_path / "new.db")
    head, stores = state_in(state)
    assert head.number == 150 and all(stores.values())
    assert (head, stores) == state_in(tmp_path / "fresh") == state_in(copy)
