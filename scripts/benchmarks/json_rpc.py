"""The HTTP side of the mock JSON-RPC nodes."""

import json
import socket
from abc import ABC, abstractmethod
from typing import Any

import uvicorn


def word(value: int) -> str:
    return f"0x{value:064x}"


class JsonRpcServer(ABC):
    """An ASGI application."""

    @abstractmethod
    def answer(self, method: str, params: list[Any]) -> str:
        """The reply's `result` or `error` member, as JSON text."""

    def serve(self) -> None:
        listener = socket.create_server(("127.0.0.1", 0))
        print(f"serving http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
        # Closing an idle connection can meet a busy client's next request.
        config = uvicorn.Config(self, lifespan="off", log_level="error", timeout_keep_alive=3600)
        uvicorn.Server(config).run([listener])

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        content, has_more = b"", True
        while has_more:
            message = await receive()
            content, has_more = content + message.get("body", b""), message.get("more_body", False)
        body = json.loads(content)
        replies = ",".join(
            f'{{"jsonrpc":"2.0","id":{call["id"]},{self.answer(call["method"], call["params"])}}}'
            for call in (body if isinstance(body, list) else [body])
        )
        reply = (f"[{replies}]" if isinstance(body, list) else replies).encode()
        await send(
            {
                "type": "http.response.start",
                "status": 200,
                "headers": [(b"content-length", b"%d" % len(reply))],
            }
        )
        await send({"type": "http.response.body", "body": reply})
