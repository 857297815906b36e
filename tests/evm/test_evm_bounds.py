"""A small file that stands for a vast one is read, or refused, in bounded memory."""

import gzip
import json
import sys

import pyarrow
import pyarrow.parquet
import pytest
from evm_exports import as_csv, etl_rows, generate, save, word

from support.commands import python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the peak is read from /proc")

ROWS = 6000
CELL = b"\1" * 100_000
PREFIXES = {"store_schema": False, "use_dictionary": False, "column_encoding": {"data": "DELTA_BYTE_ARRAY"}}
_READ = """
import json, re, sys
import pyarrow.parquet
from shardstore import InputError, evm

def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1024

before = peak()
try:
    outcome = sum(len(log.data) for _, logs in evm.read_logs(sys.argv[1]) for log in logs)
except InputError as error:
    outcome = str(error)
print(json.dumps([outcome, peak() - before]))
"""


def outcome_of(path):
    """The bytes of data that the file gives, or its error."""
    outcome, mebibytes = json.loads(python("-c", _READ, path).stdout)
    assert mebibytes < 500
    return outcome


def repeated(value, count=ROWS):
    return pyarrow.DictionaryArray.from_arrays(pyarrow.array([0] * count, pyarrow.int32()), [value])


def parquet(folder, numbers, options=None, **columns):
    logs = {"block_number": numbers, "log_index": range(ROWS), "address": repeated(bytes(20))}
    logs |= {"topic0": repeated(bytes(32)), "data": repeated(CELL)}
    table = pyarrow.table(logs | columns)
    pyarrow.parquet.write_table(table, path := folder / "logs", compression="zstd", **(options or {}))
    assert path.stat().st_size < 300_000
    return path


@pytest.mark.parametrize(
    ("numbers", "options"),
    [
        (range(ROWS), {"store_schema": False}),
        (range(ROWS, 0, -1), {}),
        (range(ROWS), PREFIXES),
    ],
    ids=["sorted", "unsorted", "prefixes"],
)
def test_a_parquet_cell_that_repeats(tmp_path, numbers, options):
    assert outcome_of(parquet(tmp_path, numbers, options)) == ROWS * len(CELL)


def test_a_parquet_cell_that_repeats_within_one_block(tmp_path):
    assert "block 7 has more than 128 MiB" in outcome_of(parquet(tmp_path, [7] * ROWS))


def test_a_parquet_topic_that_repeats(tmp_path):
    topics = pyarrow.ListArray.from_arrays([0, *[ROWS] * ROWS], repeated(CELL))
    path = parquet(tmp_path, range(ROWS), {"store_schema": False}, topics=topics, data=repeated(b""))
    assert "more than logs can hold" in outcome_of(path)


CSV = as_csv(etl_rows(generate(2)))


@pytest.mark.parametrize(
    ("start", "unit", "end", "message"),
    [
        (CSV + '1,"', "ab\n", "", "never closes"),
        (CSV, "ab,", "\n", "delimiters and quotes"),
        (CSV + f'1,,,0x{"1" * 40},"', "ab ", f'",1,1,{word(1)},0x\n', "too long for a log's topics"),
        ('{"a": {', '"b": [' + "[]," * 50_000 + "0],", "", "millions of values"),
    ],
    ids=["open quote", "cells", "topics", "json values"],
)
def test_millions_of_tiny_parts(tmp_path, start, unit, end, message):
    text = start + unit * (30_000_000 // len(unit)) + end
    assert message in outcome_of(save(tmp_path, gzip.compress(text.encode(), 1)))
