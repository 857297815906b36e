"""How far the contract calls of different blocks overlap, against a slow mock node."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import shardstore
from benchmarks.harness import Bench, check, on_loop, timed
from shardstore import Clock, Pipeline, Writer, evm

_REQUEST_SECONDS = 0.2
_CALLS_IN_BLOCK = 10

pipeline = Pipeline()


@pipeline.map
async def answers(events: list[str], chain: evm.Chain) -> list[int]:
    """One call after another, so only blocks can overlap."""
    return [await chain.call(contract, "value() returns (uint256)") for contract in events]


@pipeline.store("add", "bigint")
def sums(answers: list[int], out: Writer[int]) -> None:
    out.add(0, "total", sum(answers))


class _SlowNode(BaseHTTPRequestHandler):
    """A call gives the contract's address. A request takes the same time however many calls it holds."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        time.sleep(_REQUEST_SECONDS)
        reply = json.dumps(list(map(_answer, body)) if isinstance(body, list) else _answer(body)).encode()
        self.send_response(200)
        self.send_header("content-length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, format: str, *args: Any) -> None:
        """Silent."""


def _answer(call: dict[str, Any]) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": call["id"], "result": f"0x{call['params'][0]['to'][2:]:0>64}"}


@contextmanager
def _slow_node() -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), _SlowNode) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


async def _seconds(url: str, blocks: int) -> float:
    contracts = [f"0x{number:040x}" for number in range(blocks * _CALLS_IN_BLOCK)]
    source = [(Clock(at, id=f"0x{at:064x}"), contracts[at::blocks]) for at in range(blocks)]
    async with shardstore.open(pipeline.stores) as db:
        with timed() as timing:
            await pipeline.run(db, source, rpc=url)
        check(await db["sums"].get("total") == sum(range(len(contracts))), "the calls gave other answers")
    return timing.seconds


def overlapping_calls(bench: Bench) -> None:
    blocks = bench.sized(200, least=5)
    calls = blocks * _CALLS_IN_BLOCK
    bench.heading(f"{calls:,} contract calls of {_REQUEST_SECONDS * 1000:.0f} ms, over {blocks} blocks")
    with _slow_node() as url:
        (seconds,) = bench.in_turns({"run": on_loop(_seconds, url, blocks)}).values()
    bench.report("the whole run", seconds, "s", most=10)
    bench.report("against one call at a time", calls * _REQUEST_SECONDS / seconds, "times as fast")
