"""A JSON file is refused, or every whole log that the standard library finds in it is given."""

import json
from contextlib import suppress
from typing import Any

from fuzzing.log_files import expanded, logs_of, shortened

_BARE = '"address":"$0","topics":["$2"],"data":"0x01"'
_LOG = f'{{{_BARE},"blockNumber":7,"logIndex":3}}'
_HEADER = '"number":"0x7","hash":"$3","parentHash":"$4","timestamp":9'


def seeds() -> list[bytes]:
    texts = [
        f"{_LOG}\n{_LOG.replace('7', '8')}\n",
        f'{{"jsonrpc":"2.0","result":[{_LOG},{_LOG}]}}',
        f'{{{_HEADER},"uncles":[],"receipts":[{{"from":"$1","logs":[{{{_BARE},"index":1}}]}}]}}',
        f'{{"events":[{{"logIndex":1,"address":"$0","raw":{{{_BARE}}}}}],"block":{{{_HEADER}}}}}',
        '{"topics":{"0":["$2"]},"data":{"0":"0x"},"address":{"0":"$0"},"block":{"0":7},"logIndex":{"0":3}}',
        '{"columns":["address","topic0","data","block","logIndex"],"data":[["$0","$2","0x",7,3]]}',
        json.dumps({"error": None, "data": _LOG}),
    ]
    return [shortened(text) for text in texts]


def check(data: bytes) -> None:
    text, indexes = expanded(data), set()
    logs = logs_of(text)

    def note(one: dict[str, Any]) -> dict[str, Any]:
        is_log = type(one.get("topics")) is list and type(one.get("data")) is str and "address" in one
        if is_log and type(one.get("logIndex")) is type(one.get("blockNumber")) is int:
            indexes.add(one["logIndex"])
        return one

    # Removed and orphaned logs are rightly left out.
    if logs is not None and b"emoved" not in text and text.lower().count(b"hash") < 2:
        with suppress(ValueError, RecursionError):
            json.loads(text, object_hook=note)
            if lost := indexes - {log.log_index for log in logs}:
                raise AssertionError(f"the logs with the indexes {lost} were passed over")
