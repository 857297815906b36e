"""`follow` through the kinds of HTTP that providers, and the proxies before them, speak."""

import asyncio
import gzip
import json
import ssl
import tracemalloc
import zlib
from contextlib import suppress
from urllib.parse import urlsplit

import pytest
import trustme
import uvloop

from shardstore import InputError, UnavailableError
from shardstore.evm._live import rpc
from support.mock_chain import Emitted, MockChain, address, seen, word
from support.mock_node import MockNode, collect, warnings_in

OK = b"HTTP/1.1 200 OK\r\n"


def sized(content, fields=b"", start=OK):
    return start + fields + b"Content-Length: %d\r\n\r\n" % len(content) + content


def chunked(content):
    parts = [content[start : start + 700] for start in range(0, len(content), 700)]
    chunks = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in [*parts, b""])
    return OK + b"Transfer-Encoding: chunked\r\n\r\n" + chunks


class Server(MockNode):
    """`frame` makes the bytes of a response from its content. It also acts as a proxy for itself."""

    def __init__(self, frame=sized, *, hangs_up=False, tls=None, tunnel=None):
        chain = MockChain()
        chain.mine(*[[Emitted(address(1), (word(7),), number)] * (number % 3) for number in range(150)])
        super().__init__(chain, has_times=False)
        self.frame, self.hangs_up, self.tls, self.tunnel = frame, hangs_up, tls, tunnel
        self.heads, self.connections = [], 0

    async def _serve(self, reader, writer):
        self._sessions.add(asyncio.current_task())
        self.connections += 1
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            if self.tunnel:
                self.heads.append(await reader.readuntil(b"\r\n\r\n"))
                writer.write(OK + b"\r\n")
                await writer.start_tls(self.tunnel)
            while True:
                self.heads.append(head := await reader.readuntil(b"\r\n\r\n"))
                size = int(head.lower().split(b"content-length:")[1].split()[0])
                _, content = await self.exchange(json.loads(await reader.readexactly(size)))
                writer.write(self.frame(content))
                if self.hangs_up:
                    break
        writer.close()


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


async def check(server, **options):
    assert seen(await collect(server, **options)) == server.chain.expected()


@pytest.mark.parametrize(
    ("frame", "hangs_up"),
    [
        (chunked, False),
        (lambda content: sized(gzip.compress(content), b"Content-Encoding: gzip\r\n"), False),
        (lambda content: b"HTTP/1.1 103 Early Hints\r\n\r\n" + sized(content), False),
        (lambda content: sized(content) + sized(b"{}", start=b"HTTP/1.1 408 Timeout\r\n"), False),
        (lambda content: sized(content, b"Connection: close\r\n"), True),
        (lambda content: b"HTTP/1.0 200 OK\r\n\r\n" + content, True),
        (sized, True),
    ],
    ids=["chunks", "gzip", "hints", "an unasked response", "close", "no length", "a close without notice"],
)
async def test_every_framing_is_read_without_a_retry(frame, hangs_up, caplog):
    async with Server(frame, hangs_up=hangs_up) as server:
        await check(server)
    assert not warnings_in(caplog)


@pytest.mark.parametrize(
    ("frame", "problem"),
    [
        (lambda content: b"", "disconnected"),
        (lambda content: sized(content)[:-1], "complete message"),
        (lambda content: chunked(content)[:-5], "complete message"),
        (lambda content: b"SSH-2.0\r\n\r\n", "status line"),
        (lambda content: OK + b"X: " + b"x" * 300_000, "too long"),
    ],
)
async def test_a_broken_response_is_a_failure(frame, problem):
    async with Server(frame, hangs_up=True) as server:
        with pytest.raises(UnavailableError, match=problem):
            await check(server)


async def test_connections_and_cookies_last():
    async with Server(lambda content: sized(content, b"Set-Cookie: backend=7\r\n")) as server:
        await check(server, concurrency=2)
    assert server.connections <= 2 < len(server.heads)
    assert all(b"Cookie: backend=7\r\n" in head for head in server.heads[1:])


async def test_the_urls_login_path_and_query_are_sent():
    async with Server() as server:
        server.url = server.url.replace("//", "//user:p%40ss@") + "/v3/a%2Fb?key=1"
        await check(server)
    for head in server.heads:
        assert head.startswith(b"POST /v3/a%2Fb?key=1 HTTP/1.1\r\n")
        assert b"Authorization: Basic dXNlcjpwQHNz\r\n" in head
        assert b"Content-Type: application/json\r\n" in head


async def test_a_late_response_is_not_taken_for_the_next_one():
    async with Server() as server:

        async def travel(reply):
            await asyncio.sleep(0.45 if len(server.requests) == 2 else 0)  # later than the timeout

        server.travel = travel
        await check(server, concurrency=1, timeout_seconds=0.3)
    assert server.connections > 1


async def test_a_redirect_is_refused_and_not_followed():
    moved = sized(b"", b"Location: /other\r\n", b"HTTP/1.1 307 Temporary Redirect\r\n")
    async with Server(lambda content: moved) as server:
        with pytest.raises(InputError, match="Temporary Redirect"):
            await check(server)
    assert len(server.heads) == 1


async def test_a_response_is_not_unpacked_far_past_the_limit(monkeypatch):
    monkeypatch.setattr(rpc, "REPLY_BYTES_MAX", 2**20)
    packer = zlib.compressobj(wbits=31)
    bomb = b"".join([*(packer.compress(bytes(2**20)) for _ in range(150)), packer.flush()])
    async with Server(lambda content: sized(bomb, b"Content-Encoding: gzip\r\n")) as server:
        tracemalloc.start()
        try:
            with pytest.raises(UnavailableError, match="too large"):
                await check(server, retries=0)
            assert tracemalloc.get_traced_memory()[1] < 150 * 2**20
        finally:
            tracemalloc.stop()


def tls_for(name, monkeypatch, tmp_path, is_trusted=True):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(name).configure_cert(context)
    (authority if is_trusted else trustme.CA()).cert_pem.write_to_path(tmp_path / "trusted.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "trusted.pem"))
    return context


@pytest.mark.parametrize(("name", "is_trusted"), [("localhost", True), ("localhost", False), ("other", True)])
async def test_tls_needs_a_trusted_certificate_of_the_host(name, is_trusted, monkeypatch, tmp_path):
    async with Server(tls=tls_for(name, monkeypatch, tmp_path, is_trusted)) as server:
        server.url = server.url.replace("http://127.0.0.1", "https://localhost")
        if name == "localhost" and is_trusted:
            await check(server)
        else:
            with pytest.raises(UnavailableError, match="CERTIFICATE_VERIFY_FAILED"):
                await check(server)
            assert not server.heads


@pytest.mark.parametrize("hangs_up", [False, True])
def test_tls_on_the_command_lines_event_loop(hangs_up, monkeypatch, tmp_path, caplog):
    async def main():
        frame = (lambda content: OK + b"Connection: close\r\n\r\n" + content) if hangs_up else sized
        async with Server(
            frame, hangs_up=hangs_up, tls=tls_for("127.0.0.1", monkeypatch, tmp_path)
        ) as server:
            server.url = server.url.replace("http", "https")
            await check(server, concurrency=2)
        assert hangs_up or server.connections <= 2

    uvloop.run(main())
    assert not warnings_in(caplog)


@pytest.mark.parametrize(("bypassed", "start"), [("", b"POST http://127.0.0.1:"), ("127.0.0.1", b"POST / ")])
async def test_the_environment_names_a_proxy(bypassed, start, monkeypatch):
    async with Server() as server:
        monkeypatch.setenv("HTTP_PROXY", server.url)
        monkeypatch.setenv("NO_PROXY", bypassed)
        await check(server)
    assert all(head.startswith(start) for head in server.heads)


async def test_tls_goes_through_a_proxys_tunnel(monkeypatch, tmp_path):
    async with Server(tunnel=tls_for("127.0.0.1", monkeypatch, tmp_path)) as server:
        monkeypatch.setenv("HTTPS_PROXY", server.url)
        server.url = server.url.replace("http", "https")
        await check(server)
    assert server.heads[0].startswith(b"CONNECT " + urlsplit(server.url).netloc.encode())
