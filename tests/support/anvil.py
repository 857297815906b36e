"""A real EVM node on loopback, whose chain a test writes block by block.

    with anvil() as chain:
        chain.mine([Transfer(TOKEN, ALICE, BOB, 5)], [])     # two blocks; the second is empty
        chain.reorg(2, [], [Transfer(TOKEN, BOB, ALICE, 7)])  # replaces both
        assert chain.transfers() == [Transfer(TOKEN, BOB, ALICE, 7)]

The methods block. From async code that must keep running, call them through `asyncio.to_thread`.
"""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import pytest

from support.waiting import wait_until

TRANSFER_TOPIC = "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"
GENESIS_TIME = 1_700_000_000
BLOCK_SECONDS = 12

# Emits Transfer(sender, recipient, amount), from three words of call data.
_EMITTER = (
    "0x604035600052"  # the amount goes to memory
    "602035600035"  # the recipient and the sender go on the stack
    f"7f{TRANSFER_TOPIC[2:]}"
    "60206000a300"  # LOG3 of that memory; STOP
)


class Transfer(NamedTuple):
    """Addresses are lower-case hex. A token may be any address above the precompiles, such as 0x1111…"""

    token: str
    sender: str
    recipient: str
    amount: int


class Chain:
    def __init__(self, url: str, client: httpx.Client) -> None:
        self.url = url
        self._client = client
        self._account = self.call("eth_accounts")[0]
        self._branches = 0

    def call(self, method: str, *params: Any) -> Any:
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        reply = self._client.post(self.url, json=request).json()
        if "error" in reply:
            raise RuntimeError(f"{method} failed: {reply['error']}")
        return reply["result"]

    @property
    def head(self) -> int:
        return int(self.call("eth_blockNumber"), 16)

    def hash_of(self, number: int) -> str:
        return str(self.call("eth_getBlockByNumber", hex(number), False)["hash"])

    def time_of(self, number: int) -> int:
        return int(self.call("eth_getBlockByNumber", hex(number), False)["timestamp"], 16)

    def mine(self, *blocks: Sequence[Transfer], seconds: int = BLOCK_SECONDS) -> int:
        """Adds a block for each list of transfers, `seconds` apart. Returns the new head."""
        for transfers in blocks:
            # A rollback takes away code that was set since.
            for token in {transfer.token for transfer in transfers}:
                self.call("anvil_setCode", token, _EMITTER)
            nonce = int(self.call("eth_getTransactionCount", self._account, "latest"), 16)
            for at, (token, sender, recipient, amount) in enumerate(transfers):
                data = f"0x{sender[2:]:0>64}{recipient[2:]:0>64}{amount:064x}"
                sent = {"from": self._account, "to": token, "data": data, "gas": hex(60_000)}
                self.call("eth_sendTransaction", sent | {"nonce": hex(nonce + at)})
            self.call("evm_mine", self.time_of(self.head) + seconds)
        return self.head

    def mine_empty(self, count: int) -> int:
        """Adds many empty blocks at once. Returns the new head."""
        self.call("evm_setNextBlockTimestamp", self.time_of(self.head) + BLOCK_SECONDS)
        self.call("anvil_mine", hex(count), hex(BLOCK_SECONDS))
        return self.head

    def roll_back(self, depth: int) -> int:
        """Drops the last `depth` blocks. Blocks mined afterwards have new hashes. Returns the new head."""
        self.call("anvil_rollback", depth)
        self._branches += 1
        self.call("anvil_setCoinbase", f"0x{0xC0 << 152 | self._branches:040x}")
        return self.head

    def reorg(self, depth: int, *blocks: Sequence[Transfer]) -> int:
        """Replaces the last `depth` blocks with `blocks`, which may be fewer. Returns the new head."""
        self.roll_back(depth)
        return self.mine(*blocks)

    def logs(self) -> list[dict[str, Any]]:
        """Every log of the canonical chain, as the node gives it."""
        return list(self.call("eth_getLogs", {"fromBlock": "0x0", "toBlock": "latest"}))

    def transfers(self) -> list[Transfer]:
        """Every transfer of the canonical chain, in order, decoded without shardstore."""
        return [
            Transfer(
                log["address"], *("0x" + topic[26:] for topic in log["topics"][1:]), int(log["data"], 16)
            )
            for log in self.logs()
        ]


def _program() -> str:
    installed = Path(__file__).resolve().parents[2] / ".tools" / "anvil"
    program = str(installed) if installed.exists() else shutil.which("anvil")
    if program is None:
        reason = "anvil is not installed: run scripts/install-anvil"
        if os.environ.get("CI", "").lower() == "true":
            pytest.fail(reason)
        pytest.skip(reason)
    return program


def _port(process: subprocess.Popen[bytes], output: Path) -> int:
    def announcement() -> re.Match[bytes] | None:
        assert process.poll() is None, f"anvil did not start: {output.read_text(errors='replace')[-2000:]}"
        return re.search(rb"Listening on 127\.0\.0\.1:(\d+)\n", output.read_bytes())

    return int(wait_until(announcement)[1])


@contextmanager
def anvil() -> Iterator[Chain]:
    """A new chain that holds only block 0. Without anvil the test is skipped, or fails where CI=true."""
    options = f"--host 127.0.0.1 --port 0 --no-mining --order fifo --accounts 1 --timestamp {GENESIS_TIME}"
    command = [_program(), *options.split(), "--disable-block-gas-limit"]
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "output"
        with output.open("wb") as file:
            process = subprocess.Popen(
                [*command, "--cache-path", folder], stdin=subprocess.DEVNULL, stdout=file, stderr=file
            )
        try:
            with httpx.Client(trust_env=False, verify=False, timeout=60) as client:
                yield Chain(f"http://127.0.0.1:{_port(process, output)}", client)
        finally:
            process.kill()
            process.wait()
