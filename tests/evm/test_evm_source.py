"""`evm.Source`: one declaration for a node and for files."""

import json
import pickle

import pytest

from shardstore import evm
from shardstore.errors import InputError
from support.mock_chain import Emitted, MockChain, address, word
from support.mock_node import MockNode, warnings_in

CREATED, TOPIC = evm.Event("Created(address child)"), word(0xA)
FILTERS = [evm.Filter(evm.Factory(address(0xF1), CREATED, "child"), [TOPIC])]
URL = "http://127.0.0.1:1"


@pytest.fixture
def chain():
    pings = [Emitted(address(child), (TOPIC,), child * 10) for child in (1, 2, 3)]
    first, second = ([Emitted(address(0xF1), (CREATED.topic,), child), *pings] for child in (1, 2))
    return MockChain().mine(first, second, [], pings, pings)


@pytest.fixture
def file(chain, tmp_path):
    path = tmp_path / "logs.json"
    path.write_text(json.dumps([log for block in chain.blocks for log in block.logs]))
    return str(path)


def with_logs(blocks):
    return [(clock.number, logs) for clock, logs in blocks if logs]


@pytest.mark.parametrize(
    ("options", "values"),
    [({"last_block": 4}, [2, 20, 20]), ({"first_block": 0, "last_block": 2}, [1, 10, 2, 10, 20])],
)
async def test_a_node_and_files_give_the_same_logs(chain, file, options, values):
    source = pickle.loads(pickle.dumps(evm.Source(FILTERS, first_block=2)))
    async with MockNode(chain) as node:
        live = with_logs([block async for block in source([node.url], (), concurrency=1, **options)])
    assert [int.from_bytes(log.data) for _, logs in live for log in logs] == values
    files = source([file], (), **options)
    assert with_logs(files) == with_logs(block for piece in files.pieces() for block in piece) == live


def test_files_that_lack_blocks_say_so_if_every_block_is_wanted(file, caplog):
    source = evm.Source(FILTERS, every_block=True)
    assert len(list(source([file], (), last_block=2))) == 2
    assert not warnings_in(caplog)
    assert len(list(source([file], ()))) == 4
    (warning,) = warnings_in(caplog)
    assert "the files lack some" in warning


@pytest.mark.parametrize(
    ("locations", "options", "message"),
    [
        ([URL], {"address": address(1)}, "beside the pipeline's own source"),
        (["file"], {"topics": [TOPIC]}, "beside the pipeline's own source"),
        ([URL], {"speed": 3}, "does not take speed. For a URL, it takes cache"),
        (["file"], {"confirmations": 3}, "does not take confirmations. For files"),
        (["file"], {"first_block": "latest"}, "as a number"),
        ([URL, "file"], {}, "not both"),
        ([""], {}, "empty"),
        ([], {}, "Name files"),
    ],
)
def test_what_does_not_apply_is_refused(locations, options, message):
    with pytest.raises(InputError, match=message):
        evm.Source(FILTERS)(locations, (), **options)
