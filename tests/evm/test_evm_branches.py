"""Order within a block, repeated and removed logs, rival blocks, and resuming on an earlier run's state."""

import json
import logging
import random

import pytest
from evm_exports import (
    Block,
    as_csv,
    as_lines,
    etl_rows,
    generate,
    header,
    read,
    rpc_rows,
    save,
    without,
    word,
)

import shardstore
from shardstore import Clock, Pipeline, evm
from shardstore.errors import InputError

TOKEN = "0x" + "11" * 20


def log(index, value, transaction=0):
    return evm.Log(index + 1, TOKEN, (), bytes([value]), index, transaction, word(transaction))


def block(name, parent, *values):
    """`10b` is block 10 of branch b."""
    number = int(name[:-1])
    clock = Clock(number, 12 * number, word(int(name, 16)), word(int(parent, 16)))
    return Block(clock, [log(at, value) for at, value in enumerate(values)])


def recording(*blocks):
    return as_lines(header(one.clock) | {"logs": rpc_rows([one])} for one in blocks)


def values(blocks):
    return [one.data[0] for _, logs in blocks for one in logs]


def names(blocks):
    return " ".join(clock.id[2:].lstrip("0") for clock, _ in blocks)


B9, A10, B10 = block("9a", "8a", 1), block("10a", "9a", 5), block("10b", "9a", 7)
A11, B11, A12 = block("11a", "10a", 20), block("11b", "10b"), block("12a", "11a", 40)


def test_logs_out_of_order_are_sorted(tmp_path):
    rows = etl_rows(
        [Block(Clock(n), [log(index, price)]) for n, index, price in [(2, 0, 7), (1, 9, 5), (1, 3, 6)]]
    )
    blocks = read(tmp_path, as_csv(rows))
    assert values(blocks) == [6, 5, 7]
    assert [one.ordinal for _, logs in blocks for one in logs] == [4, 10, 1]


@pytest.mark.parametrize("places", [[(0, 0), (0, 1), (1, 0)], [(0, 4), (1, 2), (2, 0)]])
def test_indexes_that_restart_in_each_transaction_are_renumbered(tmp_path, places):
    logs = [log(index, value, transaction) for value, (transaction, index) in enumerate(places, 1)]
    rows = etl_rows([Block(Clock(1), logs)])
    ((_, found),) = read(tmp_path, as_csv(rows[::-1]), as_lines(rows))
    assert found == [one._replace(ordinal=at) for at, one in enumerate(logs, 1)]


def test_copies_of_a_log_fill_in_each_other(tmp_path):
    rows = etl_rows([B9])
    sparse = as_csv(without(rows, "transaction_hash", "transaction_index", "block_hash"))
    assert read(tmp_path, sparse, as_csv(without(rows, "block_timestamp"))) == read(tmp_path, as_csv(rows))


def test_removed_logs_take_back_their_copies(tmp_path, caplog):
    def removed(one):
        return [row | {"removed": True} for row in rpc_rows([one])]

    a, b = rpc_rows([A10]), rpc_rows([B10])
    with caplog.at_level(logging.INFO, "shardstore.evm"):
        assert values(read(tmp_path, as_lines(a + removed(A10) + b + b))) == [7]
    assert "removed" in caplog.text
    assert "repeated" in caplog.text
    assert values(read(tmp_path, as_lines(a + removed(A10) + b + removed(B10) + a))) == [5]
    assert values(read(tmp_path, as_lines(removed(A10)), as_lines(a))) == []
    assert read(tmp_path, as_lines(removed(A10))) == []


@pytest.mark.parametrize(
    ("files", "branch"),
    [
        ([[B9, A10, B10]], "9a 10b"),
        ([[B9, A10, A11, A12, B10, B11]], "9a 10b 11b"),
        ([[B9, A10, A11, A12], [B10, B11]], "9a 10b 11b"),
        ([[B9, A10, B10, A10]], "9a 10a"),
        ([[B9, A10, B10, B11, A11, A12]], "9a 10a 11a 12a"),
        ([[B10, B11], [B9, A10]], "9a 10b 11b"),
        ([[B9, A10, B10, B11], [B9, A10]], "9a 10b 11b"),
        ([[B9, A10, B10], [B9, A10]], "9a 10b"),
        ([[A12, A11, B9, A10, B11, B10]], "9a 10a 11a 12a"),
        ([[B9, A10, A11], [B9, A10]], "9a 10a 11a"),
    ],
)
def test_the_branch_that_ends_at_the_last_block(tmp_path, files, branch):
    blocks = read(tmp_path, *(recording(*file) for file in files))
    known = {one.clock.id: one for file in files for one in file}
    assert names(blocks) == branch
    assert blocks == [known[clock.id] for clock, _ in blocks]


def test_headers_decide_between_loose_logs(tmp_path):
    logs = as_csv(etl_rows([B9, A10, B10]))
    assert values(read(tmp_path, logs, json.dumps([header(B10.clock), header(B11.clock)]))) == [1, 7]
    joined = [
        row | {"parent_hash": one.clock.parent_id} for one in (B10, A10, A11) for row in etl_rows([one])
    ]
    assert values(read(tmp_path, as_csv(joined))) == [5, 20]


def anonymous(*blocks):
    return as_csv(without(etl_rows(blocks), "block_hash"))


RESTARTED = Block(Clock(1), [log(0, 1), log(0, 2, 1)])
MOVED = Block(Clock(1), [log(0, 1), log(0, 1)._replace(transaction_index=1)])


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ([as_csv(etl_rows([A10, B10]))], r"line 3: block 10 has another hash here than at .*line 2.*rival"),
        ([recording(A10), as_csv(etl_rows([B10]))], r"logs1, line 2: block 10 has another hash"),
        ([recording(A10, B10, A12)], r"line 2: block 10 has another hash"),
        ([recording(B9, A10, B11)], r"line 3: block 11 lacks its parent 0x0+10b"),
        ([recording(B9, A10, B10), anonymous(A10)], r"logs1, line 2: the log has no block hash"),
        (
            [anonymous(A10), anonymous(B10)],
            r"logs1, line 2: block 10 has another log with index 0 at .*line 2",
        ),
        (
            [anonymous(A10, Block(Clock(10, 7), [log(1, 1)]))],
            r"line 3: block 10 has the time 7 here, but 120",
        ),
        ([recording(A10, block("10a", "9b"))], r"line 2: block 10 has another parent or time"),
        ([anonymous(MOVED)], r"line 3: block 1 has its transactions in another order"),
        (
            [as_csv(without(etl_rows([RESTARTED]), "transaction_index"))],
            r"line 3: .*another log with index 0",
        ),
    ],
)
def test_what_cannot_be_decided_is_refused(tmp_path, contents, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, *contents)


def wandering(seed):
    """A follower's recording of a chain with reorgs, some to a shorter branch; and the final chain."""
    chance, met, chain = random.Random(seed), [], []
    for serial in range(1, 30):
        if len(chain) > 1 and chance.random() < 0.25:
            del chain[-chance.randint(1, min(4, len(chain) - 1)) :]
        clock = Clock(
            100 + len(chain), 12 * len(chain), word(serial), chain[-1].clock.id if chain else word(0)
        )
        chain.append(Block(clock, [log(at, serial) for at in range(chance.randrange(3))]))
        met.append(chain[-1])
    return met, chain


@pytest.mark.parametrize("seed", range(20))
def test_any_recording_gives_its_final_chain(tmp_path, seed):
    met, chain = wandering(seed)
    assert read(tmp_path, recording(*met)) == chain
    assert read(tmp_path, recording(*met[:12]), recording(*met[8:])) == chain


pipeline = Pipeline()


@pipeline.store("append", "string")
def seen(clock, events, out):
    for one in events:
        out.append(one.ordinal, "logs", f"{clock.number}:{one.data.hex()}")


async def state_after(folder, *contents):
    async with shardstore.open(pipeline.stores) as db:
        runs = [await pipeline.run(db, evm.read_logs(save(folder, content))) for content in contents]
        return list(await db["seen"].get("logs")), sum(run.undid for run in runs)


async def test_later_and_overlapping_files_resume_without_a_fork(tmp_path):
    chain = generate(20)
    for write in (lambda blocks: as_csv(etl_rows(blocks)), lambda blocks: anonymous(*blocks)):
        whole = await state_after(tmp_path, write(chain))
        for end, start in [(10, 10), (11, 11), (10, 9), (10, 4), (10, 0), (20, 5)]:
            assert await state_after(tmp_path, write(chain[:end]), write(chain[start:])) == whole


async def test_a_run_that_leaves_out_an_earlier_file_undoes_nothing(tmp_path):
    chain = generate(9)
    first, second = (as_csv(etl_rows(blocks)) for blocks in (chain[:6], chain[:3] + chain[6:]))
    assert await state_after(tmp_path, first, second) == await state_after(tmp_path, as_csv(etl_rows(chain)))


async def test_a_run_that_ended_on_an_orphan_is_mended_by_the_next(tmp_path):
    mended = ["9:01", "10:07"], 1
    assert await state_after(tmp_path, recording(B9, A10), recording(B10, B11)) == mended
    assert await state_after(tmp_path, as_csv(etl_rows([B9, A10])), as_csv(etl_rows([B9, B10]))) == mended
