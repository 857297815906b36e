"""The decoders read their own layout, and no other that shares the topic."""

import copy
import json
import pickle
import random
import re
from contextlib import nullcontext
from itertools import product

import eth_abi
import pytest
from eth_hash.auto import keccak
from evm_exports import word

from shardstore import Store, evm
from shardstore.errors import InputError
from shardstore.evm._function import Function
from support.commands import python

CONTRACT, ALICE, BOB = ("0x" + pair * 20 for pair in ("c0", "a1", "b2"))
PARTIES = word(int(ALICE, 16)), word(int(BOB, 16))
TRANSFER = "Transfer(address indexed from, address indexed to, uint256 value)"


def emitted(signature, topics, types, values):
    return evm.Log(
        7, CONTRACT, ("0x" + keccak(signature.encode()).hex(), *topics), eth_abi.encode(types, values)
    )


KNOWN = [
    (evm.erc20_transfers, "Transfer(address,address,uint256)", ["uint256"], {"amount": 2**256 - 1}),
    (
        evm.uniswap_v2_swaps,
        "Swap(address,uint256,uint256,uint256,uint256,address)",
        ["uint256"] * 4,
        {"amount0_in": 1, "amount1_in": 2**255, "amount0_out": 0, "amount1_out": 4},
    ),
    (
        evm.uniswap_v3_swaps,
        "Swap(address,address,int256,int256,uint160,uint128,int24)",
        ["int256", "int256", "uint160", "uint128", "int24"],
        {"amount0": -(2**255), "amount1": 5, "sqrt_price_x96": 2**160 - 1, "liquidity": 9, "tick": -(2**23)},
    ),
]


@pytest.mark.parametrize(("decode", "signature", "types", "fields"), KNOWN)
def test_a_known_event_and_its_lookalikes(decode, signature, types, fields):
    log = emitted(signature, PARTIES, types, list(fields.values()))
    lookalikes = [
        log._replace(topics=(*log.topics, word(1))),
        log._replace(topics=(*log.topics, word(1)), data=b""),
        log._replace(topics=log.topics[:2]),
        log._replace(topics=()),
        log._replace(topics=(word(1), *PARTIES)),
        log._replace(topics=(*log.topics[:2], word(2**160))),
        log._replace(topics=(log.topics[0], word(2**255), PARTIES[1])),
        log._replace(data=log.data + bytes(32)),
        log._replace(data=log.data[:-1]),
    ]
    (found,) = decode(iter([*lookalikes, log]))
    assert found[:4] == (7, CONTRACT, ALICE, BOB)
    assert (found.ordinal, found.sender, found.recipient) == (7, ALICE, BOB)
    assert {name: getattr(found, name) for name in fields} == fields
    assert pickle.loads(pickle.dumps([log, found])) == [log, found]


@pytest.mark.parametrize("values", [(2**160, 1, 1), (1, 2**128, 1), (1, 1, 2**23), (1, 1, -(2**23) - 1)])
def test_a_v3_swap_with_a_value_outside_its_type_is_left_out(values):
    assert evm.uniswap_v3_swaps([emitted(KNOWN[2][1], PARTIES, ["int256"] * 5, [1, 1, *values])]) == []


ENTRY = {
    "type": "event",
    "name": "Transfer",
    "inputs": [
        {"name": "from", "type": "address", "indexed": True},
        {"name": "to", "type": "address", "indexed": True},
        {"name": "value", "type": "uint256", "indexed": False},
    ],
}
ABI = [{"type": "function", "name": "Transfer"}, ENTRY, ENTRY | {"name": "Approval"}]


@pytest.mark.parametrize(
    "arguments",
    [
        (TRANSFER,),
        ("event Transfer (\n address payable indexed from,address indexed to , uint value\n);",),
        (ENTRY,),
        (ABI, "Transfer"),
        (json.dumps({"abi": ABI}), "Transfer(address,address,uint256)"),
        (["function f()", f"event {TRANSFER}"],),
    ],
)
def test_an_event_from_each_kind_of_declaration(arguments):
    event = pickle.loads(pickle.dumps(evm.Event(*arguments)))
    log = emitted("Transfer(address,address,uint256)", PARTIES, ["uint256"], [5])
    others = [
        log._replace(topics=(*log.topics, word(5)), data=b""),
        log._replace(data=log.data * 2),
        log._replace(data=b""),
        log._replace(topics=(*log.topics[:2], word(2**200))),
        log._replace(topics=(word(1), *PARTIES)),
    ]
    assert (event.signature, event.topic) == ("Transfer(address,address,uint256)", log.topics[0])
    assert event.decode([*others, log]) == [
        evm.DecodedLog(7, CONTRACT, {"from": ALICE, "to": BOB, "value": 5})
    ]


def test_structs_arrays_text_and_hashed_topics():
    event = evm.Event(
        "Order(string indexed tag, (address maker, (int8, bool)[2] legs)[] parts, "
        "int16 indexed, string note, bytes2 b)"
    )
    log = emitted(
        "Order(string,(address,(int8,bool)[2])[],int16,string,bytes2)",
        [word(99), word(2**256 - 3)],
        ["(address,(int8,bool)[2])[]", "bytes", "bytes2"],
        [[(ALICE, [(-1, True), (2, False)])], b"caf\xc3\xa9 \xff", b"ab"],
    )
    legs = [{"arg0": -1, "arg1": True}, {"arg0": 2, "arg1": False}]
    parts = [{"maker": ALICE, "legs": legs}]
    assert event.decode([log])[0].args == {
        "tag": word(99),
        "parts": parts,
        "arg2": -3,
        "note": "café \ufffd",
        "b": b"ab",
    }


def test_fixed_arrays_and_structs_need_their_exact_size_and_clean_padding():
    event = evm.Event("Grid((uint8 x, bool y)[2][3] cells)")
    log = emitted("Grid((uint8,bool)[2][3])", [], ["(uint8,bool)[2][3]"], [[[(1, True)] * 2] * 3])
    others = [log._replace(data=data) for data in (log.data + bytes(32), log.data[32:], b"\1" + log.data[1:])]
    assert event.decode([*others, log]) == [(7, CONTRACT, {"cells": [[{"x": 1, "y": True}] * 2] * 3})]


def test_anonymous_and_empty_events():
    event = evm.Event("Note(address indexed who, uint8 n) anonymous")
    logs = [evm.Log(1, CONTRACT, PARTIES[:1], bytes(32)), evm.Log(2, CONTRACT, PARTIES, bytes(32))]
    assert (event.topic, event.decode(logs)) == (None, [(1, CONTRACT, {"who": ALICE, "n": 0})])
    assert evm.Event("Paused()").decode([emitted("Paused()", [], [], [])]) == [(7, CONTRACT, {})]


def test_odd_offsets_and_lengths_are_left_out_without_an_error():
    event, chance = evm.Event("Lists(uint8[][] a, string b)"), random.Random(3)
    log = emitted("Lists(uint8[][],string)", [], ["uint8[][]", "string"], [[[1], [2, 3]], "x"])
    left_out = 0
    for _ in range(300):
        at, value = chance.randrange(0, len(log.data), 32), chance.choice((0, 32, 64, 2**31, 2**62, 2**255))
        data = log.data[:at] + value.to_bytes(32) + log.data[at + 32 :]
        found = event.decode([log._replace(data=data)])
        left_out += not found
        if found and "\ufffd" not in found[0].args["b"]:
            assert eth_abi.encode(["uint8[][]", "string"], list(found[0].args.values())) == data
    assert left_out > 200
    # Each of 20,000 offsets names the same 20,000 items.
    count = 20_000
    words = [32, count, *[32 * count] * count, count, *[1] * count]
    bomb = emitted("Lists(uint8[][])", [], [], [])._replace(data=b"".join(one.to_bytes(32) for one in words))
    assert evm.Event("Lists(uint8[][] a)").decode([bomb]) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("Transfer(address,address,uint256)",), "which parameters are indexed"),
        (("Transfer",), "Cannot read the event"),
        (("A(uint a b)",), "Cannot read the parameter 'uint a b'"),
        (("A(IERC20 token)",), "IERC20 is not an ABI type"),
        (("A(uint7 a)",), "uint7 is not an ABI type"),
        (("A(uint[0][] a)",), "not an ABI type"),
        (("A(()[] a)",), "not an ABI type"),
        (("A(uint a, uint a)",), "repeat a name"),
        (("A(int indexed a, int indexed b, int indexed c, int indexed d)",), "more indexed parameters"),
        (("A(" + "(" * 900 + "int" + ")" * 900 + " a)",), "Cannot read the parameter"),
        (("A(int" + "[]" * 900 + " a)",), "nest more than"),
        ((ABI,), "several events.*Approval"),
        ((ABI, "Mint"), "no event named 'Mint'"),
        (("[{",), "not valid JSON"),
        ((ENTRY | {"inputs": [{"name": "a"}]},), "no valid type"),
        ((5,), "not 5"),
        (("A(bool33 a)",), "A, parameter 'a': bool33 is not an ABI type. .* leave the number out"),
        (("A(int a, (int, bytes33) b)",), "A, parameter 'b', parameter 2: bytes33 .* bytes1 to bytes32"),
        (("A(uint" + "9" * 5000 + " a)",), r"'a': uint9+\.\.\.9+ is not .* steps of 8"),
        ((ENTRY | {"name": "A", "inputs": [{"type": 10**5000}]},), "'A', parameter 1 has no valid type"),
        ((ENTRY | {"inputs": [{"name": "a", "type": "tuple"}]},), "parameter 'a': .* under \"components"),
        ((ENTRY | {"inputs": [{"type": "bool", "indexed": "false"}]},), "1: indexed is 'false'. Write"),
        ((ENTRY | {"anonymous": "false"},), "anonymous is 'false'. Write"),
        *[((ENTRY | {"name": name},), "its bare name") for name in (None, "\ud800", "A(uint8)", "A ")],
        ((ENTRY | {"name": 5},), "the name is 5"),
    ],
)
def test_a_wrong_declaration(arguments, message):
    with pytest.raises(InputError, match=message):
        evm.Event(*arguments)


def test_events_and_functions_take_the_types_of_the_specification_and_no_others():
    sizes = ["", "0", "1", "08", "8", "32", "33", "256", "264", "8x0", "8x1", "7x1", "256x80", "8x81", "8x01"]
    kinds = ["address", "bool", "string", "function", "bytes", "int", "uint", "fixed", "ufixed", "tuple"]
    valid = {*kinds[:-1], "bytes1", "bytes8", "bytes32"}
    valid |= {kind + size for kind in ("int", "uint") for size in ("8", "32", "256")}
    valid |= {kind + size for kind in ("fixed", "ufixed") for size in ("8x1", "256x80")}
    makers = [
        lambda name: evm.Event(f"A({name} indexed a)"),
        lambda name: evm.Event(ENTRY | {"inputs": [{"name": "a", "type": f"{name}[]"}]}),
        lambda name: Function(f"f({name} a) returns (bool)"),
        lambda name: Function(f"f() returns (({name} a)[2])"),
    ]
    for name, make in product([kind + size for kind in kinds for size in sizes], makers):
        with nullcontext() if name in valid else pytest.raises(InputError, match="parameter 'a'"):
            make(name)


@pytest.mark.parametrize("padding", [0, 3, 27])
def test_a_last_string_may_lack_its_padding(padding):
    event = evm.Event("Memo(uint256 id, string text)")
    data = b"".join(number.to_bytes(32) for number in (7, 64, 5)) + b"hello" + bytes(padding)
    logs = [evm.Log(1, CONTRACT, (event.topic,), one) for one in (data[:100], data + b"!", data)]
    assert [one.args for one in event.decode(logs)] == [{"id": 7, "text": "hello"}]


def test_a_decoded_log_keeps_its_log_beside_its_three_fields():
    log = emitted("Transfer(address,address,uint256)", PARTIES, ["uint256"], [5])
    (found,) = evm.Event(TRANSFER).decode([log])
    assert found.log is log
    assert (len(found), found._fields) == (3, ("ordinal", "address", "args"))
    assert repr(found).startswith("DecodedLog(ordinal=7, ")
    for twin in (pickle.loads(pickle.dumps(found)), copy.deepcopy(found), found._replace(ordinal=7)):
        assert (type(twin), twin, twin.log) == (evm.DecodedLog, found, log)
    assert evm.DecodedLog(*found).log is None


def test_the_error_shows_how_to_pick_among_events_of_one_signature():
    def variant(**changes):
        return ENTRY | {"inputs": [*ENTRY["inputs"][:2], ENTRY["inputs"][2] | changes]}

    plain = ENTRY | {"inputs": [{"type": one["type"]} for one in ENTRY["inputs"]]}
    abi = [ENTRY, variant(indexed=True), variant(name="wad"), ENTRY | {"anonymous": True}, plain]
    with pytest.raises(InputError, match="several events") as caught:
        evm.Event(abi, name="Transfer")
    offered = re.findall('"(.*?)"', str(caught.value))
    log = emitted("Transfer(address,address,uint256)", PARTIES, ["uint256"], [5])
    logs = [
        log,
        log._replace(topics=(*log.topics, word(6)), data=b""),
        log._replace(topics=PARTIES, data=(7).to_bytes(32)),
        log._replace(topics=log.topics[:1], data=bytes(95) + b"\x08"),
    ]
    found = [[one.args.popitem() for one in evm.Event(abi, name=name).decode(logs)] for name in offered]
    assert found == [[("value", 5)], [("value", 6)], [("wad", 5)], [("value", 7)], [("arg2", 8)]]
    assert evm.Event(abi, name="Transfer(address indexed, address indexed, uint indexed)").decode(logs[1:2])


def test_an_event_and_a_store_that_the_release_pickled_still_load(release):
    made = f"shardstore.evm.Event({TRANSFER!r}), shardstore.Store('s', 'add')"
    code = f"import pickle, shardstore.evm; print(pickle.dumps([{made}]).hex())"
    event, store = pickle.loads(bytes.fromhex(python("-c", code, PYTHONPATH=release).stdout))
    log = emitted(event.signature, PARTIES, ["uint256"], [5])
    assert [one.args for one in event.decode([log])] == [{"from": ALICE, "to": BOB, "value": 5}]
    assert store == Store("s", "add")
