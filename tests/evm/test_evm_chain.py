"""A handler's `chain`: contract calls and transactions."""

import asyncio

import pytest
from eth_abi import encode

from shardstore import Clock, evm
from shardstore.errors import HistoryError, InputError, UnavailableError
from shardstore.evm._chain import Orphaned, open_chain
from support.anvil import Transfer, anvil
from support.mock_chain import Emitted, MockChain, address, standing
from support.mock_node import MockNode, RpcError, calls_in, collect, follow
from support.rpc_proxy import Reply, method_of, result, rpc_proxy
from support.waiting import turn, until

CONTRACT, TOKEN, ALICE, BOB = ("0x" + pair * 20 for pair in ("cc", "11", "aa", "bb"))
VALUE = "value() returns (uint256)"
ECHO = "0x600436038060045f375ff3"  # returns its call data, without the selector


def returning(data, instruction="f3"):
    """Code that copies the data behind it to memory, and returns that, or with `fd` reverts."""
    return f"0x61{len(data):04x}80600b5f395f{instruction}00{data.hex()}"


@pytest.fixture(scope="module")
def real():
    with anvil() as started:
        yield started


def tip(real):
    return Clock(real.head, id=real.hash_of(real.head))


async def call(real, code, *arguments, **options):
    real.call("anvil_setCode", CONTRACT, code)
    real.mine([])
    async with open_chain([], real.url) as chains:
        return await chains.at(tip(real)).call(CONTRACT, *arguments, **options)


@pytest.mark.parametrize(
    ("signature", "arguments", "wanted"),
    [
        ("f(uint8) returns (uint8)", [18], 18),
        (
            "function f(address a, int b) external view returns (address, int256 b);",
            ["0x" + "AA" * 20, -5],
            (ALICE, -5),
        ),
        ("f(string memory s,bytes32)(string,bytes32)", ["é", "0x" + "01" * 32], ("é", b"\1" * 32)),
        (
            "f((uint a, bool b)[]) returns ((uint a, bool b)[])",
            [[{"a": 1, "b": True}]],
            [{"a": 1, "b": True}],
        ),
        ("f(uint8, uint8) returns (uint8)", [1, 2], 1),
    ],
)
async def test_arguments_and_results(real, signature, arguments, wanted):
    assert await call(real, ECHO, signature, *arguments) == wanted


async def test_a_symbol_is_text_whether_it_is_a_string_or_bytes32(real):
    for data in (encode(["string"], ["MKR"]), b"MKR".ljust(32, b"\0")):
        assert await call(real, returning(data), "symbol() returns (string)") == "MKR"
    assert await call(real, returning(data), "symbol() returns (bytes32)") == data


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (returning(b"", "fd"), "revert"),
        (
            returning(bytes.fromhex("08c379a0") + encode(["string"], ["rate limit\x1b"]), "fd"),
            r"rate limit\?",
        ),
        ("0xfe", "Opcode"),
        ("0x600556", "Jump"),
        ("0x5b5f56", "[Gg]as"),
        ("0x", "no code"),
        (returning(bytes(31)), "31 bytes"),
        (returning((256).to_bytes(32)), "does not fit uint8"),
    ],
)
async def test_a_contract_that_fails_gives_the_default_or_a_call_error(code, message, real):
    real.call("evm_setBlockGasLimit", hex(100_000))
    assert await call(real, code, "decimals() returns (uint8)", default=None) is None
    wording = rf"decimals\(\) of {CONTRACT} at block {real.head + 1} .*{message}"
    with pytest.raises(evm.CallError, match=wording):
        await call(real, code, "decimals() returns (uint8)")


async def test_a_call_sees_its_own_block_and_an_orphan_gives_no_default():
    with anvil() as real:
        clocks = []
        for value in (1, 2, 3):
            real.mine([Transfer(TOKEN, ALICE, BOB, value)])
            clocks.append(tip(real))
        real.call("anvil_setCode", CONTRACT, "0x435f5260205ff3")  # returns the block's number
        clocks += [real.mine([]) and tip(real) for _ in range(3)]
        async with open_chain(evm.follow(real.url, poll_seconds=0.001)) as chains:
            assert [await chains.at(clock).call(CONTRACT, VALUE) for clock in clocks[3:5]] == [4, 5]
            assert await chains.at(clocks[0]).call(CONTRACT, VALUE, default="none yet") == "none yet"
            log = evm.Log(1, TOKEN, (), transaction_hash=real.logs()[-1]["transactionHash"])
            real.reorg(4, [], [])
            for clock in (clocks[2], clocks[5]):
                with pytest.raises(Orphaned):
                    await chains.at(clock).call(CONTRACT, VALUE, default=0)
            with pytest.raises(Orphaned):
                await chains.at(clocks[2]).transaction(log)


@pytest.mark.parametrize("forgets_hashes", [False, True])
async def test_a_transaction(forgets_hashes):
    def forget(request):
        if forgets_hashes and method_of(request) == "batch" and "Transaction" in request[0]["method"]:
            return Reply([result(None).body | {"id": one["id"]} for one in request])

    with anvil() as real, rpc_proxy(real.url, forget) as proxy:
        real.mine([Transfer(TOKEN, ALICE, BOB, 5)])
        source = evm.follow(proxy.url, first_block=1, last_block=1)
        async with open_chain(source) as chains:
            ((clock, logs),) = [block async for block in source]
            event = evm.Event("Transfer(address indexed a, address indexed b, uint256 c)")
            found = await chains.at(clock).transaction(event.decode(logs)[0])
        receipt = real.call("eth_getTransactionReceipt", logs[0].transaction_hash)
    assert found._asdict() == {
        "hash": receipt["transactionHash"],
        "sender": receipt["from"],
        "recipient": TOKEN,
        "value": 0,
        "input": encode(["address", "address", "uint256"], [ALICE, BOB, 5]),
        "gas_used": int(receipt["gasUsed"], 16),
        "gas_price": int(receipt["effectiveGasPrice"], 16),
    }


def chain_of(length):
    return MockChain().mine(*([Emitted(address(n), (), n)] for n in range(1, length + 1)))


def clock_of(block):
    return Clock(block.number, block.time, block.hash, block.parent)


async def test_transactions_that_were_fetched_ahead_need_no_request():
    async with MockNode(chain_of(100)) as node:
        source = follow(node, transactions=True, last_block=100)
        async with open_chain(source) as chains:
            blocks = [block async for block in source]
            node.requests.clear()
            found = [await chains.at(clock).transaction(log) for clock, logs in blocks for log in logs]
    assert [one.value for one in found] == list(range(1, 101))
    assert not node.requests


async def test_calls_of_many_blocks_share_batches_and_equal_ones_are_sent_once():
    async def handler(chain):
        return [await chain.call(address(token), VALUE) for token in (1000, 2000, 1000)]

    async with MockNode(chain_of(150)) as node, open_chain([], node.url) as chains:
        results = await asyncio.gather(
            *(handler(chains.at(clock_of(block))) for block in node.chain.blocks * 2)
        )
    assert results == [[1000 + n, 2000 + n, 1000 + n] for n in range(151)] * 2
    assert len(node.calls) == 2 * 151
    assert len(node.requests) <= 6


async def test_a_cancelled_caller_leaves_the_call_to_others_and_closing_leaves_no_task():
    async with MockNode(chain_of(1)) as node:
        async with open_chain([], node.url) as chains:
            chain = chains.at(clock_of(node.chain.blocks[1]))
            first, second = (asyncio.create_task(chain.call(address(5), VALUE)) for _ in range(2))
            await turn()
            first.cancel()
            assert await second == 6
            node.respond = lambda body: Reply(delay_seconds=60)
            stuck = asyncio.create_task(chain.call(address(6), VALUE))
            await until(lambda: address(6) in str(node.requests))
        await asyncio.wait([stuck])
    assert asyncio.all_tasks() == {asyncio.current_task()}


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        (
            RpcError(-32000, "missing trie node 0xab (path ) state 0xab is not available"),
            "missing trie.*archive node",
        ),
        (RpcError(-32000, "execution aborted (timeout = 5s)"), "aborted"),
        (RpcError(-32603, "internal error"), "internal error"),
        (None, "not hex data"),
    ],
)
async def test_a_failing_node_never_gives_the_default(failure, message):
    def fail(*params):
        if failure:
            raise failure

    async with MockNode(chain_of(1)) as node, open_chain(follow(node, retries=1)) as chains:
        node.eth_call = fail
        chain = chains.at(clock_of(node.chain.blocks[1]))
        with pytest.raises(UnavailableError, match=message):
            await chain.call(address(1), VALUE, default=0)
        del node.eth_call
        assert await chain.call(address(1), VALUE, default=0) == 2


async def test_calls_outlast_a_backend_that_lags_and_go_to_a_spare_with_the_state():
    chain = chain_of(5)
    async with MockNode(chain) as node, MockNode(chain) as spare:
        node.route = lambda body: (
            [chain.blocks[: 2 if len(node.requests) < 5 else None]] * len(calls_in(body))
        )
        async with open_chain(follow(node)) as chains:
            assert await chains.at(clock_of(chain.blocks[5])).call(address(1), VALUE) == 6
        honest = node.eth_call
        node.eth_call = lambda blocks, *params: honest([], *params)
        async with open_chain(follow([node, spare])) as chains:
            assert await chains.at(clock_of(chain.blocks[5])).call(address(1), VALUE) == 6


async def run(source, rpc=None, ahead=1, before_calls=lambda: None):
    """A runner as the contract has it, which draws `ahead` blocks before it handles the first."""
    committed = []

    async def handle(drawn):
        before_calls()
        for clock, _ in drawn:
            if not chains.is_dropped(clock):
                try:
                    committed.append((clock, await chains.at(clock).call(address(0), VALUE)))
                except Orphaned:
                    chains.drop(clock)
        drawn.clear()

    async with open_chain(source, rpc) as chains:
        while source is not None:
            drawn = []
            async for block in source:
                drawn.append(block)
                if len(drawn) == ahead:
                    await handle(drawn)
            await handle(drawn)
            source = chains.rest()
    return [(clock.id, value) for clock, value in standing(committed)]


@pytest.mark.parametrize("ahead", [1, 4, 100])
@pytest.mark.parametrize("own_rpc", [False, True])
async def test_after_an_orphan_the_source_gives_the_new_branch(ahead, own_rpc):
    chain, reorgs = chain_of(9), [lambda: chain.reorg(7, *[[]] * 7)]
    async with MockNode(chain) as node:
        source = follow(node, last_block=9)
        committed = await run(source, node.url if own_rpc else None, ahead, lambda: reorgs and reorgs.pop()())
    assert committed == [(block.hash, block.number) for block in chain.blocks]


@pytest.mark.parametrize("has_parents", [False, True])
async def test_a_source_that_cannot_replace_an_orphan_is_an_error(has_parents):
    async def recorded():
        for clock, logs in blocks:
            yield (clock if has_parents else Clock(clock.number, id=clock.id)), logs

    async with MockNode(chain_of(5)) as node:
        blocks = await collect(node)
        node.chain.reorg(3, [], [], [])
        with pytest.raises(HistoryError, match="does not have block 3"):
            await run(recorded(), node.url)


async def test_a_node_for_calls_that_is_on_another_chain_is_an_error():
    async with MockNode(chain_of(2)) as node, MockNode(MockChain(name="other").mine([], [])) as other:
        with pytest.raises(HistoryError, match="of one chain"):
            await run(follow(node, last_block=2), other.url)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((CONTRACT, "decimals()"), "with what it returns"),
        ((CONTRACT, "decimals() returns (uint7)"), "uint7 is not an ABI type"),
        ((CONTRACT, "f(uint8) returns (uint8)"), "takes 1 arguments, not 0"),
        ((CONTRACT, "f(address,uint8) returns (uint8)", ALICE, 256), "Argument 2 .* 256, is no uint8"),
        (("0x12", VALUE), "address '0x12'"),
        ((CONTRACT, None), "must be text"),
    ],
)
async def test_a_wrong_call_is_refused_whatever_the_default(arguments, message):
    async with MockNode(MockChain()) as node, open_chain([], node.url) as chains:
        with pytest.raises(InputError, match=message):
            await chains.at(Clock(0)).call(*arguments, default=0)
        with pytest.raises(InputError, match="transaction_hash"):
            await chains.at(Clock(0)).transaction(evm.Log(1, TOKEN, ()))
    assert not node.requests


async def test_without_a_node_there_is_no_chain():
    with pytest.raises(InputError, match="rpc=URL"):
        await open_chain([]).__aenter__()
