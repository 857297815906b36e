"""Filters and factories, apart from any source."""

import pytest

from shardstore import evm
from shardstore.errors import InputError
from shardstore.evm._filter import checked_filters
from shardstore.evm._matcher import Matcher

MAKER, RIVAL, ONE, TWO = ("0x" + pair * 20 for pair in ("f1", "f2", "a1", "a2"))
CREATED = evm.Event("Created(address indexed owner, address child, uint256 count)")
PING, PONG = evm.Event("Ping(uint256 value)"), evm.Event("Pong(uint256 value)")
CHILDREN = evm.Factory(MAKER, CREATED, "child")


def word(address):
    return "0x" + address[2:].zfill(64)


def creation(maker, child):
    return evm.Log(1, maker, (CREATED.topic, word(TWO)), bytes.fromhex(word(child)[2:]) + bytes(32))


def ping(address, *topics, event=PING):
    return evm.Log(1, address, (event.topic, *map(word, topics)), bytes(32))


def test_a_log_that_matches_any_filter_is_given_once():
    matcher = Matcher([evm.Filter("0x" + "A1" * 20), evm.Filter(None, PING, topics=[None, [ONE, TWO], None])])
    wanted = [ping(ONE, ONE), ping(ONE, event=PONG), ping(TWO, TWO)]
    others = [ping(TWO), ping(TWO, MAKER), ping(TWO, ONE, event=PONG), evm.Log(1, TWO, ())]
    assert matcher.select(1, [*others, *wanted]) == wanted


def test_a_child_counts_from_the_start_of_its_block_until_that_is_orphaned():
    matcher = Matcher([evm.Filter(CHILDREN, [PING])])
    assert matcher.select(1, [ping(ONE)]) == []
    born = [ping(ONE), creation(MAKER, ONE)]
    assert matcher.select(2, [*born, creation(RIVAL, TWO), ping(TWO), ping(MAKER)]) == born
    assert matcher.select(3, [creation(MAKER, ONE), ping(ONE, event=PONG)]) == [creation(MAKER, ONE)]
    assert matcher.select(3, [ping(ONE)]) == [ping(ONE)]
    assert matcher.select(2, [ping(ONE)]) == []


def test_a_field_may_name_several_children():
    made = evm.Event("Made(address[] all)")
    data = b"".join(value.to_bytes(32) for value in (32, 2, int(ONE, 16), int(TWO, 16)))
    logs = [evm.Log(1, RIVAL, (made.topic,), data), ping(ONE), ping(TWO)]
    assert Matcher([evm.Filter(evm.Factory([MAKER, RIVAL], made, "all"))]).select(1, logs) == logs


def test_equal_declarations_are_equal_and_read_alike():
    again = evm.Factory(
        [MAKER], evm.Event("Created(address indexed owner, address child, uint count)"), "child"
    )
    first, second = evm.Filter(CHILDREN, [PING, PONG]), evm.Filter(again, {PONG.topic, PING.topic})
    assert checked_filters([first, second]) == checked_filters(first) == (first,)
    assert repr(first) == repr(second)
    moved = evm.Event("Created(address owner, address indexed child, uint256 count)")
    assert evm.Factory(MAKER, moved, "child") != CHILDREN


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: evm.Filter(ONE, []), "list of event values is empty"),
        (lambda: evm.Filter(ONE, ["Ping(uint256)"]), r"evm.Event\(text\)"),
        (lambda: evm.Filter(ONE, PING, topics=[PONG.topic]), "Write None there"),
        (lambda: evm.Filter(ONE, evm.Event("Quiet(uint256 a) anonymous")), "anonymous"),
        (lambda: evm.Filter([ONE, CHILDREN]), "Filter of its own"),
        (lambda: evm.Factory(MAKER, CREATED, "count"), "no address named 'count'.*owner, child"),
        (lambda: evm.Factory(MAKER, CREATED.topic, "child"), "must be an evm.Event"),
        (lambda: evm.Factory(CHILDREN, CREATED, "child"), "needs the address"),
        (lambda: checked_filters([]), "filters is empty"),
        (lambda: checked_filters([CHILDREN]), "must hold evm.Filter"),
    ],
)
def test_a_wrong_declaration_is_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()
