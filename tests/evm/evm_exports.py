"""A generated chain, and writers that save it as each tool does."""

import ast
import csv
import io
import json
import random
import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow
import pyarrow.parquet

from shardstore import Clock, evm

Row = dict[str, Any]


class Block(NamedTuple):
    clock: Clock
    logs: list[evm.Log]


def word(number: int) -> str:
    return f"0x{number:064x}"


def generate(count: int = 12, *, seed: int = 1, first: int = 18_000_000, logs_max: int = 8) -> list[Block]:
    """Blocks with logs, a few numbers apart. Logs have 0 to 4 topics, and data of 0 to 3 words."""
    chance, blocks, number = random.Random(seed), [], first

    def some_hex(size: int) -> str:
        return "0x" + chance.randbytes(size).hex()

    for _ in range(count):
        logs, transaction, name, index = [], 0, some_hex(32), chance.randrange(2)
        for _ in range(chance.randint(1, logs_max)):
            if chance.random() < 0.5:
                transaction, name = transaction + 1, some_hex(32)
            topics = tuple(some_hex(32) for _ in range(chance.randrange(5)))
            data = chance.randbytes(32 * chance.randrange(4))
            logs.append(evm.Log(index + 1, some_hex(20), topics, data, index, transaction, name))
            index += chance.randint(1, 3)
        blocks.append(Block(Clock(number, 1_500_000_000 + 12 * number, some_hex(32)), logs))
        number += chance.choice((1, 1, 3))
    return blocks


def expected(blocks: list[Block], *, times: bool = True, hashes: bool = True) -> list[Block]:
    """What a reader must give: a parent only where it is the block just before."""
    ids = {clock.number: clock.id for clock, _ in blocks if hashes}
    return [
        Block(Clock(c.number, c.timestamp if times else None, ids.get(c.number), ids.get(c.number - 1)), logs)
        for c, logs in blocks
    ]


def etl_rows(blocks: Iterable[Block]) -> list[Row]:
    return [
        {
            "log_index": log.log_index,
            "transaction_hash": log.transaction_hash,
            "transaction_index": log.transaction_index,
            "address": log.address,
            "topics": list(log.topics),
            "block_timestamp": clock.timestamp,
            "block_number": clock.number,
            "block_hash": clock.id,
            "data": "0x" + log.data.hex(),
        }
        for clock, logs in blocks
        for log in logs
    ]


def rpc_rows(blocks: Iterable[Block], *, times: bool = True) -> list[Row]:
    return [
        {
            "address": row["address"],
            "topics": row["topics"],
            "data": row["data"],
            "blockNumber": hex(row["block_number"]),
            "blockHash": row["block_hash"],
            "transactionHash": row["transaction_hash"],
            "transactionIndex": hex(row["transaction_index"]),
            "logIndex": hex(row["log_index"]),
        }
        | ({"blockTimestamp": hex(row["block_timestamp"])} if times else {})
        for row in etl_rows(blocks)
    ]


def cryo_rows(blocks: Iterable[Block]) -> list[Row]:
    rows = without(etl_rows(blocks), "block_timestamp", "block_hash")
    for row in rows:
        topics = [*row.pop("topics"), None, None, None, None]
        row |= {f"topic{at}": topics[at] for at in range(4)} | {"chain_id": 1}
    return rows


def header(clock: Clock) -> Row:
    parent = clock.parent_id or word(0)
    return {
        "number": hex(clock.number),
        "hash": clock.id,
        "parentHash": parent,
        "timestamp": hex(clock.timestamp),
    }


def without(rows: list[Row], *names: str) -> list[Row]:
    return [{name: value for name, value in row.items() if name not in names} for row in rows]


def changed(rows: list[Row], **changes: Callable[[Any], Any]) -> list[Row]:
    return [row | {name: change(row[name]) for name, change in changes.items()} for row in rows]


def renamed(rows: list[Row], rename: Callable[[str], str]) -> list[Row]:
    return [{rename(name): value for name, value in row.items()} for row in rows]


def timed(rows: list[Row], layout: str) -> list[Row]:
    return changed(rows, block_timestamp=lambda time: datetime.fromtimestamp(time, UTC).strftime(layout))


def reply(result: Any) -> Row:
    return {"jsonrpc": "2.0", "id": 1, "result": result}


def as_csv(rows: list[Row], **dialect: Any) -> str:
    text = io.StringIO()
    writer = csv.writer(text, **({"lineterminator": "\n"} | dialect))
    writer.writerow(rows[0])
    writer.writerows(
        [",".join(cell) if isinstance(cell, list) else cell for cell in row.values()] for row in rows
    )
    return text.getvalue()


def as_lines(values: Iterable[Any]) -> str:
    return "".join(json.dumps(value) + "\n" for value in values)


def as_parquet(rows: list[Row] | pyarrow.Table, **options: Any) -> bytes:
    file = io.BytesIO()
    pyarrow.parquet.write_table(
        pyarrow.Table.from_pylist(rows) if isinstance(rows, list) else rows, file, **options
    )
    return file.getvalue()


def binary(rows: list[Row]) -> list[Row]:
    return [
        {name: bytes.fromhex(v[2:]) if isinstance(v, str) else v for name, v in row.items()} for row in rows
    ]


def facts(record):
    """Unless the command line configures structlog, it renders a record as text."""
    if isinstance(record.msg, dict):
        return record.msg
    text = re.sub(r"\x1b\[\d+m", "", record.getMessage())
    pairs = re.findall(r"(\w+)=('[^']*'|\d+)", text)
    return {"event": text} | {name: ast.literal_eval(value) for name, value in pairs}


def save(folder: Path, content: str | bytes, name: str = "logs") -> Path:
    """No extension: formats are told by content."""
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read(
    folder: Path, *contents: str | bytes, address: str | None = None
) -> list[tuple[Clock, list[evm.Log]]]:
    paths = [save(folder, content, f"logs{at or ''}") for at, content in enumerate(contents)]
    return list(evm.read_logs(*paths, address=address))
