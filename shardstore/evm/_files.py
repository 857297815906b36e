"""Log files as a source of blocks."""

import csv
import json
import os
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from shardstore import Clock
from shardstore.evm._log import Log


def _number(value: Any) -> int:
    return int(value, 0) if isinstance(value, str) else int(value)


def _records(path: str | os.PathLike[str]) -> Iterator[dict[str, Any]]:
    with open(path, "rb") as file:
        start = file.read(4)
    if start == b"PAR1":
        import pyarrow.parquet

        for row in pyarrow.parquet.read_table(path).to_pylist():
            row = {name: "0x" + v.hex() if isinstance(v, bytes) else v for name, v in row.items()}
            yield row | {"topics": [row[f"topic{i}"] for i in range(4) if row[f"topic{i}"]]}
        return
    with open(path, newline="") as text:
        yield from map(json.loads, text) if start.startswith(b"{") else csv.DictReader(text)


def read_logs(*paths: str | os.PathLike[str], address: str | None = None) -> list[tuple[Clock, list[Log]]]:
    """The logs of CSV, JSON Lines and Parquet files, by block, in chain order."""
    blocks: dict[int, tuple[Clock, list[Log]]] = {}
    for path in paths:
        for row in _records(path):
            number, index = _number(row["block_number"]), _number(row["log_index"])
            time = row.get("block_timestamp")
            if isinstance(time, str):
                time = int(datetime.fromisoformat(time).replace(tzinfo=UTC).timestamp())
            topics = row["topics"]
            topics = re.findall("0x[0-9a-f]{64}", topics) if isinstance(topics, str) else topics
            contract, data = row.get("address", address), bytes.fromhex(row["data"][2:])
            place = index, _number(row["transaction_index"]), row["transaction_hash"]
            _, logs = blocks.setdefault(number, (Clock(number, time, row.get("block_hash")), []))
            logs.append(Log(index + 1, contract, tuple(topics), data, *place))
    return [(blocks[number][0], sorted(blocks[number][1])) for number in sorted(blocks)]
