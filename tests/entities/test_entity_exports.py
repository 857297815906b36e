"""`export` of entities and stores, to Parquet, CSV and JSON Lines."""

import asyncio
import csv
import io
import json
import math
import random
import subprocess
import tracemalloc
from contextlib import closing
from decimal import Decimal
from typing import NamedTuple

import pyarrow
import pyarrow.parquet
import pytest

import shardstore
from shardstore import Clock, Entity, Int64, Pipeline, Store
from shardstore._api.sheets.sheet import sheet_of
from shardstore._model.entities.layout import EntityLayout
from shardstore._model.entities.rows import entity_rows
from support.commands import COMMAND, cli, environment, refused


class Token(NamedTuple):
    symbol: str | None
    decimals: Int64
    listed: bool
    logo: bytes
    share: float
    holders: tuple[int, ...]


TEXTS = ["=1+1", "-2", "007", "1e5", "MAR1", "true", "@x", "\tx", 'a,"b"\r\nc', "\0", "'q", "plain", "0xab"]

pipeline = Pipeline()
pipeline.entity("token", "token:{id:int}", fields=["tokens"], columns={"=usd": ("volumes", "usd")})
pipeline.entity("name", "name:{text}", columns={"value": "names"})
pipeline.entity("twice", "twice:{id:int}", columns={"usd": "volumes"})
pipeline.entity("typo", "volume:{id}", columns={"usd": "volumes"})


@pipeline.store("set", Token)
def tokens(out):
    out.set(0, "token:10", Token("TEN", 18, True, b"\0\xff", 0.1, (1, 2**70)))
    out.set(0, "token:9", Token(None, 6, False, b"", -0.5, ()))


@pipeline.store("add", "bigdecimal")
def volumes(clock, out):
    out.add(0, "token:010:usd", Decimal("0.000000000000000000000000000001"))
    out.add(0, "token:-1:usd", -(10**400))
    out.add_many(0, ["twice:1", "twice:01", *(f"volumes:{number}" for number in range(1000))], 1)


@pipeline.store("set", "string")
def names(out):
    for text in TEXTS:
        out.set(0, f"name:{text}", text)


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    async def index():
        async with shardstore.open(pipeline.stores, folder) as db:
            await pipeline.run(db, [(Clock(1), []), (Clock(2), [])])

    folder = tmp_path_factory.mktemp("state")
    asyncio.run(index())
    return folder


def piped(*arguments):
    return subprocess.run(
        [*COMMAND, "export", *arguments], env=environment(), capture_output=True, timeout=60
    )


def test_an_entity_as_parquet_has_typed_columns_in_the_order_of_its_key(state, tmp_path):
    cli("export", state, "token", "-o", tmp_path / "token.parquet")
    table = pyarrow.parquet.read_table(tmp_path / "token.parquet")
    assert {name: (str(table[name].type), table[name].to_pylist()) for name in table.column_names} == {
        "id": ("int64", [-1, 9, 10]),
        "symbol": ("string", [None, None, "TEN"]),
        "decimals": ("int64", [None, 6, 18]),
        "listed": ("bool", [None, False, True]),
        "logo": ("binary", [None, b"", b"\0\xff"]),
        "share": ("double", [None, -0.5, 0.1]),
        "holders": ("string", [None, "[]", f'["1","{2**70}"]']),
        "=usd": ("double", [-math.inf, None, 2e-30]),
        "=usd_exact": ("string", [str(-2 * 10**400), None, "0.000000000000000000000000000002"]),
    }


def test_to_arrow_gives_an_entity_or_a_store_at_the_block_that_was_read(state):
    with shardstore.read(state, block=1) as read:
        assert read.to_arrow("token")["=usd"].to_pylist() == [-math.inf, None, 1e-30]
        assert read.to_arrow("name").to_pylist() == [{"text": text, "value": text} for text in sorted(TEXTS)]
        (_, nine) = read.to_arrow(pipeline["tokens"]).to_pylist()
        assert (nine["key"], json.loads(nine["value"])["decimals"]) == ("token:9", 6)
        with pytest.raises(shardstore.InputError, match="no store or entity 'tokn'"):
            read.to_arrow("tokn")


def test_a_store_as_parquet_goes_through_a_pipe_and_takes_a_block_and_a_prefix(state):
    done = piped(state, "volumes", "--format", "parquet", "--block", "1", "--prefix", "twice:")
    assert pyarrow.parquet.read_table(pyarrow.BufferReader(done.stdout)).to_pylist() == [
        {"key": key, "value": 1.0, "value_exact": "1"} for key in ("twice:01", "twice:1")
    ]


def test_an_entity_as_lines_is_exact(state):
    (row,) = cli("export", state, "token", "--prefix", "token:1").stdout.splitlines()
    values = [10, "TEN", 18, True, "0x00ff", 0.1, ["1", str(2**70)], None]
    assert json.loads(row) == dict(zip(["id", *Token._fields, "=usd"], values, strict=True))
    header, first, _, last = csv.reader(cli("export", state, "token", "--format", "csv").stdout.splitlines())
    assert header == ["id", *Token._fields, "'=usd"]
    assert first == ["-1", *[""] * 6, str(-2 * 10**400)]
    assert last == ["10", "TEN", "18", "true", "0x00ff", "0.1", f'["1","{2**70}"]', "0." + "0" * 29 + "2"]


def test_text_stays_text_in_a_spreadsheet(state):
    _, *rows = csv.reader(io.StringIO(piped(state, "name", "--format", "csv").stdout.decode(), newline=""))
    protected = [text if text.startswith(("a,", "plain", "0x")) else "'" + text for text in sorted(TEXTS)]
    assert rows == [[text, text] for text in protected]


def test_an_entity_that_matches_nothing_has_its_columns_and_a_warning(state, tmp_path):
    done = cli("export", state, "typo", "-o", tmp_path / "typo.parquet")
    table = pyarrow.parquet.read_table(tmp_path / "typo.parquet")
    assert (table.column_names, len(table)) == (["id", "usd", "usd_exact"], 0)
    assert done.stderr.count("no key has matched") == 1


def test_two_keys_for_one_cell_leave_no_whole_file(state, tmp_path):
    told = refused("export", state, "twice", "-o", tmp_path / "twice.parquet")
    assert "'twice:1'" in told and "'twice:01'" in told and not list(tmp_path.iterdir())
    with pytest.raises(pyarrow.ArrowInvalid):
        pyarrow.parquet.read_table(pyarrow.BufferReader(piped(state, "twice", "--format", "parquet").stdout))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--format", "parquet"], "holds one store or entity"),
        (["token", "names"], "Name it alone"),
        (["token", "--format", "kv"], "holds one store"),
        (
            ["tokn"],
            "'tokens', 'volumes', 'names'. The entities that the last run recorded are: 'token', 'name'",
        ),
    ],
)
def test_what_cannot_be_exported_is_refused(state, arguments, message):
    assert message in refused("export", state, *arguments)


def sheet_rows(layout, pages):
    with closing(sheet_of(layout, "", False)) as sheet:
        for scan in sheet.scans():
            for page in pages(scan.store.name):
                sheet.take(scan, page)
        for batch in sheet.rest():
            yield from zip(*batch, strict=True)


def test_keys_that_scan_in_another_order_still_make_whole_rows():
    rng, stores = random.Random(1), [Store(name, "add", "int64") for name in "ab"]
    entity = Entity("e", "{x}:{n:int}", columns={"a": ("a", "s"), "b": "b", "c": ("a", "t")})
    texts = ["", "a", "a1", "a~", "a\0", "é", "😀", "\uffff", "1", "01"]
    values = {
        "a": {f"{rng.choice(texts)}:{rng.randint(-12, 12)}:{rng.choice('st')}": n for n in range(200)},
        "b": {f"{rng.choice(texts)}:{rng.randint(-12, 12):03}": n for n in range(200)},
    }
    rows = sheet_rows(EntityLayout(entity, stores), lambda name: [values[name]])
    assert list(rows) == [tuple(row.values()) for row in entity_rows(entity, stores, values)]


def test_memory_does_not_grow_with_the_rows():
    layout = EntityLayout(Entity("e", "{n:int}", columns={"text": "s"}), [Store("s", "set", "string")])
    pages = ({str(100 * page + at): f"{at:50000}" for at in range(100)} for page in range(20))
    tracemalloc.start()
    try:
        assert sum(len(text) for _, text in sheet_rows(layout, lambda name: pages)) == 100_000_000
        assert tracemalloc.get_traced_memory()[1] < 30_000_000
    finally:
        tracemalloc.stop()
