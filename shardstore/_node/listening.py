"""Binds the node's sockets."""

import os
import socket
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from shardstore._node.address import Address
from shardstore._node.config import Config


@contextmanager
def bound(
    config: Config, key: str, address: Address, *, listens: bool = False
) -> Iterator[tuple[socket.socket, Address]]:
    """A socket that is bound, and its address with the port that it got."""
    try:
        listener = _bind_unix(address.path, listens) if address.path else _bind_tcp(address, listens)
    except OSError as error:
        raise config.mistake(
            key, f"cannot listen on {address}: {error.strerror or error}. Free it, or choose another."
        ) from None
    try:
        yield listener, address if address.path else address._replace(port=listener.getsockname()[1])
    finally:
        listener.close()
        if address.path:
            with suppress(OSError):
                os.unlink(address.path)


def _bind_tcp(address: Address, listens: bool) -> socket.socket:
    found = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
    family, kind, protocol, _, where = min(found, key=lambda one: one[0] != socket.AF_INET)
    listener = socket.socket(family, kind, protocol)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(where)
        if listens:
            listener.listen()
    except OSError:
        listener.close()
        raise
    return listener


def _bind_unix(path: str, listens: bool) -> socket.socket:
    """Only its owner may use it. A socket that a dead node left is replaced; a live one is not."""
    with suppress(FileNotFoundError), socket.socket(socket.AF_UNIX) as probe:
        if stat.S_ISSOCK(os.stat(path).st_mode):
            probe.setblocking(False)
            try:
                probe.connect(path)
            except ConnectionRefusedError:
                os.unlink(path)
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(path)
        os.chmod(path, 0o600)  # nobody can connect before it listens
        if listens:
            listener.listen()
    except OSError:
        listener.close()
        raise
    return listener
