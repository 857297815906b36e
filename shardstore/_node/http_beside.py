"""A node's HTTP app beside a command that is no node: `run --http` and `dev`."""

import socket
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from importlib.util import find_spec

from shardstore._actors.startup import Running
from shardstore._model.checks import shown
from shardstore._node.access import TOKEN_VARIABLE, Access
from shardstore._node.address import Address, parse_address
from shardstore._node.config import Config, Document, HttpSection
from shardstore._node.health.monitor import Monitor
from shardstore._node.hub import Hub
from shardstore._node.listening import bound
from shardstore.errors import InputError

EXTRA_REMEDY = "Run `pip install starlette uvicorn prometheus-client`."


class _Flags(Config):
    """The defaults of a node, with errors that name the flag instead of a file."""

    def __init__(self, cors_origins: Sequence[str] = ()) -> None:
        self.document = Document(http=HttpSection(cors_origins=list(cors_origins)))

    def mistake(self, key: str, what: object) -> InputError:
        return InputError(f"{key}: {what}" if key.isupper() else f"--http: {what}")


def missing_package() -> str | None:
    return next((name for name in ("starlette", "uvicorn", "prometheus_client") if not find_spec(name)), None)


def url_of(address: Address) -> str:
    return str(address) if address.path else f"http://{str(address).removeprefix('tcp://')}/"


def _address(text: str) -> Address:
    place = text.removeprefix("http://")
    place = f"127.0.0.1:{place.lstrip(':')}" if place.lstrip(":").isdigit() else place
    try:
        return parse_address(place if "://" in place else f"tcp://{place}")
    except InputError:
        if text.startswith("unix://"):
            raise
        given = "that URL" if "://" in text else shown(text)
        raise InputError(
            f"--http: {given} is no address to listen on. Give a port, HOST:PORT or unix:///path."
        ) from None


@contextmanager
def http_listener(text: str) -> Iterator[tuple[socket.socket, Address]]:
    """It listens at once, so that of two commands that want one port, the second is told."""
    address, flags = _address(text), _Flags()
    if (package := missing_package()) is not None:
        raise InputError(f"--http needs the `http` extra, and {package} is missing. {EXTRA_REMEDY}")
    if not address.is_local() and not Access(flags).needs_token:
        raise InputError(
            f"--http: {url_of(address)} can be reached from other machines, so it needs a token. "
            f"Set {TOKEN_VARIABLE}, or listen on 127.0.0.1."
        )
    with bound(flags, "http", address, listens=True) as found:
        yield found


class HttpBeside:
    def __init__(self, listener: socket.socket, monitor: Monitor, cors_origins: Sequence[str]) -> None:
        flags = _Flags(cors_origins)
        self._monitor = monitor
        self._listener = listener
        self._hub = Hub(Access(flags), flags.document.limits, monitor)

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """The listener stays open afterwards, and connections wait for whoever serves it next."""
        from shardstore._node.http.server import HttpServer

        server = HttpServer(self._hub)
        self._observe_commit = server.metrics.observe_commit
        with self._listener.dup() as listener:
            async with server.serving(listener):
                with self._monitor.ticking():
                    yield

    def show(self, database: Running) -> None:
        database.coordinator.observe_commit = self._observe_commit
        self._hub.switch_to(database)
