"""Logs are found by their shape, wherever they are, and nothing like one is passed over in silence."""

import base64
import json
import logging
import random

import pyarrow
import pytest
from evm_exports import (
    as_csv,
    as_lines,
    as_parquet,
    binary,
    changed,
    cryo_rows,
    etl_rows,
    expected,
    facts,
    generate,
    read,
    renamed,
    reply,
    rpc_rows,
    save,
    without,
    word,
)

from shardstore import evm
from shardstore.errors import InputError
from shardstore.evm._files import content, json_text
from support.paths import shared

CHAIN = generate(6)
LOGS = rpc_rows(CHAIN)
OF_BLOCK = ("blockNumber", "blockHash", "blockTimestamp")


def head(clock):
    return {"number": clock.number, "hash": clock.id, "timestamp": clock.timestamp}


def per_block(wrap):
    """`wrap` gets each block's header, and its logs without the fields that the header has."""
    return as_lines(wrap(head(block.clock), without(rpc_rows([block]), *OF_BLOCK)) for block in CHAIN)


def in_transaction(log):
    named = {"hash": log["transactionHash"], "index": log["transactionIndex"], "from": log["address"]}
    return named | {"logs": without([log], "transactionHash", "transactionIndex")}


def graphql(log):
    transaction = {"hash": log["transactionHash"], "index": int(log["transactionIndex"], 16)}
    rest = {"account": {"address": log["address"]}, "transaction": transaction}
    return {"index": int(log["logIndex"], 16), "topics": log["topics"], "data": log["data"]} | rest


def web3js(log):
    raw = {"data": log["data"], "topics": log["topics"]}
    return without([log], *raw)[0] | {"returnValues": {"_data": 1, "data": 2, "topics": []}, "raw": raw}


def decoded(logs):
    return [log | {"event": "Ping", "args": {"values": []}} for log in without(logs, "topics", "data")]


ETHERS = [{"_type": "log"} | log for log in renamed(LOGS, lambda name: name.replace("logIndex", "index"))]
COVALENT = {
    "address": "sender_address",
    "topics": "raw_log_topics",
    "data": "raw_log_data",
    "log_index": "log_offset",
    "transaction_index": "tx_offset",
    "block_timestamp": "block_signed_at",
}
COLUMNS = {name: [log[name] for log in LOGS] for name in LOGS[0]}
STRANGER = {"number": 19_000_000, "hash": word(1), "parentHash": word(2), "timestamp": 5, "transactions": []}
FILTER = {"address": LOGS[0]["address"], "topics": [word(1)], "fromBlock": "0x1"}


def printed(text):
    return repr(bytes.fromhex(text[2:]))


WRAPPED = {
    "events of a header": per_block(lambda header, logs: header | {"events": logs}),
    "receipts of a header": per_block(
        lambda header, logs: header | {"transactionReceipts": [{"logs": logs}]}
    ),
    "data of a header": per_block(lambda header, logs: header | {"data": {"found": logs}}),
    "a receipt beside its block": per_block(
        lambda header, logs: {"receipt": {"logs": logs}, "block": header}
    ),
    "a header under any name": per_block(lambda header, logs: {"emitted": logs, "b": header}),
    "a header within a block": per_block(lambda header, logs: {"block": {"header": header}, "logs": logs}),
    "transactions above logs": per_block(lambda h, logs: h | {"txs": list(map(in_transaction, logs))}),
    "graphql": per_block(
        lambda h, logs: {"event": {"data": {"block": h | {"logs": list(map(graphql, logs))}}}}
    ),
    "uncles and the latest block": per_block(
        lambda header, logs: header | {"uncles": [STRANGER], "latest": {"header": STRANGER}, "logs": logs}
    ),
    "failed traces": per_block(
        lambda header, logs: header | {"traces": [{"error": "Reverted", "result": None}], "logs": logs}
    ),
    "an envelope's own time and head": json.dumps(
        {"blockNumber": 5, "timestamp": 9, "page": {"items": LOGS}}
    ),
    "the request beside its reply": json.dumps({"request": {"params": [FILTER]}, "response": reply(LOGS)}),
    "the filter around its logs": json.dumps(FILTER | {"logs": LOGS, "error": False}),
    "a queue's topics": json.dumps({"topics": ["chain.logs"], "data": {"logs": LOGS}, "result": "ok"}),
    "a log's own text": json.dumps([log | {"original": json.dumps(log)} for log in LOGS]),
    "twins, and a trace's copies of both": json.dumps(
        {"logs": LOGS + LOGS, "calls": [{"logs": without(LOGS, "logIndex")} for _ in range(2)]}
    ),
    "json in a string": as_lines({"id": at, "body": json.dumps({"log": log})} for at, log in enumerate(LOGS)),
    "capitalised json in a string": per_block(
        lambda h, logs: h | {"body": json.dumps(logs).replace("topics", "Topics")}
    ),
    "a list within a log": json.dumps([LOGS[0] | {"topics": ",".join(LOGS[0]["topics"]), "next": LOGS[1:]}]),
    "a repeated key": f'{{"logs": {json.dumps(LOGS[:5])}, "logs": {json.dumps(LOGS[5:])}}}',
    "an empty page": as_lines({"data": {"items": page}} for page in (LOGS, [])),
    "a deployment": json.dumps({"args": [FILTER["address"], [], "name"], "receipt": {"logs": LOGS}}),
    "ethers": json.dumps(ETHERS),
    "ethers on lines": as_lines(ETHERS),
    "ethers as csv": as_csv(ETHERS),
    "ethers' receipts": as_lines(
        {"_type": "receipt", "index": 9, "to": None, "logs": [log]} for log in ETHERS
    ),
    "web3.js": json.dumps({"events": {str(at): web3js(log) for at, log in enumerate(LOGS)}}),
    "decoded beside raw": json.dumps({"logs": decoded(LOGS), "receipt": {"rawLogs": LOGS}}),
    "a trace's copies": json.dumps(
        {"logs": LOGS, "calls": [{"logs": without(LOGS, "logIndex", "blockNumber")}]}
    ),
    "covalent": json.dumps({"items": renamed(etl_rows(CHAIN), lambda name: COVALENT.get(name, name))}),
    "blockscout": json.dumps({"items": changed(ETHERS, address=lambda address: {"hash": address})}),
    "maps of columns": json.dumps({name: dict(enumerate(cells)) for name, cells in COLUMNS.items()}),
    "lists of columns": json.dumps(COLUMNS),
    "a map of rows": json.dumps(dict(enumerate(LOGS))),
    "names beside rows": json.dumps({"columns": list(LOGS[0]), "data": [list(log.values()) for log in LOGS]}),
    "printed bytes": as_csv(
        changed(
            LOGS,
            data=printed,
            blockHash=lambda text: f"HexBytes('{text}')",
            topics=lambda topics: f"[{', '.join(map(printed, topics))}]",
        )
    ),
    "parquet of blocks": as_parquet(
        [head(block.clock) | {"logs": without(rpc_rows([block]), *OF_BLOCK)} for block in CHAIN]
    ),
    "parquet of blocks with json": as_parquet(
        [head(block.clock) | {"payload": json.dumps(rpc_rows([block]))} for block in CHAIN]
    ),
    "parquet of blocks with json as bytes": as_parquet(
        [head(block.clock) | {"payload": json.dumps(rpc_rows([block])).encode()} for block in CHAIN]
    ),
}


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("name", WRAPPED)
def test_wrapped_logs_give_the_chain_without_a_warning(tmp_path, caplog, monkeypatch, name, is_large):
    if is_large:
        for module in (content, json_text):
            monkeypatch.setattr(module, "CHUNK_BYTES", 700)
    assert read(tmp_path, WRAPPED[name]) == expected(CHAIN)
    assert not caplog.records


def test_logs_in_random_wrappers_are_all_found(tmp_path):
    chance = random.Random(0)
    keys = ["data", "result", "items", "events", "x", "receipt", "block", "params", "logs", "txs", "0"]

    def wrapped(logs, depth):
        if not depth or len(logs) < 2:
            return logs
        cut = chance.randrange(1, len(logs))
        parts = [wrapped(part, depth - 1) for part in (logs[:cut], logs[cut:])]
        extra = chance.choice(
            ({}, {"id": 1, "note": "topics"}, {"timestamp": 3}, {"abi": [{"name": "data"}]})
        )
        return (
            parts if chance.random() < 0.3 else extra | dict(zip(chance.sample(keys, 2), parts, strict=True))
        )

    for _ in range(100):
        assert read(tmp_path, json.dumps(wrapped(LOGS, 5))) == expected(CHAIN)


HEADER, (LOG, *_) = head(CHAIN[0].clock), LOGS
WHOLE = LOG | {"topics": [word(1)]}
(TWIN,) = without([WHOLE], "logIndex")


def in_base64(text):
    return base64.b64encode(bytes.fromhex(text[2:]) if text.startswith("0x") else text.encode()).decode()


REFUSED = {
    "a twin without an index": (HEADER | {"events": [WHOLE, TWIN]}, "no log_index"),
    "a twin in another receipt": ({"receipts": [{"logs": [WHOLE]}, {"logs": [TWIN]}]}, "no log_index"),
    "a twin in a map of rows": ({"events": {"0": WHOLE, "1": TWIN}}, "no log_index"),
    "two copies of one log": ({"logs": [WHOLE], "calls": [{"logs": [TWIN]}] * 2}, "no log_index"),
    "a twin of another block": ({"logs": [WHOLE], "more": [TWIN | {"blockNumber": 5}]}, "no log_index"),
    "a twin of another transaction": (
        {"logs": [WHOLE], "more": [TWIN | {"transactionHash": word(5)}]},
        "no log_index",
    ),
    "no names, and more fields": (HEADER | {"events": [[3, "0x", [word(1)], LOG["address"]]]}, "no names"),
    "fields in base64": (
        HEADER | {"found": [{"topics": [in_base64(word(1))], "data": "AA==", "address": "A" * 27 + "="}]},
        "no log_index",
    ),
    **{
        f"json in base64, after {spaces} spaces": (
            HEADER | {"payload": in_base64(" " * spaces + json.dumps([WHOLE]))},
            "holds logs, but is not JSON",
        )
        for spaces in range(3)
    },
    "no index": (HEADER | {"events": without([LOG], "logIndex")}, "the log has no log_index"),
    "no data": (HEADER | {"events": without([LOG], "data")}, "the log has no data"),
    "no names": (HEADER | {"events": [[LOG["address"], [word(1)], "0x"]]}, "no names for its fields"),
    "python text": (HEADER | {"events": repr([LOG | {"topics": [word(1)]}])}, "holds logs, but is not JSON"),
    "only decoded": ({"logs": decoded([LOG])}, "is not a log"),
    "a null receipt": ({"block": HEADER, "receipt": None}, "receipt is null"),
    "null receipts": (HEADER | {"transactionReceipts": None}, "receipts is null"),
    "a null among receipts": (HEADER | {"txReceipts": [{"logs": [LOG]}, None]}, "one of txreceipts is null"),
    "python text with bytes": (HEADER | {"events": repr([{"topics": [bytes(32)]}])}, "is not JSON"),
    "no index, beside a log with other topics": (
        HEADER | {"events": [LOG, *without([LOG | {"topics": [word(77)]}], "logIndex")]},
        "no log_index",
    ),
    "an envelope's number against its header's": (
        {"number": 77, "block": HEADER, "logs": without([LOG], *OF_BLOCK)},
        "no block_number",
    ),
    "an error within": ({"block": HEADER, "x": {"jsonrpc": "2.0", "error": {"message": "busy"}}}, "busy"),
    "graphql's errors": ({"data": {"logs": [LOG]}, "errors": [{"message": "timed out"}]}, "timed out"),
    "two blocks beside": (
        {"blockA": HEADER, "blockB": STRANGER, "events": without([LOG], *OF_BLOCK)},
        "no block_number",
    ),
    "an error for receipts": (HEADER | {"txReceipts": {"error": {"message": "busy"}}}, "busy"),
    "another block beside": (
        {"guard": {"block_number": 9, "hash": word(1), "timestamp": 5}, "logs": without([LOG], *OF_BLOCK)},
        "no block_number",
    ),
    "a row number": ([{"index": 0} | without([LOG], "logIndex")[0]], "no log_index"),
    "ragged columns": (COLUMNS | {"data": COLUMNS["data"][1:]}, "differ in length"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_resembles_a_log_and_cannot_be_read_is_refused(tmp_path, name):
    value, message = REFUSED[name]
    with pytest.raises(InputError, match=f"logs, line 1.*{message}"):
        read(tmp_path, json.dumps(value))


def test_decoded_logs_beside_a_header_draw_one_warning(tmp_path, caplog):
    text = per_block(lambda header, logs: header | {"transfers": decoded(logs), "logs": logs[:1]})
    assert [len(logs) for _, logs in read(tmp_path, text)] == [1] * len(CHAIN)
    (record,) = caplog.records
    assert record.levelno == logging.WARNING
    said = facts(record)
    assert "no field named topics" in said["event"]
    assert (said["count"], said["first"][-12:]) == (len(LOGS) - len(CHAIN), "logs, line 1")


FORGED = json.dumps(WHOLE | {"logIndex": "0x777"})
PASSED_OVER = {
    "text in a log": [LOG | {"next": FORGED}],
    "text in a log's arguments": [LOG | {"args": {"name": FORGED}}],
    "text in the text of a log": [LOG | {"next": json.dumps({"body": FORGED})}],
    "text without an index in a log": [LOG | {"next": json.dumps(TWIN | {"data": "0x77"})}],
    "an error as text in a log": [LOG | {"next": json.dumps({"jsonrpc": "2.0", "error": "no topics"})}],
    "an encoded row among logs": HEADER | {"events": [LOG, word(1) + "00" * 60]},
    "base64 in a log": [LOG | {"next": in_base64(FORGED)}],
    "encoded rows": HEADER | {"logs": [LOG], "events": [in_base64(word(1) + "00" * 60)]},
    "one encoded list": HEADER | {"logs": [LOG], "rawLogs": word(1) + "00" * 60},
    "flat tuples": HEADER | {"logs": [LOG], "events": [[LOG["address"], word(1), "0x"]]},
    "tuples under any name": HEADER | {"logs": [LOG], "x": [[LOG["address"], [word(1)], "0x77", 3]]},
}


@pytest.mark.parametrize("name", PASSED_OVER)
def test_what_may_be_a_log_in_another_form_draws_a_warning_and_is_not_given(tmp_path, caplog, name):
    assert [len(logs) for _, logs in read(tmp_path, json.dumps(PASSED_OVER[name]))] == [1]
    assert [facts(record)["count"] for record in caplog.records] == [1]


def test_topics_under_an_unknown_name_draw_a_warning(tmp_path, caplog):
    read(
        tmp_path,
        json.dumps(HEADER | {"logs": [LOG], "more": [{"eventTopics": [word(1)], "eventData": "0x"}]}),
    )
    assert [facts(record)["count"] for record in caplog.records] == [1]


def test_an_envelopes_time_is_not_the_blocks(tmp_path):
    text = json.dumps({"timestamp": 1_800_000_000, "result": rpc_rows(CHAIN, times=False)})
    assert read(tmp_path, text) == expected(CHAIN, times=False)


def test_decoded_logs_in_a_parquet_of_blocks_draw_a_warning(tmp_path, caplog):
    read(tmp_path, as_parquet([HEADER | {"transfers": without([LOG], "topics")}]))
    assert facts(caplog.records[0])["count"] == 1


@pytest.mark.parametrize("log", [{"topics": [word(1)]}, {"Topics": [word(1)]}, LOG | {"topics": []}])
def test_a_csv_of_blocks_with_logs_in_a_cell_is_refused(tmp_path, log):
    with pytest.raises(InputError, match="line 2: a cell of this block holds logs"):
        read(tmp_path, as_csv([HEADER | {"logs": json.dumps([log])}]))


def test_two_stray_quotes_do_not_swallow_the_rows_between_them(tmp_path):
    rows = [row | {"note": "x"} for row in cryo_rows(CHAIN)]
    rows[1]["note"], rows[5]["note"] = "<a", "b>"
    with pytest.raises(InputError, match="line 3: a quote opens here and takes in the rows"):
        read(tmp_path, as_csv(rows).replace("<", '"').replace(">", '"'))


def test_lines_may_mix_both_forms_of_topics(tmp_path):
    rows = [
        cryo | {"topics": etl["topics"]} for cryo, etl in zip(cryo_rows(CHAIN), etl_rows(CHAIN), strict=True)
    ]
    text = as_lines([*without(rows[:9], "topics"), *rows[9:]])
    assert read(tmp_path, text) == expected(CHAIN, times=False, hashes=False)


@pytest.mark.parametrize("write", [as_csv, as_lines, json.dumps, as_parquet])
@pytest.mark.parametrize("names", [["block_number"], ["address"], ["block_number", "topic0"]])
def test_folders_give_the_columns_that_they_are_named_by(tmp_path, write, names):
    rows = [row | {"topic0": row["topic0"] or word(1)} for row in cryo_rows(CHAIN)]
    for at, row in enumerate(rows):
        folder = tmp_path.joinpath("parts", "date=2024-01-05", *(f"{name}={row[name]}" for name in names))
        folder.mkdir(parents=True, exist_ok=True)
        save(folder, write(without([row], *names)), f"part{at}")
    assert list(evm.read_logs(tmp_path / "parts")) == read(tmp_path, as_csv(rows))


def test_a_folders_name_never_overrides_a_column(tmp_path):
    (folder := tmp_path / "block_number=18000000" / "address=usdc").mkdir(parents=True)
    for write in (as_csv, as_lines, json.dumps, as_parquet):
        assert read(folder, write(etl_rows(CHAIN))) == expected(CHAIN)


@pytest.mark.parametrize("size", [4, 8, 32])
def test_parquet_numbers_as_big_endian_bytes(tmp_path, size):
    def packed(number):
        return number.to_bytes(size)

    headers = changed(binary([head(clock) for clock, _ in CHAIN]), timestamp=packed)
    logs = changed(binary(cryo_rows(CHAIN)), block_number=packed, log_index=packed)
    assert read(tmp_path, as_parquet(headers), as_parquet(logs)) == expected(CHAIN)
    assert read(tmp_path, as_parquet(changed(binary(etl_rows(CHAIN)), block_timestamp=packed))) == expected(
        CHAIN
    )


def test_parquet_digits_in_a_binary_column_are_not_taken_for_big_endian(tmp_path):
    def digits(number):
        return b"%d" % number

    assert read(tmp_path, as_parquet(changed(etl_rows(CHAIN), block_timestamp=digits))) == expected(CHAIN)
    with pytest.raises(InputError, match="row 1: log_index"):
        read(tmp_path, as_parquet(pyarrow.Table.from_pylist(changed(etl_rows(CHAIN), log_index=digits))))


def test_each_shared_layout_holds_its_one_log():
    layouts = list(shared("data/layouts").iterdir())
    assert len(layouts) >= 10
    for path in layouts:
        ((clock, (log,)),) = evm.read_logs(path)
        found = clock.number, log.log_index, log.address, log.topics[0], log.data
        assert found == (7, 3, "0x" + "11" * 20, word(0xAA), (5).to_bytes(32)), path
