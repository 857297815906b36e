"""A provider's limits and failures, on loopback, in front of a real node.

A *rule* sees each request's JSON body. It returns a `Reply` to answer in the node's place, or `None` to
pass the request on. `Proxy.forward` lets it ask the node and change the answer.
"""

import json
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import httpx


@dataclass(frozen=True)
class Reply:
    """`body` is sent as JSON unless it is bytes. With `hang_up`, nothing is sent."""

    body: Any = b""
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    delay_seconds: float = 0
    hang_up: bool = False


Rule = Callable[[Any], Reply | None]


def result(value: Any) -> Reply:
    return Reply({"jsonrpc": "2.0", "id": 1, "result": value})


def rpc_error(code: int, message: str, status: int = 200) -> Reply:
    return Reply({"jsonrpc": "2.0", "id": 1, "error": {"code": code, "message": message}}, status)


def method_of(request: Any) -> str:
    return "batch" if isinstance(request, list) else request["method"]


def range_width(request: Any) -> int:
    """How many blocks an `eth_getLogs` by range asks for; 0 for any other request."""
    if method_of(request) != "eth_getLogs" or "fromBlock" not in (span := request["params"][0]):
        return 0
    return int(span["toBlock"], 16) - int(span["fromBlock"], 16) + 1


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "Proxy"

    def handle(self) -> None:
        self.server.connections.add(self)
        try:
            # A follower that is cancelled leaves in the middle of a request.
            with suppress(ConnectionError, json.JSONDecodeError):
                super().handle()
        finally:
            self.server.connections.discard(self)

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(request)
        self.server.credentials.add((self.path, self.headers["authorization"]))
        reply = self.server.answer(request)
        if self.server.stopping.wait(reply.delay_seconds) or reply.hang_up:
            self.close_connection = True
            return
        body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.send_response(reply.status)
        for name, value in {**reply.headers, "content-length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Silent: a request's path holds the test's API key."""


class Proxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, upstream: str, client: httpx.Client) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.rules: list[Rule] = []
        self.requests: list[Any] = []
        self.credentials: set[tuple[str, str | None]] = set()
        self.connections: set[_Handler] = set()
        self.stopping = threading.Event()
        self._upstream = upstream
        self._client = client
        self._one_at_a_time = threading.Lock()

    def forward(self, request: Any) -> Any:
        return self._client.post(self._upstream, json=request).json()

    def answer(self, request: Any) -> Reply:
        with self._one_at_a_time:
            if self.stopping.is_set():
                return Reply(hang_up=True)
            replies = (rule(request) for rule in self.rules)
            return next(filter(None, replies), None) or Reply(self.forward(request))

    def stop(self) -> None:
        with self._one_at_a_time:
            self.stopping.set()
        self.shutdown()


@contextmanager
def rpc_proxy(upstream: str, *rules: Rule) -> Iterator[Proxy]:
    with httpx.Client(trust_env=False, verify=False, timeout=60) as client, Proxy(upstream, client) as proxy:
        proxy.rules += rules
        thread = threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True)
        thread.start()
        try:
            yield proxy
        finally:
            proxy.stop()
            thread.join()
