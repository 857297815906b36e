"""`shardstore.testing`."""

import asyncio
import decimal
from decimal import Decimal
from typing import NamedTuple

import pytest
from eth_hash.auto import keccak

from shardstore import Clock, InputError, Int64, Pipeline, Window, WriteError, evm, testing
from support.mock_chain import address

CREATED = evm.Event("Created(address indexed token, address pool)")
SWAP = evm.Event("Swap(address indexed from, uint256 amount)")
HOUR = Window("Hour", 3600)
FACTORY, TOKEN, POOL, ALICE = map(address, (0xF, 0xA0, 0xB0, 0xA11CE))
CREATION, SWAP_OF_3 = testing.log(CREATED, FACTORY, TOKEN, POOL), testing.log(SWAP, POOL, ALICE, 3000)


class Pool(NamedTuple):
    token: str
    decimals: Int64


pipeline = Pipeline()


@pipeline.map
async def created(events, chain):
    return [
        (one, await chain.call(one.args["token"], "decimals() returns (uint8)", default=18))
        for one in CREATED.decode(events)
    ]


@pipeline.store("set", Pool)
def pools(created, out):
    for one, decimals in created:
        out.set(one.ordinal, f"pool:{one.args['pool']}", Pool(one.args["token"], decimals))


@pipeline.store("add", "bigdecimal", windows=[HOUR], keep_closed=True)
async def volumes(clock, events, pools, out):
    for swap in SWAP.decode(events):
        pool = await pools.get_last(f"pool:{swap.address}")
        keys = [f"pool:{swap.address}", HOUR.key(clock, swap.address)]
        out.add_many(swap.ordinal, keys, Decimal(swap.args["amount"]).scaleb(-pool.decimals))


@pipeline.store("add", "int64")
def blocks(out):
    out.add(0, "count", 1)


pipeline.entity("pool", "pool:{address}", fields=["pools"], columns={"volume": "volumes"})
pipeline.entity("pool_hour", "Hour:{hour:int}:{pool}", columns={"volume": "volumes"})


def test_a_pipeline_gives_values_deltas_outputs_and_rows():
    source = [(Clock(7, 0), [CREATION, SWAP_OF_3]), [SWAP_OF_3], (Clock(9, 7200), [SWAP_OF_3])]
    result = testing.run(pipeline, source, calls={(TOKEN.replace("a", "A"), "decimals"): 3})
    assert result["pools"] == result[pipeline["pools"]] == {f"pool:{POOL}": Pool(TOKEN, 3)}
    assert result["volumes"] == {f"Hour:2:{POOL}": 3, f"pool:{POOL}": 9}
    assert result.deltas("volumes", 7).first_segment("pool") == [("create", 2, f"pool:{POOL}", None, 3)]
    assert [one.new_value for one in result.deltas("volumes").first_segment("pool")] == [9]
    assert [decimals for _, decimals in result.output("created", 7)] == [3]
    assert result.output("created") == []
    assert result.rows("pool") == [{"address": POOL, "token": TOKEN, "decimals": 3, "volume": 9}]
    assert [(row["starts_at"], row["volume"]) for row in result.rows("pool_hour")] == [(0, 6), (7200, 3)]


def test_one_module_runs_on_the_state_and_outputs_that_are_given():
    state = {"pools": {f"pool:{POOL}": Pool(TOKEN, 2)}, "volumes": {f"pool:{POOL}": 5}}
    result = testing.run(pipeline, [[CREATION, SWAP_OF_3]], module="volumes", state=state)
    assert (result["volumes"][f"pool:{POOL}"], result["blocks"]) == (35, {})
    outputs = {"created": [(CREATED.decode([CREATION])[0], 1)]}
    result = testing.run(pipeline, [[SWAP_OF_3]], module="volumes", outputs=outputs)
    assert result["volumes"][f"pool:{POOL}"] == 300


@pytest.mark.parametrize("policy", ["set", "set_if_not_exists", "add", "min", "max", "set_sum", "append"])
def test_state_fills_a_store_of_any_policy(policy):
    own, value = Pipeline(), (1, 2) if policy == "append" else -4
    own.store(policy, name="s")(lambda out: None)
    result = testing.run(own, [(Clock(5, id="b", parent_id="a"), [])], state={"s": {"k": value}})
    assert (list(result["s"]["k"]) == [1, 2]) if policy == "append" else (result["s"] == {"k": -4})
    assert result.deltas("s") == []


def test_a_reorg_takes_blocks_back():
    source = [
        (Clock(int(name[1]), 0, name, parent), [])
        for name, parent in [("a1", None), ("a2", "a1"), ("a3", "a2"), ("b2", "a1")]
    ]
    result = testing.run(pipeline, source)
    assert result["blocks"] == {"count": 2}
    assert result.deltas("blocks")[0].new_value == 2
    with pytest.raises(InputError, match=r"no block 3\. It has: 1, 2"):
        result.deltas("blocks", 3)


def test_handlers_compute_as_in_a_run():
    own = Pipeline()
    own.map(name="third")(lambda: Decimal(1) / 3)
    assert str(testing.run(own, [[]]).output("third")) == "0." + "3" * 100
    assert decimal.getcontext().prec == 28


async def test_it_works_inside_a_running_loop_too():
    loop = asyncio.get_running_loop()
    assert testing.run(pipeline, [[], []])["blocks"] == {"count": 2}
    assert asyncio.get_running_loop() is loop


def test_a_handlers_error_comes_out_as_itself():
    with pytest.raises(AttributeError) as caught:
        testing.run(pipeline, [[], [SWAP_OF_3]])
    assert caught.value.__notes__ == ["In module 'volumes', at block 2."]


def asking(question, **answers):
    own = Pipeline()

    @own.map
    async def answer(events, chain):
        return await question(chain, events[0])

    return testing.run(own, [(Clock(4), [SWAP_OF_3._replace(transaction_hash="0xAB")])], **answers).output(
        "answer"
    )


def balance(chain, log, **options):
    return chain.call(TOKEN, "balanceOf(address) returns (uint256)", ALICE, **options)


def test_calls_are_answered_by_their_arguments_and_block():
    calls = {(TOKEN, "balanceOf", POOL): 1, (TOKEN, "balanceOf(address)", ALICE): lambda clock: clock.number}
    assert asking(balance, calls=calls) == 4
    reverting = {(TOKEN, "balanceOf", ALICE): evm.CallError}
    assert asking(lambda chain, log: balance(chain, log, default=None), calls=reverting) is None
    with pytest.raises(evm.CallError):
        asking(balance, calls=reverting)
    found = asking(lambda chain, log: chain.transaction(log), transactions={"0xab": {"sender": ALICE}})
    assert (found.hash, found.sender, found.value) == ("0xab", ALICE, 0)


def test_a_call_without_an_answer_fails_despite_a_default_or_an_except():
    async def swallowing(chain, log):
        try:
            return await balance(chain, log, default=0)
        except Exception:
            return 0

    with pytest.raises(InputError, match=f"Add calls=.*'{TOKEN}', 'balanceOf', '{ALICE}'"):
        asking(swallowing)


@pytest.mark.parametrize(
    ("blocks", "options", "message"),
    [
        ([SWAP_OF_3], {}, "a log where a block belongs"),
        ([(Clock(1), SWAP_OF_3)], {}, "a log where its events belong"),
        ([], {"module": "volume"}, "no module 'volume'"),
        ([], {"state": {"created": {}}}, "no store module 'created'"),
        ([], {"outputs": {"pools": 1}}, "'pools', which is no map"),
        ([], {"calls": {"decimals": 1}}, r"Write \(address, function"),
        ([(Clock(0), [])], {"state": {"blocks": {"count": 1}}}, "cannot be block 0"),
    ],
)
def test_wrong_arguments_are_explained(blocks, options, message):
    with pytest.raises(InputError, match=message):
        testing.run(pipeline, blocks, **options)


def test_state_is_checked_as_writes_are():
    with pytest.raises(WriteError, match="decimals"):
        testing.run(pipeline, [], state={"pools": {"k": Pool(TOKEN, "six")}})


def test_a_log_decodes_to_its_arguments():
    event = evm.Event(
        "E(int24 indexed tick, bool indexed, address from, (string name, bytes2[] tags)[2] items)"
    )
    items = [{"name": "é", "tags": [b"ab"]}, {"name": "", "tags": []}]
    log = testing.log(event, POOL.replace("b", "B"), -5, True, items=items, from_=ALICE)
    assert event.decode([log]) == [(0, POOL, {"tick": -5, "arg1": True, "from": ALICE, "items": items})]


def test_indexed_values_that_are_no_word_are_hashed_as_solidity_does():
    event = evm.Event("E(string indexed a, uint8[] indexed b, (bytes x, int8 y) indexed c) anonymous")
    hashed = [b"hi", (1).to_bytes(32) + (2).to_bytes(32), b"\7" + bytes(31) + b"\xff" * 32]
    log = testing.log(event, POOL, "hi", [1, 2], {"x": "0x07", "y": -1})
    assert log.topics == tuple("0x" + keccak(one).hex() for one in hashed)


@pytest.mark.parametrize(
    ("values", "named", "message"),
    [
        ([ALICE], {}, "takes from, amount"),
        ([ALICE, 1], {"amount": 1}, "Give each once"),
        ([ALICE, 1, 2], {}, "Give each once"),
        ([ALICE, -1], {}, "amount, -1, is no uint256"),
        (["alice", 1], {}, "from, 'alice', is no address"),
    ],
)
def test_wrong_arguments_of_a_log_are_explained(values, named, message):
    with pytest.raises(InputError, match=message):
        testing.log(SWAP, POOL, *values, **named)
