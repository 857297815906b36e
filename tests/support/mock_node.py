"""An honest JSON-RPC node for a `MockChain`, on loopback and in the test's own event loop.

A test makes it misbehave by replacing a method with a function, which may call the original.
"""

import asyncio
import json
import logging
from contextlib import contextmanager, suppress
from typing import ClassVar
from unittest.mock import patch
from weakref import WeakValueDictionary

import httpx

from shardstore import evm
from support.mock_chain import address, matches, word
from support.rpc_proxy import Reply
from support.waiting import turn


class RpcError(Exception):
    def __init__(self, code, message):
        self.body = {"code": code, "message": message}


def calls_in(body):
    return body if isinstance(body, list) else [body]


def width_of(call):
    """How many blocks a call asks logs for by range; 0 for any other call."""
    span = call["params"][0] if call["method"] == "eth_getLogs" else {}
    return int(span["toBlock"], 16) - int(span["fromBlock"], 16) + 1 if "toBlock" in span else 0


def follow(nodes, **options):
    urls = [node.url for node in nodes] if isinstance(nodes, list) else nodes.url
    return evm.follow(urls, **{"poll_seconds": 0.001} | options)


async def collect(nodes, **options):
    """All blocks up to the present head."""
    chain = (nodes[-1] if isinstance(nodes, list) else nodes).chain
    async with asyncio.timeout(60):
        return [block async for block in follow(nodes, **{"last_block": chain.head} | options)]


def warnings_in(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


@contextmanager
def without_sockets(chance):
    """Hands httpx's requests straight to the mock nodes, which is much quicker."""

    async def send(client, request, **options):
        for _ in range(chance.randrange(4)):  # so that requests overtake each other
            await turn()
        reply, content = await MockNode.serving[request.url.port].exchange(json.loads(request.content))
        if reply.hang_up:
            raise httpx.RemoteProtocolError("Server disconnected")
        return httpx.Response(reply.status, headers=reply.headers, content=content)

    with patch.object(httpx.AsyncClient, "send", send):
        yield


class MockNode:
    serving: ClassVar = WeakValueDictionary()
    tls = None

    def __init__(self, chain, *, final_depth=64, has_times=True, chain_id=1):
        self.chain = chain
        self.final_depth = final_depth
        self.has_times = has_times
        self.chain_id = chain_id
        self.requests = []
        self.logs_served = []
        self._sessions = set()

    @property
    def calls(self):
        return [call for body in self.requests for call in calls_in(body)]

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=self.tls)
        port = self._server.sockets[0].getsockname()[1]
        self.url, self.serving[port] = f"http://127.0.0.1:{port}", self
        return self

    async def __aexit__(self, *error):
        self._server.close()
        for session in self._sessions:
            session.cancel()
        await asyncio.gather(*self._sessions)

    async def _serve(self, reader, writer):
        self._sessions.add(asyncio.current_task())
        with suppress(ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError):
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                body = json.loads(await reader.readexactly(int(head.split(b"content-length:")[1].split()[0])))
                reply, content = await self.exchange(body)
                if reply.hang_up:
                    break
                fields = {**reply.headers, "content-length": len(content)}
                lines = [f"HTTP/1.1 {reply.status} Status", *(f"{name}: {fields[name]}" for name in fields)]
                writer.write("\r\n".join([*lines, "", ""]).encode() + content)
        writer.close()

    async def exchange(self, body):
        self.requests.append(body)
        reply = self.respond(body)
        await self.travel(reply)
        return reply, reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()

    async def travel(self, reply):
        await asyncio.sleep(reply.delay_seconds)

    def route(self, body):
        """For each call of a request, the chain as its backend has it."""
        return [self.chain.blocks] * len(calls_in(body))

    def respond(self, body):
        replies = []
        for call, blocks in zip(calls_in(body), self.route(body), strict=True):
            try:
                replies.append({"jsonrpc": "2.0", "id": call["id"], "result": self.answer(call, blocks)})
            except RpcError as error:
                replies.append({"jsonrpc": "2.0", "id": call["id"], "error": error.body})
        return Reply(replies if isinstance(body, list) else replies[0])

    def answer(self, call, blocks):
        if not hasattr(self, call["method"]):
            raise RpcError(-32601, "method not found")
        return getattr(self, call["method"])(blocks, *call["params"])

    def eth_chainId(self, blocks):
        return hex(self.chain_id)

    def header(self, block):
        return {
            "number": hex(block.number),
            "hash": block.hash,
            "parentHash": block.parent,
            "timestamp": hex(block.time),
            "logsBloom": f"0x{block.bloom:0512x}",
            "transactions": list(dict.fromkeys(log["transactionHash"] for log in block.logs)),
        }

    def eth_getBlockByNumber(self, blocks, tag, is_full):
        if tag.startswith("0x"):
            number = int(tag, 16)
            if number < len(blocks) and not blocks[number]:
                raise RpcError(12, f"requested epoch was a null round ({number})")
            return self.header(blocks[number]) if number < len(blocks) else None
        if tag != "latest" and self.final_depth is None:
            raise RpcError(-32602, "invalid block tag")
        number = max(0, len(blocks) - 1 - (0 if tag == "latest" else self.final_depth))
        return self.header(next(blocks[at] for at in range(number, -1, -1) if blocks[at]))

    def find(self, blocks, block_hash):
        return next((block for block in reversed(blocks) if block and block.hash == block_hash), None)

    def eth_getBlockByHash(self, blocks, block_hash, is_full):
        return (block := self.find(blocks, block_hash)) and self.header(block)

    def eth_getLogs(self, blocks, wanted):
        """Like geth, it cuts a range at its own head without a word."""
        if "blockHash" not in wanted:
            some = blocks[int(wanted["fromBlock"], 16) : int(wanted["toBlock"], 16) + 1]
        elif not (some := [self.find(blocks, wanted["blockHash"])])[0]:
            raise RpcError(-32000, "unknown block")
        addresses, topics = set(wanted.get("address", ())), wanted.get("topics", ())
        logs = [log for block in filter(None, some) for log in block.logs if matches(log, addresses, topics)]
        self.logs_served += logs
        return logs if self.has_times else [log | {"blockTimestamp": None} for log in logs]

    def eth_call(self, blocks, call, at):
        """Every function returns the contract's address plus the block's number."""
        if not (block := self.find(blocks, at["blockHash"])):
            raise RpcError(-32000, "header for hash not found")
        return word(int(call["to"], 16) + block.number)

    def _log_of(self, blocks, name):
        logs = (log for block in filter(None, blocks) for log in block.logs)
        return next((log for log in logs if log["transactionHash"] == name), None)

    def eth_getTransactionByHash(self, blocks, name):
        log = self._log_of(blocks, name)
        return log and {
            "hash": name,
            "from": address(1),
            "to": log["address"],
            "value": log["data"],
            "input": "0x",
        }

    def eth_getTransactionReceipt(self, blocks, name):
        log = self._log_of(blocks, name)
        return log and log | {"gasUsed": "0x5208", "effectiveGasPrice": "0x7"}
