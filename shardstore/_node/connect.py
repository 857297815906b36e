"""`shardstore.connect`."""

from contextlib import AbstractAsyncContextManager
from ssl import SSLContext

from shardstore._api.database import Database
from shardstore._api.opening import Opening
from shardstore._model.checks import plain_text
from shardstore._node.address import parse_address
from shardstore.errors import InputError


def connect(
    address: str, *, token: str | None = None, ssl: SSLContext | bool | None = None
) -> AbstractAsyncContextManager[Database, None]:
    """The `Database` of the node at `tcp://host:port` or `unix:///path`, for the length of an `async with`.

    `ssl` is an `SSLContext`, or `True` to trust the system's certificates. The first connection to write
    is the node's writer until it disconnects. If the connection is lost, every call raises
    `UnavailableError`: connect again and read `head`, for nothing is retried.
    """
    from shardstore._node.client import connected

    where = parse_address(address)
    if not isinstance(token, str | None):
        raise InputError("token must be text.")
    if not isinstance(ssl, SSLContext | bool | None):
        raise InputError("ssl must be an ssl.SSLContext, or True.")
    secret = None if token is None else plain_text("the token", token)
    return Opening(lambda: connected(where, secret, ssl or None))
