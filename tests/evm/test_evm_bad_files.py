"""A damaged or ambiguous file gets one error that names the file, the row and the cause."""

import gzip
import json
import pickle
import random
import subprocess
import sys

import pytest
from evm_exports import (
    as_csv,
    as_lines,
    as_parquet,
    binary,
    cryo_rows,
    etl_rows,
    generate,
    read,
    reply,
    rpc_rows,
    save,
    without,
    word,
)

from shardstore import evm
from shardstore.errors import InputError
from shardstore.evm._files import json_text, lines, runs

CHAIN = generate()
ROWS = etl_rows(CHAIN)
CSV = as_csv(ROWS)
TRANSFERS = [row | {"topics": [word(1)], "data": word(2) + "00" * 32} for row in ROWS]


def third(rows=ROWS, **cells):
    return [*rows[:2], rows[2] | cells, *rows[3:]]


BAD_CELLS = [
    ("block_number", "1.8E+07", "rounded"),
    ("block_number", "-5", "whole number"),
    ("block_number", "12.5", "whole number"),
    ("block_number", "1_0", "whole number"),
    ("block_number", str(2**63), "whole number"),
    ("block_number", "9" * 5000, "whole number"),
    ("block_number", "", "missing"),
    ("log_index", "1.000", "decimal mark"),
    ("log_index", "", "missing"),
    ("transaction_index", "#REF!", "whole number"),
    ("block_timestamp", "1.716E+09", "rounded"),
    ("block_timestamp", "05/01/2024 00:00:23", "day or the month"),
    ("block_timestamp", "2024-01-05 00:00", "lost its seconds"),
    ("block_timestamp", "2024-01-05", "full date and time"),
    ("block_timestamp", "2024-02-30 00:00:00", "full date and time"),
    ("block_timestamp", "2024-01-05 00:00:23 EST", "full date and time"),
    ("block_timestamp", "45296.0765", "day number"),
    ("address", "0x1234", "4 hex digits, not 40"),
    ("address", "1.2E+47", "is a number"),
    ("address", "0x" + "g" * 40, "not hex"),
    ("address", "x0" + "1" * 40, "not hex"),
    ("address", "", "missing"),
    ("block_hash", word(1)[:-1], "63 hex digits"),
    ("data", "0x123", "odd number"),
    ("data", "0x12 34", "not hex"),
    ("data", "100000", "is a number"),
    ("topics", [word(1), word(2)[:20] + "..."], "not hex"),
    ("topics", [word(1)] * 5, "at most 4"),
]


@pytest.mark.parametrize(("field", "cell", "cause"), BAD_CELLS, ids=lambda value: str(value)[:24])
def test_bad_cell(tmp_path, field, cell, cause):
    rows = third(**{field: cell})
    as_text = [{name: v if isinstance(v, list) else str(v) for name, v in row.items()} for row in rows]
    for content, where in [
        (as_csv(rows), "line 4"),
        ("title\n\n" + as_csv(rows), "line 6"),
        (as_lines(rows), "line 3"),
        (json.dumps(reply(rows)), r"line 1 \(log 3 from there on\)"),
        (as_parquet(as_text), "row 3"),
    ]:
        with pytest.raises(InputError, match=f"logs, {where}: {field} .*{cause}") as caught:
            read(tmp_path, content)
        assert len(str(caught.value)) < 400 + len(str(tmp_path))


BAD_FILES = {
    "empty": ("\n", "logs: the file is empty"),
    "html": ("<html>502 Bad Gateway</html>", "logs: the file starts with '<html>502"),
    "no header": (CSV.split("\n", 1)[1], "Add the header"),
    "zip": (b"PK\x03\x04abc", "zip archive"),
    "lfs": ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "no topics column": (as_csv(without(ROWS, "topics")), "line 1: there is no column for topics"),
    "no topic1 column": (as_csv(without(cryo_rows(CHAIN), "topic1")), "no column for topic1"),
    "no index in parquet": (as_parquet(without(ROWS, "log_index")), "logs: there is no column for log_index"),
    "no address column": (as_csv(without(ROWS, "address")), "line 2: .*address= or --address"),
    "column twice": (as_csv([row | {"Data": "0x"} for row in ROWS]), "data is there twice"),
    "no data key": (as_lines(ROWS[:2] + without(ROWS[2:], "data")), "line 3: the log has no data"),
    "one log without address": (json.dumps(ROWS[:2] + without(ROWS[2:], "address")), "log 3 .*address"),
    "gap in topics": (
        as_csv(third(cryo_rows(CHAIN), topic0=None, topic1=word(1))),
        "line 4: topic0 is missing",
    ),
    "short binary": (as_parquet(third(binary(cryo_rows(CHAIN)), address=b"\1")), "row 3: address .* 2 hex"),
    "boolean number": (as_lines(third(log_index=True)), "line 3: log_index True"),
    "rounded json number": (as_lines(ROWS).replace("18000000", "1.8e7"), "line 1: block_number .*rounded"),
    "bad removed": (as_lines(third(removed="maybe")), "line 3: removed 'maybe'"),
    "pending log": (json.dumps(third(rpc_rows(CHAIN), blockNumber=None)), "log 3 .*pending"),
    "unquoted topics": (CSV.replace('"', ""), r"line \d+: .*Put quotes|line \d+: block_number"),
    "note at the end": (CSV + "(52 rows)\n", f"line {len(ROWS) + 2}: .*if it is a note"),
    "open quote": (CSV + '1,"0x12', f"line {len(ROWS) + 2}: a quote opens here"),
    "cut within data": (as_csv(TRANSFERS)[:-11], f"line {len(ROWS) + 1}: the file seems cut off"),
    "cut after a word": (as_csv(TRANSFERS)[:-65], f"line {len(ROWS) + 1}: the file seems cut off"),
    "cut json line": (as_lines(ROWS)[:-30], f"line {len(ROWS)}: the file is cut off"),
    "cut between logs": (json.dumps(ROWS)[:-1], "line 1: the file is cut off"),
    "broken json line": (
        as_lines(ROWS[:2]) + as_lines(ROWS[2:]).replace(",", "", 1),
        "line 3: .*not valid JSON",
    ),
    "cut gzip": (gzip.compress(CSV.encode())[:-20], "logs: the gzip data is cut off"),
    "gzip checksum": (gzip.compress(CSV.encode())[:-8] + bytes(8), "logs: the gzip data is damaged"),
    "cut parquet": (as_parquet(ROWS)[:-100], "logs: the Parquet data is cut off"),
    "rpc error": (
        as_lines(
            [reply([]), {"id": 2, "error": {"code": -32005, "message": "query returned more than 10000"}}]
        ),
        r"line 2: this is an error reply.*more than 10000 \(code -32005\)",
    ),
    "null result": (json.dumps(reply(None)), "line 1: the reply's result is null"),
    "etherscan error": (
        json.dumps({"status": "0", "message": "NOTOK", "result": "Max rate"}),
        "NOTOK: Max rate",
    ),
    "another reply": (json.dumps(reply("0x10")), "'0x10' is not a log"),
    "another object": (
        as_lines([ROWS[0], {"token": 1, "block_number": 5}]),
        "line 2: .*'token, block_number'",
    ),
    "deep arrays": ("[" * 100_000, "nested too deeply"),
    "deep objects": ('{"result":' * 100_000, "nested too deeply"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_bad_file(tmp_path, name):
    content, message = BAD_FILES[name]
    with pytest.raises(InputError, match=message) as caught:
        read(tmp_path, content)
    assert str(caught.value).startswith(str(tmp_path / "logs"))
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize(
    "write", [as_csv, as_lines, lambda rows: json.dumps(reply(rows), indent=1), as_parquet]
)
def test_random_damage_is_read_or_refused_but_never_crashes(tmp_path, write):
    chance, content = random.Random(7), write(ROWS[:6])
    whole, refused = content.encode() if isinstance(content, str) else content, 0
    for _ in range(200):
        at = chance.randrange(len(whole))
        noise = bytes([chance.choice(b'\0\n\r",:{}[]x9 \\\xff')])
        try:
            read(tmp_path, whole[:at] + noise + whole[at + chance.choice((0, 1, 1, 30)) :])
        except InputError:
            refused += 1
    assert refused > 50


@pytest.mark.parametrize("write", [as_csv, as_lines, json.dumps])
def test_a_file_cut_anywhere_never_gives_a_wrong_log(tmp_path, write):
    content = write(TRANSFERS[:6])
    logs = [log for _, some in read(tmp_path, content) for log in some]
    for size in range(len(content) - 500, len(content)):
        try:
            found = [log for _, some in read(tmp_path, content[:size]) for log in some]
        except InputError:
            continue
        assert found == logs[: len(found)]


def test_bad_arguments(tmp_path):
    path = save(tmp_path, CSV)
    (tmp_path / "empty").mkdir()
    for arguments, message in [
        ((), "at least one"),
        (([path],), "separate arguments"),
        ((tmp_path / "absent",), "absent: no such file"),
        ((f"{tmp_path}/*.csv",), "no file matches"),
        ((tmp_path / "empty",), "holds no log files"),
    ]:
        with pytest.raises(InputError, match=message):
            evm.read_logs(*arguments)
    with pytest.raises(InputError, match="address '0x12' has 2 hex digits"):
        evm.read_logs(path, address="0x12")
    source = evm.read_logs(path)
    path.unlink()
    with pytest.raises(InputError, match="logs: cannot read the file"):
        list(source)


def test_a_file_that_changes_between_the_passes(tmp_path):
    path = save(tmp_path, as_csv(etl_rows(generate(400, logs_max=60))))
    blocks = iter(evm.read_logs(path))
    next(blocks)
    save(tmp_path, CSV)
    with pytest.raises(InputError, match="logs: the file changed while it was read"):
        list(blocks)


@pytest.mark.parametrize("start", [CSV + '"', CSV, '{"data": "', '[{"a": ['])
def test_an_endless_record_is_refused(tmp_path, monkeypatch, start):
    monkeypatch.setattr(lines, "RECORD_BYTES_MAX", 2**21)
    monkeypatch.setattr(json_text, "RECORD_BYTES_MAX", 2**21)
    with pytest.raises(InputError, match="longer than 2 MiB"):
        read(tmp_path, start + "1234567," * 2**19)


def test_an_endless_block_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "BLOCK_RECORDS_MAX", 10)
    monkeypatch.setattr(runs, "PIECE_UNITS", 10)
    with pytest.raises(InputError, match="block 5 has more than 10 rows"):
        read(tmp_path, as_csv([row | {"block_number": 5} for row in ROWS]))


def test_extras_load_only_when_used_and_say_how_to_install(tmp_path):
    script = """
import sys
from shardstore import evm
from shardstore.errors import InputError
assert list(evm.read_logs(sys.argv[1]))
from shardstore.evm._function import Function
event = evm.Event("A(uint a, (int24 b, bytes4[] c) d, address indexed e, bool f, string g, bytes h, fixed i)")
assert Function("decimals() returns (uint8)").encode([]).hex() == "313ce567"
assert Function("balanceOf(address) returns (uint256)").decode(bytes(32)) == 0
assert not {"httpx", "pyarrow", "eth_abi", "structlog"} & set(sys.modules)
sys.modules.update(pyarrow=None, eth_abi=None)
from shardstore import testing
for use in (
    lambda: list(evm.read_logs(sys.argv[2])),
    lambda: Function("f(uint8) returns (bool)").encode([1]),
    lambda: testing.log(event, "0x" + "11" * 20),
):
    try:
        use()
    except InputError as error:
        print(error)
"""
    paths = save(tmp_path, CSV), save(tmp_path, as_parquet(ROWS), "other")
    done = subprocess.run(
        [sys.executable, "-c", script, *paths], capture_output=True, text=True, cwd=tmp_path
    )
    assert done.stderr == ""
    parquet, *abi = done.stdout.splitlines()
    assert 'pip install ".[parquet]"' in parquet
    assert ['pip install ".[abi]"' in error for error in abi] == [True] * 2
