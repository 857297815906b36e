"""A generated file of ERC-20 transfers."""

import json
import random
from collections import Counter

TRANSFER = "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"


def write_transfers(path, blocks=30, per_block=4, seconds=600):
    """Returns the number of transfers of each token."""
    rng, counts = random.Random(0), Counter()
    with path.open("w") as file:
        for number in range(1, blocks + 1):
            for index in range(per_block):
                token = f"0x{rng.randint(1, 5):040x}"
                counts[token] += 1
                log = {
                    "block_number": number,
                    "block_timestamp": 1_700_000_000 + number * seconds,
                    "log_index": index,
                    "transaction_index": index // 2,
                    "transaction_hash": f"0x{number * 1000 + index // 2:064x}",
                    "address": token,
                    "topics": [TRANSFER, *(f"0x{rng.randint(1, 9):064x}" for _ in range(2))],
                    "data": f"0x{rng.getrandbits(80):064x}",
                }
                print(json.dumps(log), file=file)
    return counts
