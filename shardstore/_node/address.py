"""Where a node listens."""

import ipaddress
import os
import socket
from typing import NamedTuple
from urllib.parse import urlsplit

from shardstore._model.checks import shown
from shardstore.errors import InputError

_UNIX_PATH_BYTES_MAX = 103


class Address(NamedTuple):
    """A Unix socket's `path`, or else a TCP `host` and `port`."""

    path: str = ""
    host: str = ""
    port: int = 0

    def __str__(self) -> str:
        if self.path:
            return f"unix://{self.path}"
        return f"tcp://[{self.host}]:{self.port}" if ":" in self.host else f"tcp://{self.host}:{self.port}"

    def is_local(self) -> bool:
        return bool(self.path) or is_loopback(self.host)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_address(text: str) -> bool:
    return text.startswith(("tcp://", "unix://"))


def parse_address(text: object, folder: str = "") -> Address:
    """A relative socket path is taken from `folder`."""
    if isinstance(text, str) and text.startswith("unix://") and text != "unix://":
        path = os.path.join(folder, text.removeprefix("unix://"))
        if len(os.fsencode(path)) > _UNIX_PATH_BYTES_MAX:
            raise InputError(
                f"the socket path {path} is over {_UNIX_PATH_BYTES_MAX} bytes. Use a shorter one."
            )
        return Address(path=path)
    if isinstance(text, str) and text.startswith("tcp://"):
        try:
            parts = urlsplit(text)
            if parts.hostname and parts.port is not None and parts.path in ("", "/") and not parts.username:
                return Address(host=parts.hostname, port=parts.port)
        except ValueError:
            pass
    raise InputError(f"{shown(text)} is not a node's address. Write tcp://host:port or unix:///path.")


def keep_alive(connection: socket.socket) -> None:
    """Notice within about a minute that a peer's machine is gone, which sends no reset."""
    if connection.family != socket.AF_UNIX:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in (("TCP_KEEPIDLE", 30), ("TCP_KEEPINTVL", 10), ("TCP_KEEPCNT", 3)):
            if hasattr(socket, option):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
