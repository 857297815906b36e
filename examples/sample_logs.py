"""Prints generated ERC-20 transfers, to try the command line without a node or an export.

python examples/sample_logs.py > logs.jsonl
"""

import json

from demo import branch

if __name__ == "__main__":
    for clock, logs in branch("a", None, range(1, 101)):
        for log in logs:
            row = {
                "block_number": clock.number,
                "block_timestamp": clock.timestamp,
                "log_index": log.ordinal - 1,
                "address": log.address,
                "topics": log.topics,
                "data": "0x" + log.data.hex(),
            }
            print(json.dumps(row))
