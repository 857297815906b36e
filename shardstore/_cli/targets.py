"""Opens a TARGET: a state folder or a node."""

import functools
import os
import re
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

import shardstore
from shardstore._api.database import Database, engine_of
from shardstore._model.store import Store
from shardstore._node.address import is_address
from shardstore.errors import InputError


@dataclass(frozen=True)
class Target:
    place: str
    token_file: Path | None = None
    tls: bool = False
    tls_ca: Path | None = None

    def is_node(self) -> bool:
        return is_address(self.place)

    def open(self, thorough: bool = False) -> AbstractAsyncContextManager[Database]:
        """A folder is read as it is now, and is neither locked nor changed."""
        if "://" in self.place:
            return shardstore.connect(self.place, token=self._token(), ssl=self._tls())
        if re.fullmatch(r"[^/]+:\d+", self.place) and not os.path.exists(self.place):
            raise InputError(f"there is no folder {self.place}. For a node, write tcp://{self.place}.")
        return self._folder(thorough)

    @asynccontextmanager
    async def _folder(self, thorough: bool) -> AsyncIterator[Database]:
        from shardstore._actors.durable.inspecting import inspecting

        with inspecting(Path(self.place), thorough) as engine:
            yield Database(engine)

    def _token(self) -> str | None:
        if self.token_file is not None:
            return self.token_file.read_text(encoding="utf-8-sig", errors="replace").strip()
        return (
            os.environ.get("SHARDSTORE_TOKEN") or os.environ.get("SHARDSTORE_READ_TOKEN") or ""
        ).strip() or None

    def _tls(self) -> ssl.SSLContext | bool:
        try:
            return self.tls if self.tls_ca is None else ssl.create_default_context(cafile=self.tls_ca)
        except OSError as error:
            raise InputError(f"{self.tls_ca} cannot be loaded ({error}). Give a PEM certificate.") from None


def with_target(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the TARGET argument and the options for reaching a node, and passes them on as a `Target`."""
    file = click.Path(exists=True, dir_okay=False, path_type=Path)

    @functools.wraps(command)
    def bundled(target: str, token_file: Path | None, tls: bool, tls_ca: Path | None, **others: Any) -> None:
        command(Target(target, token_file, tls, tls_ca), **others)

    for add in (
        click.option("--tls-ca", type=file, help="Reach a node over TLS, trusting this certificate."),
        click.option("--tls", is_flag=True, help="Reach a node over TLS."),
        click.option("--token-file", type=file, help="A node's token. Default: $SHARDSTORE_TOKEN."),
        click.argument("target"),
    ):
        bundled = add(bundled)
    return bundled


def stores_named(db: Database, names: tuple[str, ...]) -> list[Store[Any]]:
    """All of them, if none is named."""
    return [engine_of(db).schema(name).store for name in dict.fromkeys(names)] or list(db.stores)
