"""Serves the page. Its files hold no data, so they need no token."""

import hashlib
from collections.abc import Iterator
from importlib.resources import files
from importlib.resources.abc import Traversable

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

_POLICY = [
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect")),
    *(f"{directive} 'none'" for directive in ("base-uri", "form-action", "frame-ancestors", "trusted-types")),
    "require-trusted-types-for 'script'",  # so no text can become markup, even by a mistake of ours
]
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",  # an upgrade must not mix old modules with new ones
}
# The system's own table differs between machines, and a browser runs no module of another type.
_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


def page_routes() -> list[Route]:
    """One for each file, so no request can name any other."""
    return list(_routes(files(__package__) / "page", "/page"))


def _routes(folder: Traversable, path: str) -> Iterator[Route]:
    for entry in folder.iterdir():
        if entry.is_dir():
            yield from _routes(entry, f"{path}/{entry.name}")
        elif media_type := _MEDIA_TYPES.get(entry.name.rpartition(".")[2]):
            own = "/" if entry.name == "index.html" else f"{path}/{entry.name}"
            yield _route(own, entry.read_bytes(), media_type)


def _route(path: str, content: bytes, media_type: str) -> Route:
    headers = _HEADERS | {"ETag": f'"{hashlib.sha256(content).hexdigest()[:20]}"'}

    async def send(request: Request) -> Response:
        if request.headers.get("if-none-match") == headers["ETag"]:
            return Response(status_code=304, headers=headers)
        return Response(content, headers=headers, media_type=media_type)

    return Route(path, send)
