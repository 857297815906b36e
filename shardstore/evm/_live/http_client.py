"""The HTTP client: httpx, with a lighter transport for the hosts that need no proxy.

httpx still does URLs, logins, cookies, compression and proxies, and h11 the protocol. Only httpcore's pool
is replaced. Its layers of locks and cancel scopes cost more than reading a batch of a hundred headers.
"""

import asyncio
import select
import socket
import ssl
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator
from typing import Any

import aiohappyeyeballs
import h11
import httpx

from shardstore._system.wakeup import Wakeup

_HEAD_BYTES_MAX = 100 * 1024
_PART_BYTES_MAX = 64 * 1024  # httpx unpacks each part whole, before its caller can limit the size
_IDLE_SECONDS_MAX = 4  # many servers close after 5, which could meet a request on its way
_SECONDS_BEFORE_NEXT_ADDRESS = 0.25


class HttpClient(httpx.AsyncClient):
    """It has no time-out, and no limit on connections. Its callers have both."""

    def __init__(self, is_secure: bool, idle_connections_max: int) -> None:
        # Loading the certificates takes longer than a short run. A context without any trusts nobody.
        self._tls = httpx.create_ssl_context() if is_secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._tls.set_alpn_protocols(["http/1.1"])
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=idle_connections_max)
        super().__init__(timeout=None, verify=self._tls, limits=limits)

    def _init_transport(self, *arguments: Any, **options: Any) -> httpx.AsyncBaseTransport:
        """Passing a `transport` instead would make httpx ignore the environment's proxies."""
        return _DirectTransport(self._tls)


class _DirectTransport(httpx.AsyncBaseTransport):
    def __init__(self, tls: ssl.SSLContext) -> None:
        self._tls = tls
        self._idle: dict[tuple[str, bytes, int | None], list[_Link]] = defaultdict(list)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url = request.url
        idle = self._idle[url.scheme, url.raw_host, url.port]
        while idle and not idle[-1].is_fresh():
            idle.pop().abort()
        link = idle.pop() if idle else await self._connect(url)
        try:
            link.send(request)
            while not isinstance(head := await link.next_event(), h11.Response):
                pass  # such as 100 Continue
        except BaseException:
            link.abort()
            raise
        facts = {"http_version": b"HTTP/" + head.http_version, "reason_phrase": head.reason}
        return httpx.Response(
            head.status_code, headers=head.headers.raw_items(), stream=_Body(link, idle), extensions=facts
        )

    async def _connect(self, url: httpx.URL) -> "_Link":
        loop, host, is_secure = asyncio.get_running_loop(), url.raw_host.decode(), url.scheme == "https"
        port = url.port or (443 if is_secure else 80)
        tls: dict[str, Any] = {"ssl": self._tls, "server_hostname": host} if is_secure else {}
        try:
            addresses: Any = await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
            connected = await aiohappyeyeballs.start_connection(
                addresses, happy_eyeballs_delay=_SECONDS_BEFORE_NEXT_ADDRESS
            )
            _, link = await loop.create_connection(_Link, sock=connected, **tls)
        except (OSError, UnicodeError) as error:
            raise httpx.ConnectError(str(error)) from None
        return link

    async def aclose(self) -> None:
        for idle in self._idle.values():
            while idle:
                idle.pop().abort()
        await asyncio.sleep(0)  # in which the loop closes their sockets


class _Link(asyncio.Protocol):
    """One connection, which carries one exchange at a time."""

    def __init__(self) -> None:
        self._http = h11.Connection(h11.CLIENT, max_incomplete_event_size=_HEAD_BYTES_MAX)
        self._unread: deque[Any] = deque()
        self._arrived = Wakeup()
        self._is_lost = False
        self._failure: Exception | None = None
        self._idle_since = 0.0

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.Transport = transport

    def data_received(self, data: bytes) -> None:
        if self._http.our_state is h11.IDLE:
            self.abort()  # nothing was asked, so this must not be taken for the next answer
        else:
            whole, starts = memoryview(data), range(0, len(data), _PART_BYTES_MAX)
            self._unread += [whole[start : start + _PART_BYTES_MAX] for start in starts]
            self._arrived.fire()

    def connection_lost(self, error: Exception | None) -> None:
        self._is_lost, self._failure = True, error
        self._arrived.fire()

    def send(self, request: httpx.Request) -> None:
        head = h11.Request(method=request.method, target=request.url.raw_path, headers=request.headers.raw)
        events = (head, h11.Data(request.content), h11.EndOfMessage())
        message = b"".join([self._http.send(event) or b"" for event in events])
        if not self._transport.is_closing():
            self._transport.write(message)

    async def next_event(self) -> object:
        http = self._http
        try:
            while (event := http.next_event()) is h11.NEED_DATA:
                if self._unread:
                    http.receive_data(self._unread.popleft())
                elif not self._is_lost:
                    await self._arrived.wait()
                elif self._failure is not None:
                    raise httpx.ReadError(str(self._failure))
                elif http.their_state is h11.SEND_RESPONSE:
                    raise httpx.RemoteProtocolError("Server disconnected without sending a response.")
                else:
                    http.receive_data(b"")  # which ends a body of no stated length, and fails any other
        except h11.RemoteProtocolError as error:
            raise httpx.RemoteProtocolError(str(error)) from None
        return event

    def rest(self) -> bool:
        """Ends an exchange, and says whether the link can carry another."""
        http = self._http
        if http.our_state is http.their_state is h11.DONE and not (self._unread or any(http.trailing_data)):
            http.start_next_cycle()
            self._idle_since = time.monotonic()
            return True
        return False

    def is_fresh(self) -> bool:
        is_old = time.monotonic() - self._idle_since > _IDLE_SECONDS_MAX
        if is_old or self._is_lost or self._transport.is_closing():
            return False
        # The server may have hung up since the loop last looked.
        poll = select.poll()
        poll.register(self._transport.get_extra_info("socket").fileno(), select.POLLIN)
        return not poll.poll(0)

    def abort(self) -> None:
        if not self._is_lost:
            self._is_lost = True
            self._transport.abort()


class _Body(httpx.AsyncByteStream):
    def __init__(self, link: _Link, idle: list[_Link]) -> None:
        self._link = link
        self._idle = idle

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while isinstance(event := await self._link.next_event(), h11.Data):
            yield bytes(event.data)

    async def aclose(self) -> None:
        if self._link.rest():
            self._idle.append(self._link)
        else:
            self._link.abort()
