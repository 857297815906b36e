"""Reads a sink's URL. A wrong one is never quoted, since any part of it may be a password."""

import re
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from shardstore import InputError
from shardstore.sinks._connection import Connection

_FORMS = "Use sqlite:///relative.db, sqlite:////absolute.db or postgresql://user:password@host/database."
_HOST = re.compile(r"(\[[^\]]+\]|[^:\[\]]*)(?::(\d{1,5}))?", re.ASCII)
_PORT_MAX = 65_535


def connection_to(url: object) -> Connection:
    """Nothing is opened before the connection's first transaction."""
    if not isinstance(url, str):
        raise InputError(f"a sink's URL must be text, not a {type(url).__name__}. {_FORMS}")
    if not url.isprintable():
        raise InputError(f"the sink's URL holds a line break or another control character. {_FORMS}")
    scheme, _, rest = url.partition("://")
    if scheme.lower() == "sqlite":
        return _sqlite(rest)
    if scheme.lower() in ("postgresql", "postgres"):
        return _postgres(f"postgresql://{rest}")
    raise InputError(f"the sink's URL starts with neither sqlite:// nor postgresql://. {_FORMS}")


def _sqlite(rest: str) -> Connection:
    from shardstore.sinks._sqlite import SqliteConnection

    if not rest.startswith("/") or rest in ("/", "/:memory:") or "?" in rest:
        raise InputError(
            f"a SQLite sink's URL is three slashes and a file, with no host or options. {_FORMS}"
        )
    return SqliteConnection(Path(rest[1:]).absolute())


def _postgres(url: str) -> Connection:
    described = _place_and_secrets(url)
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
    return PostgresConnection(url, *described)


def _place_and_secrets(url: str) -> tuple[str, list[str]] | None:
    """`None` where a part of the password could be taken for something else, and so be shown."""
    try:
        parts = urlsplit(url)
        options = parse_qsl(parts.query, strict_parsing=True)
    except ValueError:
        return None
    if "#" in url or url.count("@") != min(parts.netloc.count("@"), 1):
        return None
    hosts = parts.netloc.rpartition("@")[2]
    for host in hosts.split(","):
        match = _HOST.fullmatch(host)
        if match is None or int(match[2] or 0) > _PORT_MAX:
            return None
    secrets = [unquote(parts.password or ""), *(value for name, value in options if "password" in name)]
    return f"postgresql://{hosts}{parts.path}", [secret for secret in secrets if secret]
