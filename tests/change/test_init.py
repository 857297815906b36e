"""`shardstore init`, tried as a new user would."""

import json
import re
import shlex
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from click.testing import CliRunner
from projects import load

from shardstore import InputError, evm, testing
from shardstore._cli import commands
from support.anvil import Transfer, anvil
from support.commands import cli, environment, python
from support.mock_chain import address
from support.nodes import NodeProcess
from support.waiting import wait_until

TOKEN, ALICE, BOB = "0x" + "11" * 20, address(0xA11CE), address(0xB0B)


def entry(name, *inputs, **others):
    listed = [dict(zip(("type", "name", "indexed", "components"), one, strict=False)) for one in inputs]
    return {"type": "event", "name": name, "inputs": listed, **others}


TRANSFER = entry("Transfer", ("address", "from", True), ("address", "to", True), ("uint256", "value", False))
MEMBERS = [{"type": "uint8", "name": "class"}, {"type": "bytes[]", "name": ""}]
AWKWARD = [
    entry("Pipeline", ("tuple[2][]", "items", False, MEMBERS), ("ufixed128x18", "$"), ("function", "str")),
    TRANSFER,
    entry("Transfer", ("address", "_from", True), ("address", "_to", True), ("uint256", "_id", True)),
    entry(
        "TRANSFER", ("uint64", "value"), ("int64", "Value"), ("bool", "value_exact"), ("string", "s", True)
    ),
    entry("None"),
    entry("event_total", ("uint8", ""), ("bytes32", "ordinal"), ("address", "contract"), ("uint8", "xmin")),
    entry("X" * 80, ("uint8[3]", "count"), ("string", "y" * 80 + "1"), ("bytes", "y" * 80 + "2")),
    entry("Hidden", ("uint8", "a"), anonymous=True),
    {"type": "function", "name": "f", "inputs": []},
]


def init(folder, abi=None, *flags):
    if abi is not None:
        file = folder.parent / "abi.json"
        file.write_bytes(abi if isinstance(abi, bytes) else json.dumps(abi).encode())
        flags = ("--abi", file, *(flags or ("--address", TOKEN)))
    return CliRunner().invoke(commands, ["init", *map(str, [folder, *flags])], catch_exceptions=False)


def rows(file, query):
    with closing(sqlite3.connect(file)) as connection:
        return connection.execute(query).fetchall()


def test_an_abi_becomes_a_typed_table_in_two_commands(tmp_path):
    (tmp_path / "Token.json").write_text(json.dumps({"abi": [TRANSFER], "bytecode": "0x"}))
    with anvil() as chain:
        other = Transfer("0x" + "22" * 20, ALICE, BOB, 1)
        head = chain.mine(
            [Transfer(TOKEN, ALICE, BOB, 10**30 + 1), other], [], [Transfer(TOKEN, BOB, ALICE, 5)]
        )
        cli("init", "token", "--abi", "Token.json", "--address", TOKEN, cwd=tmp_path)
        flags = ["--state", "state", "--sink", "sqlite:///token.db", "--last-block", head]
        assert not cli("run", "token/indexer.py", chain.url, *flags, cwd=tmp_path).stderr
        hashes = [log["transactionHash"] for log in chain.logs() if log["address"] == TOKEN]
        times = chain.time_of(1), chain.time_of(3)
    query = 'SELECT block_number, block_time, transaction_hash, from_, "to", value, value_exact FROM transfer'
    assert rows(tmp_path / "token.db", query + " ORDER BY value DESC") == [
        (1, times[0], hashes[0], ALICE, BOB, 1e30, str(10**30 + 1)),
        (3, times[1], hashes[1], BOB, ALICE, 5.0, "5"),
    ]
    assert rows(tmp_path / "token.db", "SELECT event, sum(count) FROM event_hour") == [("transfer", 2)]


@pytest.mark.parametrize("abi", [None, AWKWARD], ids=["token", "abi"])
def test_the_readmes_commands_work_offline_and_fill_its_tables(tmp_path, abi):
    project = tmp_path / "a project"
    init(project, abi)
    readme, executable = (project / "README.md").read_text(), shlex.quote(sys.executable)
    script = f'python() {{ {executable} "$@"; }}; shardstore() {{ {executable} -P -m shardstore "$@"; }}\n'
    script += re.findall(r"```sh\n(.*?)```", readme, re.DOTALL)[0]
    variables = environment(PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    done = subprocess.run(["sh", "-ec", script], env=variables, cwd=project, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert "2 passed" in done.stdout
    tables = re.findall(r"^\| `(\w+)` ", readme, re.MULTILINE)
    assert len(tables) == (2 if abi is None else 9)
    for table in tables:
        assert rows(project / "sample.db", f'SELECT count(*) FROM "{table}"') > [(0,)]
    python("-m", "ruff", "check", "--isolated", "-n", "--select", "F", project)


def test_its_node_starts(tmp_path):
    init(tmp_path)
    config = tmp_path / "node.toml"
    config.write_text(config.read_text().replace("7420", "0"))
    node = NodeProcess(config)
    try:
        wait_until(lambda: node.logged("indexing ended"))
    finally:
        node.kill()
    assert rows(tmp_path / "sample-node.db", "SELECT sum(transfers) FROM token_hour") == [(48,)]


def test_every_type_and_name_of_an_abi_gets_a_field(tmp_path):
    assert "Hidden(uint8) is left out" in init(tmp_path / "p", AWKWARD).stderr
    pipeline = load(tmp_path / "p")
    items = [[{"class": 1, "arg1": [b"a"]}, {"class": 2, "arg1": []}]]
    logs = [
        testing.log(evm.Event(AWKWARD[0]), TOKEN, items, 7, b"f" * 24),
        testing.log(evm.Event(AWKWARD[3]), TOKEN, 2**64 - 1, -(2**63), True, "text"),
    ]
    result = testing.run(pipeline, [logs])
    assert list(result.rows("pipeline")[0].values())[5:] == [(((1, (b"a",)), (2, ())),), 7, b"f" * 24]
    assert list(result.rows("transfer_3")[0].values())[5:] == [2**64 - 1, -(2**63), True, logs[1].topics[1]]


@pytest.mark.parametrize(
    "abi",
    [
        json.dumps([TRANSFER]).encode("utf-16"),
        json.dumps([TRANSFER]).encode("utf-8-sig"),
        {"status": "1", "result": json.dumps([TRANSFER])},
        {"output": {"abi": [TRANSFER]}},
        ["function f()", "event Transfer(address indexed from, address indexed to, uint256 value)"],
    ],
)
def test_an_abi_may_come_in_any_usual_wrapper(tmp_path, abi):
    init(tmp_path / "plain", [TRANSFER])
    init(tmp_path / "wrapped", abi)
    assert (tmp_path / "wrapped/indexer.py").read_text() == (tmp_path / "plain/indexer.py").read_text()


@pytest.mark.parametrize(
    ("abi", "flags", "message"),
    [
        (b"contract A {}", [], "abi.json: it is not JSON"),
        (b"[" * 100_000, [], "it is not JSON"),
        (5, [], "abi.json: "),
        ([], [], "has no events to index"),
        ([entry("A(); import os; B", ("uint8", "a"))], [], "abi.json: "),
        ([entry("A", ("uint8", "a, uint8 b"))], [], "a name that Solidity does not allow"),
        ([entry("A", ("tuple", "a", False, [{"type": "bool", "name": '"]+x["'}]))], [], "abi.json: "),
        ([entry(None, ("uint8", "a"))], [], "a name that Solidity does not allow"),
        ([entry("A", ("uint7", "a"))], [], "uint7 is not an ABI type"),
        ([entry("A", ("bool[999999][999999]", "a"))], [], "over 1,000 values"),
        ([TRANSFER], ["--first-block", 1], "Add --address"),
        ([TRANSFER], ["--address", "0x12"], "The address '0x12'"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, abi, flags, message):
    with pytest.raises(InputError, match=message):
        init(tmp_path / "project", abi, *flags)
    assert not (tmp_path / "project").exists()


def test_it_overwrites_nothing(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    (tmp_path / "node.toml").symlink_to("nowhere")
    with pytest.raises(InputError, match=r"has node\.toml, README\.md already"):
        init(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["README.md", "node.toml"]
    assert (tmp_path / "README.md").read_text() == "mine"
