"""`read_logs(filters=)` gives what the filters say, in one process and in pieces."""

import pickle
import random

import pytest
import transfer_readers
from evm_exports import (
    Block,
    as_csv,
    as_lines,
    as_parquet,
    binary,
    changed,
    cryo_rows,
    etl_rows,
    facts,
    header,
    reply,
    rpc_rows,
    save,
    word,
)
from transfer_readers import TRANSFER

import shardstore
from shardstore import Clock, InputError, evm
from shardstore.evm._files import runs

CREATED = evm.Event("Created(address indexed child)")
FACTORY, RIVAL, PLAIN = (f"0x{digit * 40}" for digit in "fed")
FILTERS = [evm.Filter(evm.Factory(FACTORY, CREATED, "child"), [TRANSFER]), evm.Filter(PLAIN)]


def contract(number):
    """Many share their last digits."""
    return f"0x{number:037x}{number % 3:03x}"


def created(child, by=FACTORY):
    return by, (CREATED.topic, word(int(child, 16))), b""


def transfer(token):
    return token, (TRANSFER.topic, word(1), word(2)), bytes(32)


def block(number, *emitted, fork=0):
    logs = [evm.Log(at + 1, *one, at, 0, word(number)) for at, one in enumerate(emitted)]
    return Block(Clock(number, number, word(number + fork), word(number - 1)), logs)


def some_chain(seed):
    chance, chain = random.Random(seed), []
    for number in range(1, 120):
        children = [contract(chance.randrange(60)) for _ in range(5)]
        options = [
            created(children[0], chance.choice((FACTORY, RIVAL))),
            (children[1], (word(5),), b""),
            *map(transfer, (*children, PLAIN, FACTORY)),
        ]
        chain.append(block(number, *chance.sample(options, chance.randint(1, 5))))
    return chain


def by_hand(chain):
    children, blocks = set(), []
    for clock, logs in chain:
        creations = [log for log in logs if (log.address, log.topics[0]) == (FACTORY, CREATED.topic)]
        children |= {"0x" + log.topics[1][26:] for log in creations}
        transfers = [log for log in logs if log.address in children and log.topics[0] == TRANSFER.topic]
        blocks.append(
            (clock.number, sorted([*creations, *transfers, *(g for g in logs if g.address == PLAIN)]))
        )
    return blocks


def both_ways(source):
    pieces = [pickle.dumps(piece) for piece in source.pieces()]
    whole = [(clock.number, logs) for clock, logs in source]
    assert [(clock.number, logs) for piece in pieces for clock, logs in pickle.loads(piece)] == whole
    return whole


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(runs, "PIECE_UNITS", 12)


def printed(topics):
    return repr([bytes.fromhex(topic[2:]) for topic in topics])


WRITERS = {
    "csv": lambda chain: as_csv(etl_rows(chain)),
    "upper case": lambda chain: as_csv(etl_rows(chain)).upper(),
    "printed bytes": lambda chain: as_csv(changed(etl_rows(chain), topics=printed)),
    "json lines": lambda chain: as_lines(etl_rows(chain)),
    "reply": lambda chain: as_lines([reply(rpc_rows(chain))]),
    "parquet": lambda chain: as_parquet(etl_rows(chain)),
    "binary parquet": lambda chain: as_parquet(binary(cryo_rows(chain))),
}


@pytest.mark.parametrize("form", WRITERS)
def test_children_count_from_the_start_of_the_block_that_creates_them(tmp_path, form):
    chain = some_chain(form)
    wanted = by_hand(chain)
    assert 10 < sum(log.address not in (PLAIN, FACTORY) for _, logs in wanted for log in logs) < 150
    assert both_ways(evm.read_logs(save(tmp_path, WRITERS[form](chain)), filters=FILTERS)) == wanted


def test_filters_without_a_factory(tmp_path):
    chain, filters = some_chain(0), [evm.Filter(PLAIN), evm.Filter(events=CREATED), evm.Filter(RIVAL)]
    wanted = [
        (clock.number, [log for log in logs if log.address == PLAIN or log.topics[0] == CREATED.topic])
        for clock, logs in chain
    ]
    assert both_ways(evm.read_logs(save(tmp_path, as_csv(etl_rows(chain))), filters=filters)) == wanted
    with pytest.raises(InputError, match=r"evm\.Filter objects"):
        evm.read_logs(tmp_path, filters=[PLAIN])


def test_a_child_of_an_orphaned_or_removed_log_does_not_count(tmp_path):
    kept, orphaned, removed = map(contract, (1, 2, 3))
    chain = [block(1, created(kept)), block(2, transfer(PLAIN))]
    chain += [block(number, *map(transfer, (kept, orphaned, removed))) for number in range(3, 30)]
    orphan = block(2, created(orphaned), fork=1000)
    taken_back = [
        row | {"removed": True} for row in rpc_rows([block(1, transfer(PLAIN), created(removed))])[1:]
    ]
    headers = save(tmp_path, as_lines(header(clock) for clock, _ in [chain[0], orphan, *chain[1:]]), "blocks")
    logs = save(tmp_path, as_lines([*rpc_rows([orphan, *chain]), *taken_back]))
    assert both_ways(evm.read_logs(headers, logs, filters=FILTERS)) == by_hand(chain)


@pytest.mark.parametrize("workers", [0, 1])
async def test_a_later_run_needs_the_earlier_files(tmp_path, caplog, workers):
    chain, pipeline = some_chain(1), transfer_readers.pipeline
    first, second, third = (
        save(tmp_path, as_csv(etl_rows(chain[start : start + 40])), f"from{start}") for start in (0, 40, 80)
    )

    async def run(*paths, filters=FILTERS, state="state"):
        async with shardstore.open(pipeline.stores, tmp_path / state, undo_blocks=2) as db:
            await pipeline.run(db, evm.read_logs(*paths, filters=filters), workers=workers)
            return await db["transfers"].get("count")

    await run(first)
    with pytest.raises(
        InputError, match=r"start at block 41, but the state starts at block 1.*earlier files"
    ):
        await run(second)
    await run(first, second)
    assert await run(first, second, third) == sum(
        len(evm.erc20_transfers(logs)) for _, logs in by_hand(chain)
    )
    assert not caplog.records

    await run(first, filters=FILTERS[1:], state="other")
    await run(second, filters=FILTERS[1:], state="other")
    await run(first, third, state="other")
    (record,) = caplog.records
    assert "lack the state's last block" in facts(record)["event"]


async def test_a_pipelines_source_needs_the_earlier_files_too(tmp_path):
    chain, pipeline, source = some_chain(1), transfer_readers.pipeline, evm.Source(FILTERS, first_block=10)
    paths = [str(save(tmp_path, as_csv(etl_rows(chain[start:])), f"from{start}")) for start in (0, 9, 10)]
    async with shardstore.open(pipeline.stores, undo_blocks=2) as db:
        for path in paths[:2]:
            await pipeline.run(db, source([path], db.history))
        with pytest.raises(InputError, match="start at block 11, but the state starts at block 10"):
            await pipeline.run(db, source(paths[2:], db.history))
