"""Every form of file gives the chain that it was written from."""

import csv
import gzip
import json
import os
import random
import threading
from dataclasses import replace
from datetime import UTC, datetime

import pyarrow
import pytest
from evm_exports import (
    Block,
    as_csv,
    as_lines,
    as_parquet,
    binary,
    changed,
    cryo_rows,
    etl_rows,
    expected,
    generate,
    header,
    read,
    renamed,
    reply,
    rpc_rows,
    save,
    timed,
    without,
)

from shardstore import evm

CHAIN = generate()
ROWS = etl_rows(CHAIN)
CSV = as_csv(ROWS)
HEAD, BODY = CSV.split("\n", 1)
LINES = as_lines(ROWS)


def receipts(block):
    groups = {}
    for log in rpc_rows([block]):
        groups.setdefault(log["transactionHash"], []).append(log)
    shared = ("blockNumber", "blockHash", "transactionHash", "transactionIndex")
    return [
        {key: logs[0][key] for key in shared} | {"status": "0x1", "logs": logs} for logs in groups.values()
    ]


def etherscan(rows):
    rows = changed(rows, logIndex=lambda n: "0x" if n == "0x0" else n)
    rows = [row | {"timeStamp": row["blockTimestamp"], "gasUsed": "0x"} for row in rows]
    return {"status": "1", "message": "OK", "result": without(rows, "blockTimestamp")}


def web3(rows, prefix="0x"):
    numbers = dict.fromkeys(("blockNumber", "logIndex", "transactionIndex"), lambda text: int(text, 16))
    hashes = dict.fromkeys(("blockHash", "transactionHash", "data"), lambda text: prefix + text[2:])
    mixed = changed(rows, address=lambda text: text[:20] + text[20:].upper(), **numbers, **hashes)
    return changed(mixed, topics=lambda topics: [prefix + topic[2:] for topic in topics])


def typed(rows, **types):
    table = pyarrow.Table.from_pylist(rows)
    return pyarrow.table({name: table[name].cast(types.get(name, table[name].type)) for name in rows[0]})


DUNE = {"log_index": "index", "address": "contract_address", "block_timestamp": "block_time"}
SHUFFLED = random.Random(0).sample(ROWS, len(ROWS))
BIGQUERY = changed(timed(SHUFFLED, "%Y-%m-%d %H:%M:%S UTC"), block_number=str, log_index=str)
NOTIFICATIONS = [{"method": "eth_subscription", "params": {"result": row}} for row in rpc_rows(CHAIN)]

FORMS = {
    "csv": CSV,
    "json lines": LINES,
    "bare array": json.dumps(rpc_rows(CHAIN)),
    "reply": json.dumps(reply(rpc_rows(CHAIN)), indent=2),
    "replies on lines": as_lines(reply(rpc_rows([block])) for block in CHAIN),
    "replies end to end": "".join(json.dumps(reply(rpc_rows([block])), indent=1) for block in CHAIN),
    "batch": json.dumps([reply(rpc_rows([block])) for block in CHAIN] + [reply([])]),
    "receipts": json.dumps([receipt for block in CHAIN for receipt in receipts(block)]),
    "block receipts": json.dumps([reply(receipts(block)) for block in CHAIN]),
    "subscription": as_lines(NOTIFICATIONS),
    "web3": json.dumps(web3(rpc_rows(CHAIN))),
    "web3 without 0x": json.dumps(web3(rpc_rows(CHAIN), "")),
    "etherscan": json.dumps(etherscan(rpc_rows(CHAIN))),
    "blockscout": json.dumps(changed(rpc_rows(CHAIN), topics=lambda t: [*t, None, None, None, None][:4])),
    "bigquery json": as_lines(BIGQUERY),
    "bigquery csv": as_csv(BIGQUERY),
    "bigquery parquet": as_parquet(typed(SHUFFLED, block_timestamp=pyarrow.timestamp("s", "UTC"))),
    "dune": as_csv(renamed(ROWS, lambda name: DUNE.get(name, name))),
    "parquet of text": as_parquet(ROWS, row_group_size=7),
    "parquet of text as bytes": as_parquet(typed(ROWS, data=pyarrow.binary(), address=pyarrow.binary())),
    "parquet of categories": as_parquet(
        typed(ROWS, address=pyarrow.dictionary(pyarrow.int32(), pyarrow.string()))
    ),
    "parquet of floats": as_parquet(typed(ROWS, block_number=pyarrow.float64())),
    "parquet of decimals": as_parquet(typed(ROWS, block_number=pyarrow.decimal128(38, 9))),
    "parquet of fixed size": as_parquet(typed(binary(ROWS), address=pyarrow.binary(20))),
    "gzip csv": gzip.compress(CSV.encode()),
    "gzip in two members": gzip.compress(LINES[:999].encode()) + gzip.compress(LINES[999:].encode()),
    "gzip parquet": gzip.compress(as_parquet(ROWS)),
    "csv bom": "\ufeff" + CSV,
    "json bom": "\ufeff" + LINES,
    "csv utf-16": CSV.encode("utf-16"),
    "json utf-16 without bom": LINES.encode("utf-16-le"),
    "latin-1 note": as_csv([{"note": "caf\xe9"} | row for row in ROWS]).encode("latin-1"),
    "csv crlf": CSV.replace("\n", "\r\n"),
    "csv cr": CSV.replace("\n", "\r"),
    "csv doubled cr": CSV.replace("\n", "\r\r\n"),
    "json crlf": LINES.replace("\n", "\r\n"),
    "json blank lines": "\n" + LINES.replace("\n", "\n\n"),
    "csv no final line end": CSV.rstrip(),
    "json no final line end": LINES.rstrip(),
    "semicolons": "sep=;\n" + as_csv(ROWS, delimiter=";"),
    "tabs": as_csv(ROWS, delimiter="\t"),
    "all quoted": as_csv(ROWS, quoting=csv.QUOTE_ALL),
    "title rows": "Logs of a pool, by block\n\nExported,today\n" + CSV,
    "blank rows": HEAD + "\n,,,,,,,,\n\n" + BODY + " \n",
    "joined files": as_csv(ROWS[:9]) + "\ufeff" + as_csv(ROWS[9:]),
    "trailing delimiter": CSV.replace("\n", ",\n"),
    "data frame index": as_csv([{"": at, "index": 7} | row for at, row in enumerate(ROWS)]),
    "stray quote in a note": as_csv([{"note": "x"} | row for row in ROWS]).replace("\nx,", '\n5" disk,'),
    "upper case": CSV.upper(),
    "header in words": as_csv(renamed(ROWS, lambda name: f" {name.replace('_', ' ').title()} ")),
    "python list": as_csv(changed(ROWS, topics=repr)),
    "json list": as_csv(changed(ROWS, topics=json.dumps)),
    "numpy list over lines": as_csv(changed(ROWS, topics=lambda t: repr(t).replace(",", "\n"))),
    "postgres": as_csv(changed(ROWS, topics=lambda t: "{" + ",".join(t) + "}")).replace("0x", "\\x"),
    "whole floats": as_csv(changed(ROWS, block_number=float, log_index=float, block_timestamp=float)),
    "thousands marks": as_csv(changed(ROWS, block_number="{:,}".format)),
    "full exponent": as_csv(changed(ROWS, block_number="{:.7E}".format)),
    "milliseconds": as_csv(changed(ROWS, block_timestamp=lambda time: time * 1000)),
    "nanoseconds": as_lines(changed(ROWS, block_timestamp=lambda time: time * 10**9)),
    "iso": as_csv(timed(ROWS, "%Y-%m-%dT%H:%M:%S.000Z")),
    "month name": as_csv(timed(ROWS, "%b-%d-%Y %I:%M:%S %p +UTC")),
    "day first with dots": as_csv(timed(ROWS, "%d.%m.%Y %H:%M:%S")),
    "offset": as_csv(timed(changed(ROWS, block_timestamp=lambda t: t - 12600), "%Y/%m/%d %H:%M:%S -03:30")),
    "keys in varied order": as_lines(dict(sorted(r.items())) if r["log_index"] % 2 else r for r in ROWS),
}


@pytest.mark.parametrize("form", FORMS)
def test_form_gives_the_chain(tmp_path, form):
    assert read(tmp_path, FORMS[form]) == expected(CHAIN)


@pytest.mark.parametrize("write", [as_csv, as_lines, json.dumps, as_parquet, lambda r: as_parquet(binary(r))])
def test_cryo_columns(tmp_path, write):
    assert read(tmp_path, write(cryo_rows(CHAIN))) == expected(CHAIN, times=False, hashes=False)


def test_all_forms_at_once_give_each_log_once(tmp_path):
    assert read(tmp_path, as_parquet(binary(cryo_rows(CHAIN))), *FORMS.values()) == expected(CHAIN)


def test_headers_give_logs_their_times(tmp_path):
    untimed = rpc_rows(CHAIN, times=False)
    headers = [header(clock) for clock, _ in expected(CHAIN)]
    # The first block of an unbroken run of headers keeps its parent.
    wanted = expected(CHAIN)
    if wanted[1].clock.parent_id:
        wanted[0] = Block(replace(wanted[0].clock, parent_id=headers[0]["parentHash"]), wanted[0].logs)
    assert read(tmp_path, json.dumps([*map(reply, headers), reply(untimed)])) == wanted
    assert read(tmp_path, as_csv(headers), as_parquet(binary(cryo_rows(CHAIN)))) == wanted
    whole = list(zip(headers, map(receipts, CHAIN), strict=True))
    assert read(tmp_path, as_lines({"block": h, "receipts": some} for h, some in whole)) == wanted
    assert read(tmp_path, as_lines(h | {"transactions": some} for h, some in whole)) == wanted
    bare = [without(rpc_rows([block], times=False), "blockNumber", "blockHash") for block in CHAIN]
    assert (
        read(tmp_path, as_lines(h | {"logs": logs} for h, logs in zip(headers, bare, strict=True))) == wanted
    )


def test_times_do_not_depend_on_the_local_zone(tmp_path):
    rows = [ROWS[0] | {"block_timestamp": "2024-01-05 00:00:23"}]
    assert (
        read(tmp_path, as_csv(rows))[0][0].timestamp == datetime(2024, 1, 5, 0, 0, 23, tzinfo=UTC).timestamp()
    )


def test_address_fills_in_only_where_the_column_is_missing(tmp_path):
    pool = "0x" + "Ab" * 20
    blocks = read(
        tmp_path, as_csv(without(etl_rows(CHAIN[:1]), "address")), as_csv(etl_rows(CHAIN[1:])), address=pool
    )
    assert {log.address for log in blocks[0][1]} == {pool.lower()}
    assert blocks[1:] == expected(CHAIN)[1:]


def test_files_without_logs_add_nothing(tmp_path):
    nothing = [HEAD + "\n", "[]", json.dumps({"status": "0", "message": "No records found", "result": []})]
    nothing.append(as_parquet(pyarrow.Table.from_pylist(ROWS).slice(0, 0)))
    assert read(tmp_path, *nothing) == []
    assert read(tmp_path, "", *nothing, CSV) == expected(CHAIN)


def test_a_log_larger_than_a_chunk(tmp_path):
    clock, logs = CHAIN[0]
    blocks = [Block(clock, [logs[0]._replace(data=bytes(range(256)) * 6000)]), *CHAIN[1:]]
    rows = etl_rows(blocks)
    for content in (as_csv(rows, quoting=csv.QUOTE_ALL), as_lines(rows), json.dumps(reply(rows))):
        assert read(tmp_path, content) == expected(blocks)


def test_folders_and_globs(tmp_path):
    deep = tmp_path / "exports [2024]" / "deep"
    deep.mkdir(parents=True)
    save(deep.parent, as_csv(ROWS[:30]), "part-1.csv")
    save(deep, as_lines(ROWS[20:]), "part-2.json")
    for clutter in (".DS_Store", "_SUCCESS", "README.md"):
        save(deep, "not logs", clutter)
    (deep / "loop").symlink_to(deep.parent)
    assert list(evm.read_logs(deep.parent)) == expected(CHAIN)
    (deep / "loop").unlink()
    assert list(evm.read_logs(f"{tmp_path}/**/part-*")) == expected(CHAIN)


def test_a_source_can_be_iterated_twice_and_side_by_side(tmp_path):
    source = evm.read_logs(save(tmp_path, CSV))
    assert list(source) == expected(CHAIN)
    assert list(zip(source, source, strict=True)) == [(block, block) for block in expected(CHAIN)]


def test_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_bytes, args=(gzip.compress(CSV.encode()),), daemon=True)
    writer.start()
    assert list(evm.read_logs(pipe)) == expected(CHAIN)
    writer.join()
