"""A provider's URL, which usually holds an API key and so is never shown whole."""

import re
from contextlib import suppress
from urllib.parse import unquote

import httpx

from shardstore._system.source_report import EndpointReport, SourceReport
from shardstore.errors import InputError

_KEY_CHARACTERS_MIN = 4
_HEADERS = {"Content-Type": "application/json"}


class _DiscreetUrl(httpx.URL):
    """httpx logs each request's URL as text, but sends it by its parts."""

    def __str__(self) -> str:
        # Some providers put the key in the host's name.
        return f"{self.scheme}://{re.sub(r'[A-Za-z0-9_]{20,}', '...', self.netloc.decode())}"

    __repr__ = __str__


class Endpoint:
    def __init__(self, url: object) -> None:
        self._url: httpx.URL | None = None
        if isinstance(url, str | httpx.URL):
            with suppress(httpx.InvalidURL, ValueError):
                parsed = _DiscreetUrl(str(url).strip())
                if parsed.scheme in ("http", "https") and parsed.host and 0 < (parsed.port or 1) < 2**16:
                    self._url = parsed

    def check(self) -> None:
        """Apart from the constructor, so that no frame of the traceback holds the URL."""
        if self._url is None:
            raise InputError(
                "The node's URL must be http://HOST/... or https://HOST/... "
                "For a WebSocket URL, use the same provider's HTTP one."
            )

    def __repr__(self) -> str:
        return str(self._url)

    def report_in(self, report: SourceReport) -> EndpointReport:
        """Two URLs of one host are two endpoints."""
        url = self._url or httpx.URL()
        identity = hash((url.scheme, url.userinfo, url.netloc, url.raw_path))
        return report.endpoint(identity, str(self).partition("://")[2])

    @property
    def is_secure(self) -> bool:
        return self._url is not None and self._url.scheme == "https"

    def request(self, client: httpx.AsyncClient, body: bytes) -> httpx.Request:
        request = client.build_request("POST", self._url or "", content=body, headers=_HEADERS)
        request.url = _DiscreetUrl(request.url)
        return request

    def scrubbed(self, text: object) -> str:
        """Text from the provider or from httpx, which may quote the URL or its key, made fit to show."""
        url, clean = self._url or httpx.URL(), str(text)[:10_000]
        raw = f"{url.raw_path.decode()}/{url.userinfo.decode()}"
        parts = {*re.split("[/?&=:]", raw), *re.findall(r"\w{20,}", url.host)}
        for part in sorted({*parts, *map(unquote, parts)}, key=len, reverse=True):
            if len(part) >= _KEY_CHARACTERS_MIN:
                clean = clean.replace(part, "...")
        # A contract chooses the words of its revert, and they may end on a terminal.
        return "".join(one if one.isprintable() else "?" for one in " ".join(clean.split())[:300])
