"""As much of a JSON-RPC node as following the generated chain needs."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from live_demo.chain import Block, Chain

_FINAL_DEPTH = 8


@contextmanager
def rpc_node(chain: Chain) -> Iterator[str]:
    """Yields its URL, on loopback."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            asked, blocks = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), chain.blocks
            answer = (
                [_reply(blocks, call) for call in asked] if type(asked) is list else _reply(blocks, asked)
            )
            body = json.dumps(answer).encode()
            with suppress(ConnectionError):  # the indexer has stopped
                self.send_response(200)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _reply(blocks: list[Block], call: dict[str, Any]) -> dict[str, Any]:
    start = {"jsonrpc": "2.0", "id": call["id"]}
    first = (call.get("params") or [None])[0]
    result: object
    match call["method"]:
        case "eth_chainId":
            result = hex(31337)
        case "eth_getBlockByNumber":
            number = _number(blocks, first)
            result = blocks[number].header if number < len(blocks) else None
        case "eth_getBlockByHash":
            result = (block := _by_hash(blocks, first)) and block.header
        case "eth_getLogs" if "blockHash" in first:
            if (block := _by_hash(blocks, first["blockHash"])) is None:
                return start | {"error": {"code": -32000, "message": "unknown block"}}
            result = block.logs
        case "eth_getLogs":  # the indexer's filter matches every log of this chain
            chosen = blocks[_number(blocks, first["fromBlock"]) : _number(blocks, first["toBlock"]) + 1]
            result = [log for block in chosen for log in block.logs]
        case _:
            return start | {"error": {"code": -32601, "message": "the method does not exist"}}
    return start | {"result": result}


def _number(blocks: list[Block], tag: str) -> int:
    if tag.startswith("0x"):
        return int(tag, 16)
    return max(0, len(blocks) - 1 - (0 if tag == "latest" else _FINAL_DEPTH))


def _by_hash(blocks: list[Block], wanted: str) -> Block | None:
    return next((block for block in reversed(blocks) if block.header["hash"] == wanted), None)
