"""Reads a sink's URL. A wrong one is never quoted, since any part of it may be a password."""

import re
from pathlib import Path
from urllib.parse import unquote, unquote_plus, urlsplit

from shardstore import InputError
from shardstore.sinks._connection import Connection
from shardstore.sinks._login import login_from

_FORMS = "Use sqlite:///relative.db, sqlite:////absolute.db or postgresql://user:password@host/database."
_HOST = re.compile(r"(\[[^\]]+\]|[^:\[\]]*)(?::(\d{1,5}))?", re.ASCII)
_PORT_MAX = 65_535


def connection_to(url: object, prefix: str = "") -> Connection:
    """Nothing is opened before the connection's first transaction."""
    if not isinstance(url, str):
        raise InputError(f"a sink's URL must be text, not a {type(url).__name__}. {_FORMS}")
    if not url.isprintable():
        raise InputError(f"the sink's URL holds a line break or another control character. {_FORMS}")
    scheme, _, rest = url.partition("://")
    if scheme.lower() == "sqlite":
        return _sqlite(rest)
    if scheme.lower() in ("postgresql", "postgres"):
        return _postgres(f"postgresql://{rest}", prefix)
    raise InputError(f"the sink's URL starts with neither sqlite:// nor postgresql://. {_FORMS}")


def _sqlite(rest: str) -> Connection:
    from shardstore.sinks._sqlite import SqliteConnection

    if not rest.startswith("/") or rest in ("/", "/:memory:") or "?" in rest:
        raise InputError(
            f"a SQLite sink's URL is three slashes and a file, with no host or options. {_FORMS}"
        )
    return SqliteConnection(Path(rest[1:]).absolute())


def _postgres(url: str, prefix: str) -> Connection:
    described = _place_and_options(url)
    if described is None:
        raise InputError(
            "the PostgreSQL sink's URL is malformed. Write postgresql://user:password@host:port/database, "
            "and percent-encode any of @ / ? # & [ ] in the password, as in %40 for @."
        )
    try:
        from shardstore.sinks._postgres import PostgresConnection
    except ImportError as error:
        if (error.name or "").partition(".")[0] != "asyncpg":
            raise
        raise InputError("a PostgreSQL sink needs asyncpg. Run `pip install asyncpg`.") from None
    place, options = described
    try:
        return PostgresConnection(login_from(options), place, prefix)
    except InputError as error:
        raise InputError(f"sink {place}: {error}") from None


def _place_and_options(url: str) -> tuple[str, dict[str, str]] | None:
    """The options have libpq's names.

    `None` where a part of the password could be taken for something else, and so be shown.
    """
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    pairs = [pair.partition("=") for pair in parts.query.split("&") if pair]
    if "#" in url or url.count("@") != min(parts.netloc.count("@"), 1) or not all(pair[1] for pair in pairs):
        return None
    hosts = parts.netloc.rpartition("@")[2]
    names, ports = [], []
    for host in hosts.split(","):
        match = _HOST.fullmatch(host)
        if match is None or int(match[2] or 0) > _PORT_MAX:
            return None
        names.append(match[1].strip("[]"))
        ports.append(match[2] or "")
    given = {"user": parts.username, "password": parts.password, "dbname": parts.path[1:]}
    given |= {"host": ",".join(names), "port": ",".join(ports) if any(ports) else ""}
    options = {name: unquote(value) for name, value in given.items() if value}
    for name, _, value in pairs:
        if value:
            options[unquote(name)] = unquote(value) if "password" in name else unquote_plus(value)
    return f"postgresql://{hosts}{parts.path}", options
