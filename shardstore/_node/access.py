"""Who may read and write: tokens and TLS."""

import hmac
import os
import ssl
from pathlib import Path
from typing import Literal

from shardstore._node.address import Address
from shardstore._node.config import Config

TOKEN_VARIABLE = "SHARDSTORE_TOKEN"
_TOKEN_BYTES_MAX = 1024

Right = Literal["write", "read"]


class Access:
    def __init__(self, config: Config) -> None:
        self._config = config
        document = config.document
        self._write_token = self._token("token_file", document.token_file, TOKEN_VARIABLE)
        self._read_token = self._token("read_token_file", document.read_token_file, "SHARDSTORE_READ_TOKEN")
        if self._write_token and self._write_token == self._read_token:
            raise config.mistake("read_token_file", "the two tokens are the same. Make them differ.")
        self.needs_token = bool(self._write_token or self._read_token)
        self.tls = self._tls()
        self.cors_origins = [] if document.http is None else document.http.cors_origins

    def right_of(self, token: str | None) -> Right | None:
        given = (token or "").encode(errors="replace")
        if not self.needs_token or (self._write_token and hmac.compare_digest(given, self._write_token)):
            return "write"
        return "read" if self._read_token and hmac.compare_digest(given, self._read_token) else None

    def check_exposure(self, key: str, address: Address) -> None:
        if not address.is_local() and not self.needs_token:
            raise self._config.mistake(
                key,
                f"{address} can be reached from other machines, so it needs a token. "
                f"Set {TOKEN_VARIABLE} or token_file, or listen on 127.0.0.1.",
            )

    def _token(self, key: str, file: str | None, variable: str) -> bytes:
        if file is None:
            token = os.fsencode(os.environ.get(variable, "").strip())
        else:
            try:
                with Path(file).open("rb") as stream:
                    token = stream.read(4 * _TOKEN_BYTES_MAX).removeprefix(b"\xef\xbb\xbf").strip()
            except OSError as error:
                raise self._config.mistake(key, f"{file}: {error.strerror}. Put the token there.") from None
            if not token:
                raise self._config.mistake(key, f"{file} is empty. Put the token there.")
        if len(token) > _TOKEN_BYTES_MAX or not all(0x20 <= byte < 0x7F for byte in token):
            raise self._config.mistake(
                key if file else variable,
                f"a token is one line of up to {_TOKEN_BYTES_MAX} ASCII characters.",
            )
        return token

    def _tls(self) -> ssl.SSLContext | None:
        section = self._config.document.tls
        if section is None:
            return None
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(section.certificate_file, section.key_file, password=b"")
        except OSError as error:
            raise self._config.mistake(
                "tls",
                f"{section.certificate_file} cannot be loaded ({error}). Give PEM files, with no password.",
            ) from None
        return context
