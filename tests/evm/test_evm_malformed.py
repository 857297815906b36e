"""A run counts the logs that its decoders leave out, and warns once."""

import asyncio
import json
import logging

import pytest
import transfer_readers
from evm_exports import Block, as_lines, etl_rows, facts, save, word
from transfer_readers import TRANSFER

import shardstore
from shardstore import Clock, Pipeline, evm
from support.commands import cli, python
from support.eager import make_eager
from support.nodes import node_process
from support.waiting import turn, until, wait_until

TOKEN = "0x" + "c0" * 20
GOOD = evm.Log(1, TOKEN, (TRANSFER.topic, word(1), word(2)), bytes(32), 0, 0, word(77))
DIRTY = GOOD._replace(ordinal=2, log_index=1, topics=(TRANSFER.topic, word(2**200), word(2)))
NFT = GOOD._replace(ordinal=3, log_index=2, topics=(*GOOD.topics, word(3)), data=b"")
CHAIN = [Block(Clock(n, n, word(n)), [GOOD, DIRTY, NFT] if n > 4 else [GOOD, NFT]) for n in range(1, 42)]


def warnings(caplog):
    return [facts(record) for record in caplog.records if record.levelno == logging.WARNING]


async def run(pipeline, source, **options):
    async with shardstore.open(pipeline.stores) as db:
        await pipeline.run(db, source, **options)
        return {store.name: dict([item async for item in db[store].scan()]) for store in pipeline.stores}


def decoding_with(decode):
    pipeline = Pipeline()
    pipeline.store("add", name="found")(lambda events, out: out.add(0, "count", len(decode(events))))
    return pipeline


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("from_files", [False, True])
async def test_one_warning_counts_each_log_once(tmp_path, caplog, monkeypatch, workers, from_files):
    on_workers = make_eager(monkeypatch)
    source = evm.read_logs(save(tmp_path, as_lines(etl_rows(CHAIN)))) if from_files else CHAIN
    state = await run(transfer_readers.pipeline, source, workers=workers)
    assert state == {"transfers": {"count": 41}, "origins": {"last": word(77)}}
    (warning,) = warnings(caplog)
    assert "malformed logs of Transfer(address,address,uint256)" in warning["event"]
    assert (warning["count"], warning["first_block"]) == (37, 5)
    assert all(part in warning["cause"] for part in (TOKEN, word(77), "dirty padding"))
    assert "evm.Event" in warning["remedy"]
    assert bool(on_workers.total()) == bool(workers)


@pytest.mark.parametrize("workers", [0, 1])
def test_the_command_line_warns_once(tmp_path, workers):
    logs = save(tmp_path, as_lines(etl_rows(CHAIN)))
    stderr = cli("run", transfer_readers.__file__, logs, "--workers", workers).stderr
    (warning,) = [json.loads(line) for line in stderr.splitlines() if "malformed" in line]
    assert (warning["level"], warning["count"]) == ("warning", 37)


def test_the_node_warns_once(tmp_path):
    save(tmp_path, as_lines(etl_rows(CHAIN)))
    source = '[source]\nfiles = ["logs"]\n'
    with node_process(tmp_path, [], source, pipeline=transfer_readers.__file__, workers=1) as node:
        wait_until(lambda: node.logged("indexing ended"))
        assert [line["count"] for line in node.logged() if line["level"] == "warning"] == [37]


V3_SWAP = evm.Event("Swap(address indexed, address indexed, int256, int256, uint160, uint128, int24)")
MEMO = evm.Event("Memo(string text)")


@pytest.mark.parametrize(
    ("decode", "log", "cause"),
    [
        (evm.erc20_transfers, GOOD._replace(data=bytes(64)), "64 bytes of data, not 32"),
        (evm.erc20_transfers, GOOD._replace(topics=GOOD.topics[:1], data=bytes(96)), "1 topics, not 3"),
        (evm.erc20_transfers, NFT._replace(data=bytes(32)), "4 topics, not 3"),
        (evm.uniswap_v3_swaps, evm.Log(1, TOKEN, (V3_SWAP.topic, word(1), word(2)), b"\1" * 160), "not fit"),
        (evm.Event("Transfer(address a, address b, uint256 c)").decode, GOOD, "other parameters are indexed"),
        (MEMO.decode, evm.Log(1, TOKEN, (MEMO.topic,), (32).to_bytes(32) + (9).to_bytes(32)), "ends within"),
    ],
)
async def test_each_cause_is_named(caplog, decode, log, cause):
    assert await run(decoding_with(decode), [(Clock(1), [log])]) == {"found": {"count": 0}}
    (warning,) = warnings(caplog)
    assert cause in warning["cause"]


async def test_the_other_token_standard_and_an_abis_namesakes_draw_no_warning(caplog):
    nft = evm.Event("Transfer(address indexed a, address indexed b, uint256 indexed c)")
    abi = ["event Note(uint256 indexed a)", "event Note(uint256 a)"]
    note = evm.Event(abi, name=abi[0])
    logs = [GOOD, NFT, evm.Log(4, TOKEN, (note.topic, word(1))), evm.Log(5, TOKEN, (note.topic,), bytes(32))]
    for decode in (evm.erc20_transfers, TRANSFER.decode, nft.decode, note.decode):
        assert await run(decoding_with(decode), [(Clock(1), logs)]) == {"found": {"count": 1}}
    assert warnings(caplog) == []


async def test_a_run_that_goes_on_warns_meanwhile_and_gives_the_total_later(caplog, monkeypatch):
    monkeypatch.setattr("shardstore._pipeline.tally.WARNING_DELAY_SECONDS", 0.01)
    caplog.set_level(logging.INFO, "shardstore")

    async def source():
        yield Clock(1), [DIRTY]
        await until(lambda: warnings(caplog))
        assert [warning["count"] for warning in warnings(caplog)] == [1]
        yield Clock(2), [DIRTY]

    await run(decoding_with(evm.erc20_transfers), source())
    said = [(record.levelname, facts(record)["count"]) for record in caplog.records]
    assert said == [("WARNING", 1), ("INFO", 2)]


async def test_runs_side_by_side_keep_their_own_counts(caplog):
    async def source(count):
        for number in range(count):
            await turn()
            yield Clock(number), [DIRTY]

    await asyncio.gather(*(run(decoding_with(TRANSFER.decode), source(count)) for count in (3, 8)))
    assert sorted(warning["count"] for warning in warnings(caplog)) == [3, 8]


def test_outside_a_run_the_first_one_draws_the_warning():
    code = f"""
import logging
from shardstore.evm import Log, erc20_transfers
logging.basicConfig()
for _ in range(50):
    erc20_transfers([{DIRTY!r}])
"""
    assert python("-c", code).stderr.count("dirty padding") == 1
