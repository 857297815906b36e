"""`Event.decode` against eth-abi, on random types and values, whole and damaged."""

import decimal
import random
from decimal import Decimal

import eth_abi
import pytest
from eth_abi.exceptions import ABITypeError, DecodingError, EncodingError, ParseError
from eth_abi.grammar import TupleType, parse

from shardstore import evm
from shardstore.evm._abi.codec import _is_elementary

CONTRACT = "0x" + "c0" * 20


def some_type(chance, depth=0):
    roll, bits = chance.random(), 8 * chance.randint(1, 32)
    if depth < 3 and roll < 0.25:
        return some_type(chance, depth + 1) + chance.choice(("[]", "[]", "[1]", "[3]"))
    if depth < 3 and roll < 0.4:
        return f"({','.join(some_type(chance, depth + 1) for _ in range(chance.randint(1, 3)))})"
    sized = [f"uint{bits}", f"int{bits}", f"bytes{bits // 8}", f"{chance.choice(('', 'u'))}fixed{bits}x18"]
    return chance.choice([*sized, "uint256", "address", "bool", "bytes", "string", "function"])


def some_value(chance, kind):
    if kind.is_array:
        (count,) = kind.arrlist[-1] or [chance.randrange(4)]
        return [some_value(chance, kind.item_type) for _ in range(count)]
    if isinstance(kind, TupleType):
        return [some_value(chance, part) for part in kind.components]
    if kind.base in ("bytes", "string", "function"):
        return chance.randbytes(24 if kind.base == "function" else kind.sub or chance.choice((0, 5, 32, 33)))
    if kind.base in ("address", "bool"):
        return "0x" + chance.randbytes(20).hex() if kind.base == "address" else chance.random() < 0.5
    bits = kind.sub[0] if "fixed" in kind.base else kind.sub
    number = chance.choice((0, 2**bits - 1, chance.getrandbits(bits)))
    number -= 0 if kind.base.startswith("u") else 2 ** (bits - 1)
    return Decimal(f"{number}e-18") if "fixed" in kind.base else number


def as_documented(kind, value):
    if kind.is_array:
        return [as_documented(kind.item_type, item) for item in value]
    if isinstance(kind, TupleType):
        return {f"arg{at}": as_documented(kind.components[at], item) for at, item in enumerate(value)}
    if kind.base == "string":
        return value.decode(errors="replace")
    return value.lower() if kind.base == "address" else value


def raw(types):
    """Text may be any bytes."""
    return [kind.replace("string", "bytes") for kind in types]


def by_eth_abi(types, data):
    """The values, if `data` is their standard encoding, perhaps without the last one's padding."""
    padded = data + bytes(-len(data) % 32)
    try:
        values = eth_abi.decode(raw(types), padded)
        if eth_abi.encode(raw(types), values) != padded:
            return None
    except (DecodingError, EncodingError, OverflowError):
        return None
    if len(data) % 32:
        last = last_in_data(parse(f"({','.join(raw(types))})"), values)
        if last is None or -len(last) % 32 < len(padded) - len(data):
            return None
    return as_documented(parse(f"({','.join(types)})"), values)


def last_in_data(kind, value):
    """The `bytes` value that the encoding ends with, if it ends with one."""
    if not kind.is_dynamic:
        return None
    if kind.is_array:
        return last_in_data(kind.item_type, value[-1]) if value else None
    if isinstance(kind, TupleType):
        return last_in_data(
            *[pair for pair in zip(kind.components, value, strict=True) if pair[0].is_dynamic][-1]
        )
    return value


def damaged(chance, data):
    at = chance.randrange(len(data))
    word = chance.choice((0, 1, 32, 64, 96, 2**255, 2**256 - 1)).to_bytes(32)
    return chance.choice(
        (
            data[:at],
            data[: -chance.randint(1, 32)],
            data + bytes(chance.choice((1, 32))),
            data[:at] + bytes([data[at] ^ 1 << chance.randrange(8)]) + data[at + 1 :],
            data[: at - at % 32] + word + data[at - at % 32 + 32 :],
        )
    )


@pytest.mark.parametrize("seed", range(4))
def test_data_decodes_exactly_when_it_is_the_standard_encoding(seed):
    chance, outcomes = random.Random(seed), []
    for _ in range(100):
        types = [some_type(chance) for _ in range(chance.randint(1, 4))]
        event = evm.Event(f"E({', '.join(f'{kind} arg{at}' for at, kind in enumerate(types))})")
        whole = eth_abi.encode(raw(types), [some_value(chance, parse(kind)) for kind in types])
        assert by_eth_abi(types, whole) is not None
        for data in (whole, *(damaged(chance, whole) for _ in range(12))):
            with decimal.localcontext(prec=5):
                found = [one.args for one in event.decode([evm.Log(1, CONTRACT, (event.topic,), data)])]
            wanted = by_eth_abi(types, data)
            assert found == ([] if wanted is None else [wanted]), (types, data.hex())
            outcomes.append(bool(found))
    assert 200 < sum(outcomes) < len(outcomes) - 500


def test_topics_decode_as_words_do_and_parameters_keep_their_order():
    chance = random.Random(0)
    for _ in range(300):
        kind, other = some_type(chance, depth=3), some_type(chance)
        if parse(kind).is_dynamic:
            continue
        event = evm.Event(f"E({other} a, {kind} indexed b, bool c)")
        value = some_value(chance, parse(other))
        data = eth_abi.encode([*raw([other]), "bool"], [value, True])
        clean = eth_abi.encode([kind], [some_value(chance, parse(kind))])
        for topic in (clean, chance.randbytes(32)):
            found = event.decode([evm.Log(1, CONTRACT, (event.topic, "0x" + topic.hex()), data)])
            wanted = by_eth_abi([kind], topic)
            assert [list(one.args.items()) for one in found] == (
                [[("a", as_documented(parse(other), value)), ("b", wanted["arg0"]), ("c", True)]]
                if wanted
                else []
            )


def test_the_types_that_an_event_takes_are_those_of_eth_abi():
    def by_eth_abi(name):
        try:
            parse(name).validate()
        except (ABITypeError, ParseError):
            return False
        return eth_abi.is_encodable_type(name)

    bases = [
        "uint",
        "int",
        "bytes",
        "byte",
        "address",
        "bool",
        "string",
        "fixed",
        "ufixed",
        "function",
        "Uint",
    ]
    sizes = ["", *map(str, range(265)), "08", "032", "8x1", "128x18", "128x81"]
    names = {base + size for base in bases for size in sizes}
    sized_bools = {"bool" + size for size in sizes if size}  # which only eth-abi takes
    assert set(filter(_is_elementary, names)) == set(filter(by_eth_abi, names)) - sized_bools
