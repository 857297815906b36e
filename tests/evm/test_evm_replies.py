"""Replies in the usual form take a quicker way, and any other must come to the same logs."""

import json

import pytest

from shardstore import UnavailableError
from support.mock_chain import Emitted, MockChain, address, seen, word
from support.mock_node import MockNode, collect, warnings_in
from support.rpc_proxy import Reply

ODD = 290  # past the first few hundred, which are read together


def chain():
    many = [Emitted(address(0xAB), (word(0xCD),), value) for value in range(301)]
    return MockChain().mine(many, *[[], many[:1]] * 45)


def changing_one_log(node, change):
    honest = node.eth_getLogs

    def eth_getLogs(blocks, wanted):
        logs = honest(blocks, wanted)
        return [own for log in logs for own in (change(log) if log["data"] == word(ODD) else [log])]

    node.eth_getLogs = eth_getLogs


@pytest.mark.parametrize(
    "change",
    [
        lambda log: [log | {"address": "0x" + log["address"][2:].upper()}],
        lambda log: [log | {"logIndex": ODD, "blockNumber": 1}],
        lambda log: [log | {"logIndex": "0x0" + log["logIndex"][2:]}],
        lambda log: [log | {"transactionHash": None}],
        lambda log: [log | {"extra": [float("nan"), "\ud800", 2**99]}],
        lambda log: [log, log | {"removed": True, "logIndex": "0x999"}],
    ],
    ids=["capitals", "numbers", "padding", "null", "loose json", "removed"],
)
async def test_one_log_in_another_spelling(change, caplog):
    async with MockNode(chain()) as node:
        changing_one_log(node, change)
        blocks = await collect(node)
    assert seen(blocks) == node.chain.expected()
    assert [log.ordinal for log in blocks[1][1]] == list(range(1, 302))
    assert not warnings_in(caplog)


@pytest.mark.parametrize(
    "wrong",
    [{"topics": [word(1)[:-1] + "g"]}, {"topics": [word(1)] * 5}, {"data": "0x1"}, {"logIndex": "-0x1"}],
)
async def test_one_damaged_log_is_never_given(wrong):
    async with MockNode(chain()) as node:
        changing_one_log(node, lambda log: [log | wrong])
        with pytest.raises(UnavailableError, match=f"log {ODD + 1}: {next(iter(wrong))}"):
            await collect(node, retries=1)


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda replies: replies[::-1],
        lambda replies: [one | {"id": str(one["id"]), "error": None} for one in replies],
        lambda replies: json.dumps(replies).encode("utf-8-sig"),
    ],
    ids=["reversed", "ids as text", "a byte order mark"],
)
async def test_a_batch_in_another_form(rewrite, caplog):
    async with MockNode(chain(), has_times=False) as node:
        honest = node.respond

        def respond(body):
            reply = honest(body)
            return Reply(rewrite(reply.body)) if isinstance(body, list) else reply

        node.respond = respond
        assert seen(await collect(node)) == node.chain.expected()
    assert max(len(body) for body in node.requests if isinstance(body, list)) > 10
    assert not warnings_in(caplog)
