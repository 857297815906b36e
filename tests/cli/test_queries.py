"""The commands that read, copy and exchange state."""

import asyncio
import csv
import json
import signal
import subprocess
from decimal import Decimal

import pytest

import shardstore
from shardstore import Clock, DuplicateBlockError, Store
from shardstore._system.compression import zstd
from support import counting
from support.blocks import commit, contents
from support.commands import COMMAND, cli, refused, start
from support.nodes import node_process
from support.paths import shared

STORES = [Store("counts"), Store("names", "set", "string"), Store("lists", "append", "bigdecimal")]
TRICKY = [
    "=1+1",
    "+1",
    "-1",
    "@a",
    "0012",
    "1e5",
    "12:30",
    "TRUE",
    "Mar-1",
    "'quoted",
    "\tx",
    "a,b\n\x1b[2J",
    "0xab:1",
]


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    async def build():
        async with shardstore.open(STORES, folder) as db:
            await commit(db, 5, (0, "add", "a:1", 2**70), (0, "add", "a:2", -1), (0, "add", "b", 3))
            await commit(db, 6, *[(0, "set", text, text) for text in TRICKY], store="names")
            await commit(db, 7, (0, "append", "k", Decimal("1E-20")), (0, "append", "k", 2), store="lists")

    folder = tmp_path_factory.mktemp("state")
    asyncio.run(build())
    return folder


def test_get_scan_and_stats(state):
    before = {path: path.read_bytes() for path in state.iterdir()}
    assert cli("get", state, "counts", "a:1").stdout == f"{2**70}\n"
    assert json.loads(cli("get", state, "lists", "k", "--json").stdout)["value"] == [
        "0.00000000000000000001",
        "2",
    ]
    assert "has no key 'k'" in refused("get", state, "lists", "k", "--block", 6)
    assert "The stores are: counts, names, lists" in refused("get", state, "count", "k")
    assert "holds no shardstore state" in refused("stats", state / "nowhere")
    assert cli("scan", state, "counts", "a:", "--reverse", "--limit", 1).stdout == "a:2\t-1\n"
    assert cli("scan", state, "names", "a").stdout == "a,b\\n\\x1b[2J\ta,b\\n\\x1b[2J\n"
    stats = json.loads(cli("stats", state, "--json").stdout)
    assert (stats["head"], stats["stores"]["counts"]["keys"]) == (7, 3)
    assert "head 7, 3 can be undone" in cli("stats", state).stdout
    assert {path: path.read_bytes() for path in state.iterdir()} == before


def test_backup_and_undo(state, tmp_path):
    cli("backup", state, tmp_path)
    assert cli("verify", tmp_path).stdout == cli("verify", state).stdout
    assert "already holds state" in refused("backup", state, tmp_path)
    assert cli("undo", tmp_path, "--to", 5).stdout == "undid 2 blocks: head 5\n"
    assert cli("scan", tmp_path, "names").stdout == ""


def test_exports_keep_text_as_text(state, tmp_path):
    lines = [json.loads(line) for line in cli("export", state).stdout.splitlines()]
    assert (len(lines), lines[0]) == (4 + len(TRICKY), {"store": "counts", "key": "a:1", "value": str(2**70)})
    cli("export", state, "names", "counts", "-o", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    cells = [(row["key"], row["value"]) for row in rows if row["store"] == "names"]
    assert cells == [
        (text if text[0] == "a" or text[:2] == "0x" else "'" + text,) * 2 for text in sorted(TRICKY)
    ]
    assert rows[-2] == {"store": "counts", "key": "a:2", "value": "-1"}


@pytest.mark.parametrize("store", STORES, ids=lambda store: store.name)
@pytest.mark.parametrize("form", ["kv", "kv.zst"])
def test_a_snapshot_goes_out_and_comes_back(state, tmp_path, store, form):
    export = ["export", state, store.name, "--format", form, "-o", tmp_path / "out"]
    cli(*export)
    assert "its own folder" in refused(*export)
    snapshot = f"{store.name}={tmp_path}/out/0000000008-0000000005.{form}"
    cli("import", tmp_path / "new", snapshot, "--policy", store.policy, "--value-type", store.value_type)
    assert cli("export", tmp_path / "new").stdout == cli("export", state, store.name).stdout


async def test_a_real_snapshot_comes_along_and_indexing_goes_on(tmp_path):
    file = shared("conformance/0000000400-0000000000.kv.zst")
    wanted = json.loads(shared("conformance/0000000400-0000000000.expected.json").read_text())
    cli("import", tmp_path, f"counts={file}", "--policy", "add", "--value-type", "bigint")
    async with shardstore.open([Store("counts", "add")], tmp_path) as db:
        assert await contents(db) == {key: int(value) for key, value in wanted.items()}
        with pytest.raises(DuplicateBlockError):
            await commit(db, 399)
        await commit(db, 400, (0, "delete_prefix", ""))
        await db.undo(399)
        assert (db.head, len(await contents(db))) == (Clock(399), len(wanted))


ENTRY = b"\x0a\x0a\x0a\x01k\x12\x05set:7"


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("9-0.kv", ENTRY[:-1], "cut off"),
        ("9-0.kv.zst", zstd.compress(ENTRY * 99)[:-3], "not a whole"),
        ("9-0.kv", b"key,value\n", "not a whole"),
        ("9-0.kv", ENTRY.replace(b"7", b"x"), "entry 1, key 'k'"),
        ("9-0.partial", ENTRY, "one range"),
        ("store.kv", ENTRY, "--block"),
    ],
)
def test_a_bad_snapshot_makes_no_state(tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    options = ["--policy", "set_sum", "--value-type", "bigint"]
    assert words in refused("import", tmp_path / "new", f"s={tmp_path / name}", *options)
    assert not (tmp_path / "new").exists()


async def test_a_node_can_be_queried_watched_and_tailed(tmp_path):
    with node_process(tmp_path, counting.STORES) as node:
        tail = start(
            *COMMAND, "tail", node.address, "counts", "--first-segment", "total", stderr=subprocess.PIPE
        )
        watch = start(*COMMAND, "stats", node.address, "--watch", "--json", "--interval", 0.05)
        try:
            assert tail.stderr.readline().startswith("following")
            assert json.loads(watch.stdout.readline())["head"] is None
            async with shardstore.connect(node.address) as db:
                await counting.count_on(db, 2, lambda number: None)
            assert cli("undo", node.address, "--to", 1).stdout == "undid 1 block: head 1\n"
            assert [tail.stdout.readline() for _ in range(3)] == [
                "1\tcounts\tcreate\ttotal\t- -> 1\n",
                "2\tcounts\tupdate\ttotal\t1 -> 2\n",
                "undo 2\tcounts\tupdate\ttotal\t2 -> 1\n",
            ]
            assert any(json.loads(line)["head"] == 1 for line in watch.stdout)
            assert cli("scan", node.address, "counts", "t").stdout == "total\t1\n"
        finally:
            for process in (tail, watch):
                process.send_signal(signal.SIGINT)
                process.communicate(timeout=30)
        assert (tail.returncode, watch.returncode) == (0, 0)
    assert "cannot connect" in refused("get", node.address, "counts", "total")
