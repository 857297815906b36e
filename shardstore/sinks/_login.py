"""Turns libpq's connection options into asyncpg's arguments. Each takes effect, or is refused by name.

asyncpg would send one that it does not know to the server, as a setting, and it ignores those of a service
file or a variable. A demand for security must not be lost that way.
"""

import configparser
import os
import re
import socket
import ssl
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from shardstore import InputError

_CONNECT_SECONDS = 30
_PORT = "5432"
_FILES = ("sslcert", "sslkey", "sslrootcert", "sslcrl")
_KNOWN_TO_ASYNCPG = (
    *_FILES,
    *("sslmode", "sslnegotiation", "sslpassword", "ssl_min_protocol_version", "ssl_max_protocol_version"),
    *("host", "passfile", "target_session_attrs", "krbsrvname", "gsslib"),
)
# What asyncpg cannot do, with the values that ask for nothing, or only for what it does anyway.
_UNSUPPORTED = {
    "channel_binding": ("prefer", "disable"),
    "gssencmode": ("prefer", "disable"),
    "gssdelegation": ("0",),
    "sslcertmode": ("allow",),
    "sslcompression": ("0",),
    "sslsni": ("1",),
    "load_balance_hosts": ("disable",),
    "replication": ("0", "false", "off", "no"),
    "min_protocol_version": ("3.0",),
    "max_protocol_version": ("3.0", "3.2", "latest"),
    **dict.fromkeys(("require_auth", "requirepeer", "sslcrldir", "sslkeylogfile"), ()),
    **dict.fromkeys(("scram_client_key", "scram_server_key"), ()),
    **dict.fromkeys(("oauth_issuer", "oauth_client_id", "oauth_client_secret", "oauth_scope"), ()),
}
_VARIABLES = {
    "channel_binding": "PGCHANNELBINDING",
    "connect_timeout": "PGCONNECT_TIMEOUT",
    "gssencmode": "PGGSSENCMODE",
    "require_auth": "PGREQUIREAUTH",
    "requirepeer": "PGREQUIREPEER",
    "requiressl": "PGREQUIRESSL",
    "sslcertmode": "PGSSLCERTMODE",
    "sslcrldir": "PGSSLCRLDIR",
    "sslmode": "PGSSLMODE",
    "sslrootcert": "PGSSLROOTCERT",
}
_TCP_OPTIONS = {
    "keepalives_idle": "TCP_KEEPIDLE" if hasattr(socket, "TCP_KEEPIDLE") else "TCP_KEEPALIVE",
    "keepalives_interval": "TCP_KEEPINTVL",
    "keepalives_count": "TCP_KEEPCNT",
    "tcp_user_timeout": "TCP_USER_TIMEOUT",
}
_IPV6 = re.compile(r"^[0-9a-fA-F]*:[0-9a-fA-F]*:.*")
_SEARCH_PATH = re.compile(r"(?<!\S)(?:-c\s*|--)search[_-]path=((?:\\.|[^\s\\])*)")


@dataclass(frozen=True, repr=False)
class Login:
    arguments: dict[str, Any]  # of `asyncpg.connect`
    search_path: str | None  # set in each transaction: a pooler refuses it at login, or drops it
    socket_options: list[tuple[int, int, int]]
    secrets: list[str]


def login_from(given: dict[str, str]) -> Login:
    """As in libpq, the URL's options come before its service's, and those before variables."""
    options = {name: value for name, variable in _VARIABLES.items() if (value := os.environ.get(variable))}
    options = _with_sslmode(options) | _with_sslmode(_service(given)) | _with_sslmode(given)
    secrets = [value for name, value in options.items() if "password" in name]
    _drop_unsupported(options)
    _check_certificates(options)
    _settle_hosts(options)
    arguments: dict[str, Any] = {name: options.pop(name, None) for name in ("user", "password")}
    arguments["port"] = _ports(options)
    arguments["database"] = options.pop("dbname", options.pop("database", None))
    seconds = _number(options, "connect_timeout", _CONNECT_SECONDS)
    arguments["timeout"] = seconds if seconds > 0 else None
    known = {name: options.pop(name) for name in _KNOWN_TO_ASYNCPG if name in options}
    arguments["dsn"] = f"postgresql://?{urlencode(known)}"
    search_path, socket_options = _search_path(options), _socket_options(options)
    if "fallback_application_name" in options:
        options.setdefault("application_name", options.pop("fallback_application_name"))
    for name in ("service", "client_encoding"):  # text travels as UTF-8, whatever a terminal needs
        options.pop(name, None)
    return Login(arguments | {"server_settings": options}, search_path, socket_options, secrets)


def _service(given: dict[str, str]) -> dict[str, str]:
    name = given.get("service") or os.environ.get("PGSERVICE")
    if not name:
        return {}
    files = [os.environ.get("PGSERVICEFILE") or os.path.expanduser("~/.pg_service.conf")]
    if folder := os.environ.get("PGSYSCONFDIR"):
        files.append(os.path.join(folder, "pg_service.conf"))
    for file in files:
        services = configparser.ConfigParser(interpolation=None, strict=False, delimiters="=")
        try:
            services.read(file, "utf-8-sig")
        except (configparser.Error, UnicodeError):  # their messages quote lines, and so passwords
            raise InputError(f"{file} is no service file. Give it [NAME] and option=value lines.") from None
        if services.has_section(name):
            return {option: value for option, value in services[name].items() if value}
    raise InputError(f"service {name!r} is not in {' or '.join(files)}. Add it, or set PGSERVICEFILE.")


def _with_sslmode(given: dict[str, str]) -> dict[str, str]:
    """Replaces the two older ways to demand TLS."""
    options = dict(given)
    jdbc, old = options.pop("ssl", None), options.pop("requiressl", "0")
    if jdbc not in (None, "true"):
        raise InputError("the option ssl can only be true. Use sslmode in the URL instead.")
    if (jdbc or old.startswith("1")) and not options.get("sslmode", "").startswith("verify"):
        options["sslmode"] = "require"
    return options


def _drop_unsupported(options: dict[str, str]) -> None:
    for name, harmless in _UNSUPPORTED.items():
        if name in options and options.pop(name) not in harmless:
            is_set = os.environ.get(_VARIABLES.get(name, ""))
            where = f"the URL and {_VARIABLES[name]}" if is_set else "the URL"
            remedy = f"Set it to {harmless[0]} in {where}." if harmless else f"Take it out of {where}."
            if name in ("channel_binding", "require_auth", "gssencmode"):
                remedy += " To be sure of the server, add sslmode=verify-full&sslrootcert=system."
            raise InputError(f"the driver, asyncpg, cannot do what the option {name} asks. {remedy}")


def _check_certificates(options: dict[str, str]) -> None:
    if options.get("sslrootcert") == "system":
        if options.setdefault("sslmode", "verify-full") != "verify-full":
            raise InputError("sslrootcert=system needs sslmode=verify-full. Set that in the URL.")
        paths = ssl.get_default_verify_paths()
        options["sslrootcert"] = paths.cafile or paths.openssl_cafile
    if options.get("sslmode") in ("require", "verify-ca", "verify-full"):
        for name in _FILES:
            if name in options and not os.access(options[name], os.R_OK):
                raise InputError(f"{name}: {options[name]} cannot be read. Name a PEM file in the URL.")


def _ports(options: dict[str, str]) -> int | list[int] | None:
    """One for all hosts, or one for each."""
    text = options.pop("port", "")
    if not re.fullmatch(r"\d{0,5}(,\d{0,5})*", text, re.ASCII):
        raise InputError("the option port must be a number. Correct it in the URL.")
    ports = [int(port or _PORT) for port in text.split(",")]
    return None if not text else ports if len(ports) > 1 else ports[0]


def _settle_hosts(options: dict[str, str]) -> None:
    if "hostaddr" in options:
        if "host" in options and options.get("sslmode") == "verify-full":
            raise InputError(
                "with hostaddr, the certificate cannot be checked against host. Take it out of the URL."
            )
        options["host"] = options.pop("hostaddr")
    if "host" in options:
        if not all(options["host"].split(",")):
            raise InputError("one of the hosts is empty. Name each in the URL.")
        options["host"] = ",".join(_IPV6.sub(r"[\g<0>]", host) for host in options["host"].split(","))


def _search_path(options: dict[str, str]) -> str | None:
    words = options.pop("options", "")
    found = [re.sub(r"\\(.)", r"\1", path) for path in _SEARCH_PATH.findall(words)]
    if others := _SEARCH_PATH.sub("", words).strip():
        options["options"] = others
    return options.pop("search_path", found[-1] if found else None)


def _socket_options(options: dict[str, str]) -> list[tuple[int, int, int]]:
    chosen = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, int(_number(options, "keepalives", 1) != 0))]
    for name, constant in _TCP_OPTIONS.items():
        # libpq too passes over those that the system lacks.
        if (number := _number(options, name, 0)) > 0 and hasattr(socket, constant):
            chosen.append((socket.IPPROTO_TCP, getattr(socket, constant), number))
    return chosen


def _number(options: dict[str, str], name: str, default: int) -> int:
    text = options.pop(name, str(default))
    if not re.fullmatch(r"\s*[-+]?\d{1,9}\s*", text, re.ASCII):
        raise InputError(f"the option {name} must be a whole number. Correct it in the URL.")
    return int(text)
