"""Runs a chain on this machine, to try a live node without a provider. docs/tutorial.md uses it.

    python examples/local_chain.py [--port 8545]

The node is anvil, from PATH or from scripts/install-anvil. Each second it gets a block with a transfer of the
token that `shardstore init` follows by default, and now and then a reorg. Each start makes a new chain.
"""

import argparse
import itertools
import random
import shutil
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx

TOKEN = "0x" + "70" * 20
TRANSFER_TOPIC = "ddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"
# It stands in for a token: it logs a Transfer of the sender, recipient and amount that it is called with.
TOKEN_CODE = f"0x6040355f526020355f357f{TRANSFER_TOPIC}60205fa300"
HOLDERS = range(0xA1, 0xA6)
BLOCKS_BETWEEN_REORGS, REORG_DEPTH = 10, 2


def make_blocks(client: httpx.Client, block_seconds: float) -> None:
    def call(method: str, *params: object) -> Any:
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        reply = client.post("/", json=request).json()
        if "error" in reply:
            sys.exit(f"anvil refused {method}: {reply['error']}")
        return reply["result"]

    def mine() -> None:
        call("anvil_setCode", TOKEN, TOKEN_CODE)  # a rollback may take it away
        mint = f"0x{0:064x}{random.choice(HOLDERS):064x}{random.randrange(1, 1000) * 10**18:064x}"
        nonce = call("eth_getTransactionCount", account, "latest")
        call("eth_sendTransaction", {"from": account, "to": TOKEN, "data": mint, "nonce": nonce})
        call("evm_mine")

    account = call("eth_accounts")[0]
    for number in itertools.count(1):
        if number % BLOCKS_BETWEEN_REORGS == 0:
            call("anvil_rollback", REORG_DEPTH)
            for _ in range(REORG_DEPTH):
                mine()
            print(f"reorg: the last {REORG_DEPTH} blocks were replaced", flush=True)
        mine()
        print("block", number, flush=True)
        time.sleep(block_seconds)


def url_in(output: Iterable[str]) -> str:
    """Waits for this very anvil, so that another one on the same port is never written to."""
    for line in output:
        if line.startswith("Listening on "):
            return f"http://{line.split()[-1]}"
    sys.exit("anvil did not start. If its port is taken, give another with --port.")


def main() -> None:
    parser = argparse.ArgumentParser(description="Runs a chain with transfers and reorgs, until Ctrl-C.")
    parser.add_argument("--port", type=int, default=8545)
    parser.add_argument("--block-seconds", type=float, default=1)
    options = parser.parse_args()
    anvil = shutil.which("anvil") or shutil.which(Path(__file__).resolve().parents[1] / ".tools" / "anvil")
    if anvil is None:
        sys.exit("anvil is missing. Run scripts/install-anvil, or install Foundry.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it stops anvil too
    command = [anvil, "--host", "127.0.0.1", "--port", str(options.port), "--no-mining"]
    node = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    assert node.stdout is not None
    with node, ThreadPoolExecutor(1) as thread, suppress(KeyboardInterrupt):
        try:
            url = url_in(node.stdout)
            thread.submit(deque, node.stdout, 0)  # anvil logs each request, and would block on a full pipe
            print("the chain is at", url, flush=True)
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                make_blocks(client, options.block_seconds)
        finally:
            node.terminate()


if __name__ == "__main__":
    main()
